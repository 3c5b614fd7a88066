"""Merges objects into one library. They are the very bytes that were verified and raced, under new names."""

import platform
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_halide_tune.common import digest, templates
from pytest_halide_tune.common.compilers import binary_tool, c_compiler, cxx_compiler, libraries_for, run_tool
from pytest_halide_tune.devices import cuda
from pytest_halide_tune.executor.local.executor import Executor
from pytest_halide_tune.export.dispatch import NAME, Dispatcher, Member, Routing
from pytest_halide_tune.export.drop_in import DropIn, drop_ins
from pytest_halide_tune.export.machines import Machine
from pytest_halide_tune.frontend import wheel
from pytest_halide_tune.ir.signature import FUNCTION_NAME
from pytest_halide_tune.runtime.linking import ALIGNED, Linker
from pytest_halide_tune.schedule.tree import MOST_BLOCKS_IN_Y_OR_Z
from pytest_halide_tune.store.objects import Code, Objects
from pytest_halide_tune.verify.gpu_limits import MOST_SHARED_BYTES, MOST_THREADS

SHARED = f"lib/lib{NAME}.so"
# The statuses are outside the range of halide_error_code_t.
_NAMES = {"no_such_variant": -1000, "no_suitable_device": -1001, "declined": -1002, "variable": "HALIDE_TUNED_DEVICE"}
_SOURCES = (
    f"include/{NAME}.h",
    "src/dispatch.c",
    "src/machine.h",
    "lib/cmake/HalideTuned/HalideTunedConfig.cmake",
)
_SUFFIXES = ("", "_argv", "_metadata")
_HEADERS = {"cuda": "HalideRuntimeCuda.h", "opencl": "HalideRuntimeOpenCL.h"}
_SYSTEM_LIBRARIES = ("-lm", "-ldl", "-lpthread")
# Our own code runs on any machine, whatever CC says.
_FLAGS = ("-O2", "-fPIC", *["-march=x86-64"] * (platform.machine() == "x86_64"))
_SILENT = "halide_tuned_silent_"
# stream.h.jinja has a version of each that knows of the caller's stream.
_STREAM_AWARE = (
    *("copy_to_host", "copy_to_device", "buffer_copy"),
    *("device_free", "device_free_as_destructor", "device_and_host_free", "device_and_host_free_as_destructor"),
)


def write(executor: Executor, stored: Objects, folder: Path, dispatchers: Sequence[Dispatcher], runtime: str) -> None:
    with tempfile.TemporaryDirectory(dir=executor.scratch) as work, executor.claiming():
        objects, errors = [], set[str]()
        has_cuda = any(machine.backend == "cuda" for machine in _machines(dispatchers))
        for symbol, shipped in (pair for dispatcher in dispatchers for pair in dispatcher.objects()):
            objects.append(Path(work, f"{symbol}.o"))
            objects[-1].write_bytes(stored.read(shipped.candidate.code.pipeline))
            errors |= _rename(objects[-1], symbol, declines=shipped.declines, has_cuda=has_cuda)
        write_sources(folder, dispatchers, errors)
        objects += [Path(work, "dispatch.o"), Path(work, "halide_runtime.o")]
        run_tool([*c_compiler(), *_FLAGS, "-c", f"-I{folder}/include", folder / "src/dispatch.c", "-o", objects[-2]])
        objects[-1].write_bytes(stored.read(runtime))
        found = drop_ins(dispatchers)
        _write_drop_ins(folder, found)
        for drop_in in found:
            objects.append(Path(work, f"{drop_in.symbol}.o"))
            source = folder / f"src/{drop_in.library}.cpp"
            run_tool([*cxx_compiler(), *_FLAGS, "-fno-exceptions", "-c", source, "-o", objects[-1]])
        run_tool([binary_tool("ar"), "rcsD", folder / f"lib/lib{NAME}.a", *objects])
        # Bound to its own runtime, whatever other Halide code the process has loaded.
        flags = ["-shared", f"-Wl,-z,noexecstack,-Bsymbolic,-soname,lib{NAME}.so"]
        more = {name for file in objects for name in libraries_for(file.read_bytes())}
        run_tool([*c_compiler(), *flags, "-o", folder / SHARED, *objects, *more, *_SYSTEM_LIBRARIES])


