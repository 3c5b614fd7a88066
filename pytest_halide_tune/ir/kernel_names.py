"""Which Func a GPU kernel computes."""

import re
from collections.abc import Iterable


def stage_of_kernel(kernel: str, funcs: Iterable[str]) -> tuple[str, int]:
    """A Func, and which of its definitions. Halide names a kernel after its outermost loop, as a C identifier."""
    spelled = {re.sub(r"\W", "___", name.replace("$", "__"), flags=re.ASCII): name for name in funcs}
    known = "".join(f"{name}|" for name in sorted(spelled, key=len, reverse=True))
    if found := re.match(rf"_?kernel_({known}.+?)_s(\d+)_", kernel):
        return spelled.get(found[1], re.sub(r"__(?=\d+$)", "$", found[1])), int(found[2])
    return kernel, 0
