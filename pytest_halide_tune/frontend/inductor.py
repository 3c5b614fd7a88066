"""The generator files that PyTorch's Inductor writes, one for each kernel. They are read as text."""

import ast
import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.frontend import targets

FILE_NAME = "generate_kernel.py"
_KERNELS = f"??/*.halide/{FILE_NAME}"
# What follows it autoschedules and compiles the kernel when the file is imported.
_EPILOGUE = '\nif __name__ == "__main__":'
_HELPERS = "from torch._inductor.runtime import halide_helpers"
# A kernel reads past the bounds that it declares, as for a slice. Without these lines a bounds query says how far.
_BOUNDS = re.compile(r"^ +\w+\.dim\(\d+\)\.set_(min|extent)\(\d+\)$", re.MULTILINE)
# The words of a kernel's name, each with the source that shows it.
_OPERATIONS = {
    "masked": r"_mask\.where\(",
    "sum": r"(?m)^ +(\w+\[[^]]*\]) = \(\1 \+",
    "max": r"(?m)^ +(\w+\[[^]]*\]) = \(hl\.select\(\(\1>",
    "min": r"(?m)^ +(\w+\[[^]]*\]) = \(hl\.select\(\(\1<",
    **{name: rf"hl\.(fast_)?{name}\(" for name in ("argmax", "argmin", "exp", "log", "erf", "tanh", "sqrt")},
}


@dataclass(frozen=True)
class Kernel:
    # The file's text without its epilogue.
    source: str
    target: str
    autoscheduler: str | None
    autoscheduler_params: dict[str, str]

    @property
    def backend(self) -> str:
        return "cuda" if "cuda" in self.target.split("-") else "cpu"

    @property
    def name(self) -> str:
        """Its operations, its first output's shape, and the digest by which an export finds it."""
        found = {word: match.start() for word, text in _OPERATIONS.items() if (match := re.search(text, self.source))}
        estimates = re.search(r"out\w+\.set_estimates\((.*)", self.source)
        shape = "x".join(reversed(re.findall(r"Range\(0, (\d+)", estimates[1] if estimates else "")))
        digest = hashlib.sha256(f"{self.backend} {self.source.strip()}".encode()).hexdigest()[:12]
        return "_".join([*(sorted(found, key=found.__getitem__) or ["pointwise"]), shape or "scalar", digest])

    @property
    def generator_source(self) -> str:
        """With the same line numbers. It does not import torch, which would add seconds to every build."""
        return _BOUNDS.sub("", self.source.replace(_HELPERS, ""))

    def obstacle(self, backend: str, device_target: str) -> str:
        """Why it can't be tuned on that device. Empty if it can."""
        if backend != self.backend:
            return f"Inductor made it for {self.backend}. Pass --halide-device={self.backend}"
        return targets.why_unrunnable(device_target, self.target)


def kernel_at(path: Path) -> Kernel | None:
    with suppress(OSError, UnicodeError):
        return parse(path.read_text(encoding="utf-8")) if path.name == FILE_NAME else None
    return None


def parse(text: str) -> Kernel | None:
    source, _, epilogue = text.partition(_EPILOGUE)
    if _HELPERS not in source or not (target := re.search(r"hl\.Target\('([\w-]+)'\)", epilogue)):
        return None
    named = re.search(r"hl\.AutoschedulerParams\((.*)\)", epilogue)
    autoscheduler, params = ast.literal_eval(named[1]) if named else (None, None)
    return Kernel(source, target[1], autoscheduler, {name: str(value) for name, value in (params or {}).items()})


def is_a_cache(folder: Path) -> bool:
    return any(folder.glob(_KERNELS))


def originals(cache: Path, asked: Sequence[Path]) -> dict[str, Path]:
    """Inductor writes a kernel again for other strides, threads or compiler flags.

    Of the copies within the `asked` folders, the oldest stands for all.
    """
    copies = (path for path in cache.glob(_KERNELS) if any(map(path.is_relative_to, asked)))
    files = sorted(copies, key=lambda path: (path.stat().st_mtime_ns, path))
    return {kernel.name: path for path in reversed(files) if (kernel := kernel_at(path))}
