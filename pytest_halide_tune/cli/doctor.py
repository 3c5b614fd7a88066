"""`halide-tune doctor`: what this machine has, whether it works, and how to get what it lacks."""

import itertools
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.cli.output import say
from pytest_halide_tune.common import installed
from pytest_halide_tune.common.compilers import c_compiler, cxx_compiler
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.units import size
from pytest_halide_tune.compile import ptx
from pytest_halide_tune.compile.programs import Programs
from pytest_halide_tune.compile.recipe import AUTOSCHEDULERS, MANUAL
from pytest_halide_tune.devices import selection
from pytest_halide_tune.devices.device import Backend, Hardware
from pytest_halide_tune.executor.local.executor import Executor, usable_memory
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.frontend import wheel
from pytest_halide_tune.frontend.installation import of_wheel
from pytest_halide_tune.retrain import trainer
from pytest_halide_tune.search import plan
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.tune import self_check
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.context import RunContext, plain_context, plain_executor
from pytest_halide_tune.verify.prepared_variant import Verified

_OK = "ok"
_ABSENT = "absent"
_BROKEN = "BROKEN"


@dataclass(frozen=True)
class _Finding:
    state: str
    what: str
    detail: str


def doctor() -> int:
    """1 if something that is needed is missing, or something that is present does not work."""
    broken = False
    with tempfile.TemporaryDirectory() as folder, plain_executor(store := Store(Path(folder))) as executor:
        for title, findings in (
            ("Compilers", _compilers()),
            ("Libraries", itertools.chain(_libraries(), _reader(store, executor))),
            ("Devices", _devices(store, executor)),
        ):
            say(title)
            for finding in findings:
                say(f"  {finding.state:7} {finding.what}: {finding.detail}".replace("\n", "\n" + " " * 12))
                broken |= finding.state == _BROKEN
    return int(broken)


def _check(what: str, find: Callable[[], str], failing: str) -> _Finding:
    try:
        return _Finding(_OK, what, find())
    except (TuneError, OSError) as error:
        return _Finding(failing, what, str(error))


def _version_of(command: list[str], line: int = 0) -> str:
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace")
    if done.returncode or not done.stdout.strip():
        raise TuneError(f"{shlex.join(command)} does not run. {done.stderr.strip()}")
    return f"{command[0]}, {done.stdout.strip().splitlines()[line]}"


def _compilers() -> Iterator[_Finding]:
    yield _check("C", lambda: _version_of(c_compiler()), _BROKEN)
    yield _check("C++", lambda: _version_of(cxx_compiler()), _BROKEN)
    if assembler := ptx.assembler():
        yield _check("ptxas", lambda: _version_of([str(assembler)], -1), _BROKEN)
    else:
        yield _Finding(_ABSENT, "ptxas", "--halide-compile-only checks PTX with it: pip install nvidia-cuda-nvcc-cu12")


def _reader(store: Store, executor: Executor) -> Iterator[_Finding]:
    programs = Programs(store, executor, Limits(300, usable_memory()))
    yield _check("pipeline reader", lambda: f"{size(programs.reader(of_wheel()).stat().st_size)}, compiled", _BROKEN)


def _libraries() -> Iterator[_Finding]:
    yield _Finding(_OK, "Python", f"{platform.python_version()}, {sys.executable}")
    yield _check("halide", lambda: f"{wheel.version()} in {wheel.folder()}", _BROKEN)
    names = [autoscheduler.name for autoscheduler in AUTOSCHEDULERS]
    yield _check("autoschedulers", lambda: ", ".join(filter(wheel.autoscheduler_library, names)), _BROKEN)
    searching = [autoscheduler.name for autoscheduler in AUTOSCHEDULERS if autoscheduler.probe]
    yield _check("retraining", lambda: ", ".join(trainer.program(name, None).name for name in searching), _ABSENT)
    for name, module, cure in (
        ("pytest-benchmark", "pytest_benchmark", "pip install pytest-benchmark"),
        ("nvidia-ml-py", "pynvml", "pip install nvidia-ml-py"),
        ("cupy", "cupy", "only for giving inputs as cupy arrays: the extra cuda12 or cuda13, to match the driver"),
    ):
        if (path := installed.location(module)) is None:
            yield _Finding(_ABSENT, name, cure)
        elif found := installed.distribution(module, rf"{name}(-cuda\w+)?"):
            yield _Finding(_OK, name, f"{found.name} {found.version} in {path}")
        else:
            yield _Finding(_OK, name, f"an unknown version in {path}")


def _devices(store: Store, executor: Executor) -> Iterator[_Finding]:
    for backend in reversed(Backend):
        found = selection.find_hardware(executor, backend)
        if isinstance(found, str):
            yield _Finding(_ABSENT, backend.value, found)
            continue
        for hardware in found:
            what = backend.value if backend is Backend.CPU else f"{backend.value} {hardware.index}"
            lines = [", ".join(filter(None, [hardware.name, hardware.driver, f"parallelism {hardware.parallelism}"]))]
            try:
                context = plain_context(
                    store, executor, self_check.TREE, selection.device_of(executor, backend, (hardware,), None)
                )
                lines += _details(context, hardware)
                _run_pipeline(context)
                yield _Finding(_OK, what, "\n".join([*lines, "a small pipeline gave the right answer"]))
            except (TuneError, OSError) as error:
                yield _Finding(_BROKEN, what, "\n".join([*lines, f"a small pipeline failed: {error}"]))


def _details(context: RunContext, hardware: Hardware) -> Iterator[str]:
    target = f"--halide-target={context.device.target}"
    yield f"to build for it elsewhere: --halide-compile-only {target} {plan.machine_option(context.device)}"
    if context.device.emulated:
        yield context.device.disclaimer
    if hardware.card:
        trouble = self_check.event_timing_problem(context)
        yield f"no event timing, since {trouble}" if trouble else "CUDA events agree with the wall clock"
        if not hardware.card.has_sensors:
            yield "no sensors, since NVML does not load (a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility)"


def _run_pipeline(context: RunContext) -> None:
    cases = CaseFactory.of(context, context.tree, self_check.VARIANT, context.executor.scratch, seed=0)
    if not isinstance(result := cases.prepared(WorkloadSpec()).attempt(MANUAL), Verified):
        raise TuneError(explain(result.failure))
