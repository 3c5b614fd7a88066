"""Turns --halide-device, --halide-devices and --halide-target into a `Device`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pytest_halide_tune.common.compilers import c_compiler
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.devices import cpu, cuda, opencl
from pytest_halide_tune.devices.device import Backend, Device, Hardware, UnavailableError
from pytest_halide_tune.executor.local.child import WITH_NUMPY, WithHalide
from pytest_halide_tune.executor.local.executor import Executor, usable_memory
from pytest_halide_tune.executor.local.locks import CPU
from pytest_halide_tune.executor.local.process import Limits

_PROBE_SECONDS = 60
_GPU_FEATURES = ("cuda", "opencl", "cl_")
_OTHER_GPU_APIS = {"metal", "vulkan", "webgpu", "d3d12compute"}


@dataclass(frozen=True)
class HardwareJob:
    """Loads a driver, which pytest's process must not do. Gives what is missing as text."""

    PRELOAD = WITH_NUMPY

    backend: Backend

    def run(self) -> list[Hardware] | str:
        host = cpu.find()
        if self.backend is Backend.CPU:
            return [host]
        try:
            found = cuda.find() if self.backend is Backend.CUDA else opencl.find()
        except UnavailableError as error:
            return str(error)
        return [replace(hardware, environment=host.environment | hardware.environment) for hardware in found]


@dataclass(frozen=True)
class TargetJob(WithHalide):
    """Spells a target in full, as Halide does, and checks that this machine can run it."""

    target: str
    to_run: bool

    def run(self) -> str:
        import halide as hl

        flags = cpu.reported_flags()
        host = cpu.supported_part(str(hl.get_host_target()), flags)
        text = "-".join(host if word == "host" else word for word in self.target.split("-"))
        if not hl.Target.validate_target_string(text):
            advice = f"One that is: {host}"
            if asked := re.search(r"cuda_capability_(\d+)", text):
                known = cuda.capability_feature(int(asked[1]))
                if known and known[0] != asked[0]:
                    advice = f"For that card, the highest capability that Halide knows is {known[0]}."
            raise TuneError(f"{self.target!r} is not a Halide target. {advice}")
        target, native = hl.Target(text), hl.Target(host)
        if not self.to_run:
            return str(target)
        if (target.arch, target.bits, target.os) != (native.arch, native.bits, native.os):
            raise TuneError(f"The target {self.target} can't run on this machine, which is {host}.")
        if lacking := cpu.unsupported(str(target), flags):
            raise TuneError(f"The target {self.target} needs {', '.join(lacking)}, which this CPU lacks.")
        c_compiler()
        return str(target)


def backend_of(target: str) -> Backend:
    features = set(target.split("-"))
    if others := features & _OTHER_GPU_APIS:
        raise TuneError(f"The target {target} is for {others.pop()}. The devices are cuda, opencl and cpu.")
    return next((backend for backend in Backend if backend.value in features), Backend.CPU)


def find_hardware(executor: Executor, backend: Backend, actor: str = "") -> list[Hardware] | str:
    """The backend's devices, the default first; or what is missing."""
    if backend is Backend.CPU and not actor:
        return HardwareJob(backend).run()
    found = executor.run(HardwareJob(backend), Limits(_PROBE_SECONDS, usable_memory()), actor=actor)
    return str(found) if isinstance(found, Failure) else found


