"""Where a run's jobs go: to this machine's children, or to a Ray cluster."""

from contextlib import ExitStack, closing
from dataclasses import replace

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.units import counted
from pytest_halide_tune.devices import cpu, selection
from pytest_halide_tune.devices.device import Backend, Device
from pytest_halide_tune.executor.local.executor import Executor
from pytest_halide_tune.executor.ray import connection
from pytest_halide_tune.gate.baselines import Baselines
from pytest_halide_tune.plugin.options.settings import Settings
from pytest_halide_tune.store.store import Store


def find(settings: Settings, store: Store, local: Executor, cleanup: ExitStack) -> tuple[Executor, Device]:
    is_open, reason = settings.leaves_the_device_open, ""
    if is_open and (reason := _why_the_cpu(settings, store)):
        settings = replace(settings, backend=Backend.CPU)
    if settings.ray:
        executor, device = _on_ray(settings, settings.ray, local, cleanup)
    else:
        executor = local
        device = _absent(settings, local) or selection.select(
            local, settings.backend, settings.target, settings.indices, real_gpus_only=is_open
        )
    if is_open and not reason:
        reason = "this machine has a GPU; --halide-device=cpu uses the CPU" if device.is_gpu else "no GPU was found"
    return executor, replace(device, why_default=reason)


def _why_the_cpu(settings: Settings, store: Store) -> str:
    """Empty if a GPU is to be looked for."""
    if Baselines(store).are_all_for(Backend.CPU.value, cpu.find().name):
        return "the store's baselines are all for this CPU; --halide-device=auto looks for a GPU"
    return "the autoschedulers that were named are for the CPU" if settings.needs_the_cpu else ""


def _absent(settings: Settings, local: Executor) -> Device | None:
    if settings.compile_only and settings.target:
        return selection.build_only_device(local, settings.backend, settings.target)
    return None


def _on_ray(settings: Settings, address: str, local: Executor, cleanup: ExitStack) -> tuple[Executor, Device]:
    connection.require_ray()
    local.progress.say("connecting")
    if address == connection.LOCAL:
        # Ray's own count would miss MIG instances, and include cards that CUDA can't use.
        cards = selection.find_hardware(local, Backend.CUDA) if settings.backend is not Backend.CPU else ""
        cleanup.enter_context(connection.private(local.workers, len(cards) if isinstance(cards, list) else 0))
    else:
        cleanup.enter_context(connection.joined(address, local))
    from pytest_halide_tune.executor.ray import device_selection
    from pytest_halide_tune.executor.ray.executor import RayExecutor

    executor = cleanup.enter_context(closing(RayExecutor(local.scratch, settings.jobs, local.progress)))
    refusals = executor.news()
    try:
        device = _absent(settings, local) or device_selection.select(
            executor,
            settings.backend,
            settings.target,
            settings.indices,
            real_gpus_only=settings.leaves_the_device_open,
        )
    except TuneError as error:
        raise TuneError("\n".join([str(error), *refusals])) from None
    if settings.compile_only:
        executor.actors.release(executor.actors.held)
    where = "a private Ray instance on loopback" if address == connection.LOCAL else f"Ray at {executor.nodes.address}"
    size = f"{counted(len(executor.nodes.admitted()), 'node')}, {counted(executor.workers, 'build')} at a time"
    cautions = tuple(f"{text[0].lower()}{text[1:].rstrip('.')}" for text in refusals)
    return executor, replace(device, notes=(f"{where}: {size}", *device.notes), cautions=(*device.cautions, *cautions))