def write_sources(folder: Path, dispatchers: Sequence[Dispatcher], errors: Iterable[str]) -> None:
    """`errors` are those of Halide's functions that a winner may not call."""
    machines = _machines(dispatchers)
    backends = sorted({machine.backend for machine in machines})
    values = {
        "dispatchers": dispatchers,
        "machines": machines,
        "backends": backends,
        "pointer_alignment": cuda.POINTER_ALIGNMENT,
        "most": {"shared_bytes": MOST_SHARED_BYTES, "threads": MOST_THREADS, "blocks": MOST_BLOCKS_IN_Y_OR_Z},
        "silenced": sorted(_SILENT + name for name in errors),
    }
    for path in (*_SOURCES, *["src/stream.h"] * ("cuda" in backends)):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(templates.render("export", Path(path).name, **values, **_NAMES), encoding="utf-8")
    for header in filter(None, ["HalideRuntime.h", *map(_HEADERS.get, backends)]):
        shutil.copyfile(wheel.folder() / "include" / header, folder / "include" / header)
    for module in Path(__file__).with_name("standalone").glob(f"{NAME}*"):
        shutil.copyfile(module, folder / module.name)


def _machines(dispatchers: Sequence[Dispatcher]) -> list[Machine]:
    members = (member for dispatcher in dispatchers for member in dispatcher.members)
    return list(dict.fromkeys(routing.machine for member in members for routing in member.routings))


def _write_drop_ins(folder: Path, found: list[DropIn]) -> None:
    for drop_in in found:
        (folder / f"include/{drop_in.library}.h").write_text(templates.render("export", "drop_in.h", one=drop_in))
        (folder / f"src/{drop_in.library}.cpp").write_text(templates.render("export", "drop_in.cpp", one=drop_in))
    for path in ("drop_in.cmake", "lib/cmake/HalideTuned/same_arguments.cmake") if found else ():
        (folder / path).write_text(templates.render("export", Path(path).name, drop_ins=found))


def _rename(file: Path, symbol: str, *, declines: bool, has_cuda: bool) -> set[str]:
    """Gives the errors that it no longer calls."""
    undefined = run_tool([binary_tool("nm"), "--portability", "--undefined-only", file]) if declines else ""
    errors = set(re.findall(r"^halide_error_\w+", undefined, re.MULTILINE))
    names = {f"{FUNCTION_NAME}{suffix}": f"{symbol}{suffix}" for suffix in _SUFFIXES}
    names |= {f"halide_{name}": f"{NAME}_{name}" for name in _STREAM_AWARE if has_cuda}
    names |= {f"halide_{backend}_run": f"{NAME}_{backend}_run" for backend in _HEADERS if declines}
    renames = [
        f"--redefine-sym={old}={new}" for old, new in (names | {error: _SILENT + error for error in errors}).items()
    ]
    # The bodies of parallel loops are global too, and two variants' may have one name.
    run_tool([binary_tool("objcopy"), ALIGNED, *renames, "--wildcard", f"--localize-symbol={FUNCTION_NAME}*", file])
    return errors


def as_candidate(linker: Linker, folder: Path, dispatcher: Dispatcher, member: Member, routing: Routing) -> Code:
    """Lets the runner call the merged library, through its header and dispatcher, as it calls any candidate."""
    name = digest.of_values(str(folder), member.name, routing.machine.target)
    merged = Code(routing.schedules[0].candidate.code.pipeline, name)
    with tempfile.TemporaryDirectory(dir=linker.folder) as work:
        source, shim = Path(work, "shim.c"), Path(work, "shim.so")
        values = {"dispatcher": dispatcher, "member": member, "routing": routing, "entry": FUNCTION_NAME}
        source.write_text(templates.render("export", "shim.c", **values, **_NAMES))
        run_tool([*c_compiler(), *_FLAGS, "-shared", f"-I{folder}/include", source, folder / SHARED, "-o", shim])
        linker.adopt(merged, shim, folder / SHARED)
    return merged
