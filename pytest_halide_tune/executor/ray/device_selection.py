"""Finds the device to race on among a cluster's nodes."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.devices import selection
from pytest_halide_tune.devices.device import Backend, Device, Hardware
from pytest_halide_tune.executor.local.executor import ActorLostError
from pytest_halide_tune.executor.local.locks import CPU
from pytest_halide_tune.executor.ray.device_actors import DeviceActor
from pytest_halide_tune.executor.ray.executor import RayExecutor
from pytest_halide_tune.executor.ray.nodes import RACING_LABEL


def select(
    executor: RayExecutor,
    backend: Backend | None,
    target: str | None,
    indices: Sequence[int] | None,
    *,
    real_gpus_only: bool,
) -> Device:
    """As `selection.select`, but by default every device like the first is a device, so that one may be lost."""
    found: dict[Backend, list[Hardware] | str] = {}
    try:
        device = selection.select(
            executor,
            backend,
            target,
            indices,
            lambda backend: found.setdefault(backend, _present(executor, backend)),
            real_gpus_only=real_gpus_only,
        )
    except ActorLostError as error:
        raise TuneError(f"The device to race on can't be used: {error}") from None
    everything = found[device.backend]
    assert isinstance(everything, list)

    def obstacle(hardware: Hardware) -> str:
        if indices is not None and hardware not in device.pool:
            return "it was not chosen, or is unlike the first that was"
        if not hardware.is_like(device.hardware):
            return f"it is unlike device {device.hardware.index}"
        return "" if hardware is device.hardware else _obstacle_to_the_target(executor, device, hardware)

    obstacles = list(zip(everything, executor.map(obstacle, everything), strict=True))
    pool = (device.hardware, *(hardware for hardware, why in obstacles if not why and hardware is not device.hardware))
    executor.actors.release(executor.actors.held.keys() - {hardware.actor for hardware in pool})
    notes = [
        f"device {hardware.index}, {hardware.name} on {hardware.node}, does not race: {why}"
        if why
        else f"device {hardware.index} is on the node {hardware.node}"
        for hardware, why in obstacles
    ]
    return replace(device, pool=pool, notes=(*device.notes, *notes))


def _present(executor: RayExecutor, backend: Backend) -> list[Hardware] | str:
    """Numbered across the cluster: this machine's first, so that its baselines are those of a run without Ray."""
    actors, nodes = executor.actors, list(executor.nodes.admitted().values())
    actors.release(actors.held)
    label = f" with the label {'='.join(RACING_LABEL)}" * executor.nodes.any_labelled
    nodes = [node for node in nodes if node.labelled or not label]
    if not nodes:
        raise TuneError(f"No node{label} can be used, and no other may race. See `ray status`.")
    nodes.sort(key=lambda node: (node.id != executor.nodes.own, node.name))
    with_gpus = [node for node in nodes if node.gpus]

    def while_waiting() -> None:
        executor.progress.say("waiting for a free GPU")
        executor.progress.tick()
        if executor.nodes.admitted().keys().isdisjoint(node.id for node in with_gpus):
            raise ActorLostError("its node has left the cluster.")

    if backend is not Backend.CPU and with_gpus:
        held = actors.one_for_each_free_gpu(with_gpus, while_waiting)
    elif backend is Backend.CUDA:
        return f"no node{label} that we can use offers Ray a GPU (see `ray status`, and --num-gpus of `ray start`)"
    else:
        held = actors.one_on_each(nodes)

    def look(actor: DeviceActor) -> Hardware | str:
        try:
            there = selection.find_hardware(executor, backend, actor.name)
        except ActorLostError as error:
            return str(error)
        if isinstance(there, str):
            return f"on the node {actor.node.name}, {there}"
        return replace(there[0], actor=actor.name, node=actor.node.name)

    looks = executor.map(look, held, workers=len(held) or 1)
    names = [node.name for node in nodes]
    hardware = sorted(
        (result for result in looks if isinstance(result, Hardware)),
        key=lambda hardware: (
            hardware.lock == CPU,
            names.index(hardware.node),
            hardware.card.bus_id if hardware.card else "",
        ),
    )
    if not hardware:
        return str(looks[0]) if looks else "every node has left the cluster"
    return [replace(gpu, index=index) for index, gpu in enumerate(hardware)]


def _obstacle_to_the_target(executor: RayExecutor, device: Device, hardware: Hardware) -> str:
    """Like devices may sit beside unlike CPUs."""
    try:
        selection.device_of(executor, device.backend, (hardware,), device.target)
    except (TuneError, ActorLostError) as error:
        return str(error).removeprefix(f"On the node {hardware.node}: ")
    return ""
