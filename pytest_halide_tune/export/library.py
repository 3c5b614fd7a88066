"""Merges objects into one library. They are the very bytes that were verified and raced, under new names."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

from pytest_halide_tune.common import digest, templates
from pytest_halide_tune.common.compilers import binary_tool, c_compiler, libraries_for, run_tool
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.export.dispatch import Dispatcher, Member
from pytest_halide_tune.generators import wheel
from pytest_halide_tune.pipeline.signature import FUNCTION_NAME
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext

NAME = "halide_tuned"
SHARED = f"lib/lib{NAME}.so"
# Outside the range of halide_error_code_t.
NO_SUCH_VARIANT = -1000
_SUFFIXES = ("", "_argv", "_metadata")
_HEADERS = {Backend.CUDA: "HalideRuntimeCuda.h", Backend.OPENCL: "HalideRuntimeOpenCL.h"}
_SYSTEM_LIBRARIES = ("-lm", "-ldl", "-lpthread")


def write(context: RunContext, folder: Path, dispatchers: Sequence[Dispatcher], codes: Mapping[str, Code]) -> None:
    """`codes` is by members' names. They share one runtime."""
    values = {"dispatchers": dispatchers, "no_such_variant": NO_SUCH_VARIANT, "target": context.device.target}
    for path in (f"include/{NAME}.h", "src/dispatch.c", "lib/cmake/HalideTuned/HalideTunedConfig.cmake"):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(templates.render("export", Path(path).name, **values), encoding="utf-8")
    for header in filter(None, ["HalideRuntime.h", _HEADERS.get(context.device.backend)]):
        shutil.copyfile(wheel.folder() / "include" / header, folder / "include" / header)
    (folder / f"{NAME}.py").write_bytes(resources.files(__package__).joinpath("loader.py").read_bytes())

    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as work, context.executor.claiming():
        objects = [Path(work, "dispatch.o"), Path(work, "halide_runtime.o")]
        run_tool(
            [*c_compiler(), "-O2", "-fPIC", "-c", f"-I{folder}/include", folder / "src/dispatch.c", "-o", objects[0]]
        )
        objects[1].write_bytes(context.store.objects.read(next(iter(codes.values())).runtime))
        for dispatcher in dispatchers:
            for member in dispatcher.members:
                symbol = dispatcher.symbol(member)
                objects.append(Path(work, f"{symbol}.o"))
                objects[-1].write_bytes(context.store.objects.read(codes[member.name].pipeline))
                renames = [f"--redefine-sym={FUNCTION_NAME}{suffix}={symbol}{suffix}" for suffix in _SUFFIXES]
                # The bodies of parallel loops are global too, and two variants' may have one name.
                hide = ["--wildcard", f"--localize-symbol={FUNCTION_NAME}*"]
                run_tool([binary_tool("objcopy"), *renames, *hide, objects[-1]])
        run_tool([binary_tool("ar"), "rcsD", folder / f"lib/lib{NAME}.a", *objects])
        # Bound to its own runtime, whatever other Halide code the process has loaded.
        flags = ["-shared", f"-Wl,-z,noexecstack,-Bsymbolic,-soname,lib{NAME}.so"]
        more = {name for file in objects for name in libraries_for(file.read_bytes())}
        run_tool([*c_compiler(), *flags, "-o", folder / SHARED, *objects, *more, *_SYSTEM_LIBRARIES])


def as_candidate(context: RunContext, folder: Path, dispatcher: Dispatcher, member: Member, code: Code) -> Code:
    """Lets the runner call the merged library, through its header and dispatcher, as it calls any candidate."""
    merged = Code(code.pipeline, digest.of_values(str(folder), member.name))
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as work:
        source, shim = Path(work, "shim.c"), Path(work, "shim.so")
        source.write_text(
            templates.render("export", "shim.c", dispatcher=dispatcher, member=member, entry=FUNCTION_NAME)
        )
        run_tool([*c_compiler(), "-O2", "-fPIC", "-shared", f"-I{folder}/include", source, folder / SHARED, "-o", shim])
        context.runner.linker.adopt(merged, shim, folder / SHARED)
    return merged