def select(
    executor: Executor,
    backend: Backend | None,
    target: str | None,
    indices: Sequence[int] | None = None,
    find: Callable[[Backend], list[Hardware] | str] | None = None,
    *,
    real_gpus_only: bool = False,
) -> Device:
    """With no backend, take the target's, or failing that the first that works. No indices at all means every one.

    `find` lists a cluster's devices in place of this machine's. `real_gpus_only` passes over OpenCL on the CPU.
    """
    backend = agreed_backend(backend, target)
    if backend is Backend.CPU and indices is not None and find is None:
        raise TuneError("--halide-devices chooses among GPUs, but the device is cpu.")
    notes = []
    for tried in (
        [backend] if backend else [backend for backend in Backend if backend is not Backend.CPU or indices is None]
    ):
        found = find(tried) if find else find_hardware(executor, tried)
        if real_gpus_only and tried is Backend.OPENCL and isinstance(found, list) and found[0].lock == CPU:
            found = f"{found[0].name} runs on the CPU, so it is used only with --halide-device=opencl"
        if isinstance(found, list):
            break
        notes.append(f"{tried.value} is not available: {found}")
    else:
        raise TuneError(f"The device {'; '.join(notes)}.")
    first, *others = found[:1] if indices is None else _chosen(found, indices, tried)
    cautions = [
        f"device {hardware.index}, {hardware.name}, is left out: it is unlike device {first.index}, "
        "so it needs a run of its own"
        for hardware in others
        if not hardware.is_like(first)
    ]
    device = device_of(executor, tried, (first, *(hardware for hardware in others if hardware.is_like(first))), target)
    return replace(device, notes=tuple(notes), cautions=tuple(cautions))


def device_of(executor: Executor, backend: Backend, pool: tuple[Hardware, ...], target: str | None) -> Device:
    spelled = _spell(executor, _with_capability(target or "-".join(["host", *pool[0].features]), pool[0]), pool[0])
    return Device(backend, pool, spelled, _without_gpu(spelled))


def build_only_device(executor: Executor, backend: Backend | None, target: str) -> Device:
    """A device to build for, with no limits of its own: the autoschedulers keep their defaults."""
    cautions: tuple[str, ...] = ()
    if _asks_for_the_card(target):
        if isinstance(found := find_hardware(executor, Backend.CUDA), list):
            target = _with_capability(target, found[0])
        else:
            cautions = (
                f"{target} takes its capability from this machine's card, and there is none. So this builds for sm_20, "
                f"which a run on a card will not use. Name a capability, as in {target}-cuda_capability_86",
            )
    spelled, pool = _spell(executor, target, None), (Hardware("no device", parallelism=0),)
    backend = agreed_backend(backend, target) or Backend.CPU
    return Device(backend, pool, spelled, _without_gpu(spelled), cautions=cautions, absent=True)


def agreed_backend(backend: Backend | None, target: str | None) -> Backend | None:
    if not target:
        return backend
    implied = backend_of(target)
    if backend not in (None, implied):
        raise TuneError(f"The target {target} is for {implied.value}, but the device is {backend.value}.")
    return implied


def _asks_for_the_card(target: str) -> bool:
    return {"host", "cuda"} <= set(target.split("-")) and "cuda_capability_" not in target


def _with_capability(target: str, hardware: Hardware) -> str:
    """Halide does this when it reads `host` itself, for whichever card it takes to be the default."""
    return "-".join([target, *hardware.features[1:]]) if _asks_for_the_card(target) else target


def _chosen(found: list[Hardware], indices: Sequence[int], backend: Backend) -> list[Hardware]:
    by_index = {hardware.index: hardware for hardware in found}
    if missing := [index for index in indices if index not in by_index]:
        listed = ", ".join(f"{index} ({by_index[index].name})" for index in sorted(by_index))
        raise TuneError(f"--halide-devices: there is no {backend.value} device {missing[0]}. There are: {listed}.")
    return [by_index[index] for index in indices] or found


def _spell(executor: Executor, target: str, to_run_on: Hardware | None) -> str:
    job, actor = TargetJob(target, to_run_on is not None), to_run_on.actor if to_run_on else ""
    spelled = executor.run(job, Limits(_PROBE_SECONDS, usable_memory()), actor=actor)
    if isinstance(spelled, Failure):
        raise TuneError(f"Halide does not start: {spelled}")
    return spelled


def _without_gpu(target: str) -> str:
    return "-".join(word for word in target.split("-") if not word.startswith(_GPU_FEATURES))
