"""Turns --halide-device and --halide-target into a `Device`."""

import importlib
from dataclasses import dataclass, replace

from pytest_halide_tune.devices import cpu
from pytest_halide_tune.devices.device import Backend, Device, Hardware, UnavailableError
from pytest_halide_tune.failure import Failure, TuneError
from pytest_halide_tune.jobs.executor import Executor, usable_memory
from pytest_halide_tune.jobs.process import Limits

_PROBE_SECONDS = 60
_GPU_FEATURES = ("cuda", "opencl", "cl_")
_OTHER_GPU_APIS = {"metal", "vulkan", "webgpu", "d3d12compute"}


@dataclass(frozen=True)
class HardwareJob:
    """Loads a driver, which pytest's process must not do. Gives what is missing as text."""

    backend: Backend

    def run(self) -> Hardware | str:
        try:
            hardware: Hardware = importlib.import_module(f"{__package__}.{self.backend.value}").find()
        except UnavailableError as error:
            return str(error)
        return hardware


@dataclass(frozen=True)
class TargetJob:
    """Spells a target in full, as Halide does, and checks that this machine can run it."""

    target: str

    def run(self) -> str:
        import halide as hl

        flags = cpu.reported_flags()
        host = cpu.supported_part(str(hl.get_host_target()), flags)
        text = "-".join(host if word == "host" else word for word in self.target.split("-"))
        if not hl.Target.validate_target_string(text):
            raise TuneError(f"{self.target!r} is not a Halide target. One that is: {host}")
        target, native = hl.Target(text), hl.Target(host)
        if (target.arch, target.bits, target.os) != (native.arch, native.bits, native.os):
            raise TuneError(f"The target {self.target} can't run on this machine, which is {host}.")
        if lacking := cpu.unsupported(str(target), flags):
            raise TuneError(f"The target {self.target} needs {', '.join(lacking)}, which this CPU lacks.")
        return str(target)


def backend_of(target: str) -> Backend:
    features = set(target.split("-"))
    if others := features & _OTHER_GPU_APIS:
        raise TuneError(f"The target {target} is for {others.pop()}. The devices are cuda, opencl and cpu.")
    return next((backend for backend in Backend if backend.value in features), Backend.CPU)


def select(executor: Executor, backend: Backend | None, target: str | None) -> Device:
    """With no backend, take the target's, or failing that the first that works."""
    if target:
        implied = backend_of(target)
        if backend not in (None, implied):
            raise TuneError(f"The target {target} is for {implied.value}, but the device is {backend.value}.")
        backend = implied
    limits = Limits(_PROBE_SECONDS, usable_memory())
    host = cpu.find()
    passed_over = []
    for tried in [backend] if backend else Backend:
        hardware = host if tried is Backend.CPU else executor.run(HardwareJob(tried), limits)
        if isinstance(hardware, Hardware):
            break
        passed_over.append(f"{tried.value} is not available: {hardware}")
    else:
        raise TuneError(f"The device {passed_over[0]}.")
    spelled = executor.run(TargetJob(target or "-".join(["host", *hardware.features])), limits)
    if isinstance(spelled, Failure):
        raise TuneError(f"Halide does not start: {spelled}")
    return Device(
        backend=tried,
        hardware=replace(hardware, environment=host.environment | hardware.environment),
        target=spelled,
        cpu_target="-".join(word for word in spelled.split("-") if not word.startswith(_GPU_FEATURES)),
        passed_over=tuple(passed_over),
    )
