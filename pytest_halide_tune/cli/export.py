"""`halide-tune export`: ships the accepted candidates."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_halide_tune.cli.output import LoggedProgress, say
from pytest_halide_tune.cli.prune import find_root
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.devices import selection
from pytest_halide_tune.devices.device import Backend, Device
from pytest_halide_tune.executor.local.executor import Executor
from pytest_halide_tune.export.export_input import ExportInput, from_baseline
from pytest_halide_tune.export.exporting import export
from pytest_halide_tune.export.rebuilding import is_outdated
from pytest_halide_tune.export.summary import describe
from pytest_halide_tune.frontend.source_tree import SourceTree, TreeSettings
from pytest_halide_tune.gate.baselines import Baselines
from pytest_halide_tune.gate.obsolete import CollectedVariants, describe_obsolete
from pytest_halide_tune.store.device_kind import DeviceKind
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.tune.self_check import with_best_timer
from pytest_halide_tune.verify.context import RunContext, plain_context, plain_executor


def export_store(store: Store, destination: Path, devices: Sequence[str], name: str) -> None:
    everything = [Baselines(store).read(path) for path in Baselines(store).paths()]
    root = find_root(store, everything)
    chosen = [
        baseline
        for baseline in everything
        if name in str(baseline.identity) and not describe_obsolete(baseline, root, CollectedVariants())
    ]
    chosen = [baseline for baseline in chosen if not baseline.retired]
    kinds = _kinds(list(dict.fromkeys(baseline.identity.device for baseline in chosen)), devices, store)
    # The import paths and compiler flags of the last pytest run, for what an export builds.
    known = store.cache.get(TreeSettings, str(root))
    tree = known.at(root) if known else SourceTree(root)
    with plain_executor(store, LoggedProgress()) as executor:
        found = [_device(executor, kind, kinds) for kind in kinds]
        first, batches = plain_context(store, executor, tree, found[0]), []
        for kind, device in zip(kinds, found, strict=True):
            context = with_best_timer(first.on(device), cold=False)
            own = [baseline for baseline in chosen if baseline.identity.device == kind]
            batches.append((context, [from_baseline(context, baseline) for baseline in own]))
        done = export(batches, destination)
        changed = [variant for batch in batches for variant in _changed_variants(*batch)]
    outdated = [
        f"{variant} has changed since it was accepted, and this is the accepted code. To ship today's, run pytest with "
        "--halide-update first."
        for variant in dict.fromkeys(changed)
    ]
    borrowed = [
        f"What was tuned on {kind.name} was raced against manual on this machine's {device.name}."
        for kind, device in zip(kinds, found, strict=True)
        if kind.name != device.name
    ]
    say(*describe(replace(done, notes=(*done.notes, *borrowed, *outdated))))


def _changed_variants(context: RunContext, export_inputs: Sequence[ExportInput]) -> list[str]:
    """Each is judged by its latest baseline."""
    by_date = sorted(export_inputs, key=lambda export_input: export_input.date)
    latest = {export_input.name: export_input for export_input in by_date}.values()
    changed = context.executor.map(partial(is_outdated, context), latest)
    return [str(export_input.variant) for export_input in itertools.compress(latest, changed)]


def _kinds(stored: list[DeviceKind], asked: Sequence[str], store: Store) -> list[DeviceKind]:
    kinds = []
    for word in asked or [""]:
        # A CPU's target is part of that of a GPU in the same machine, so a whole word wins over a part.
        whole = [kind for kind in stored if word in (kind.backend, kind.target)]
        if not (matching := whole or [kind for kind in stored if word.lower() in str(kind).lower()]):
            raise TuneError(f"No baseline in {store.folder} matches, so there is nothing to export.")
        kinds += [kind for kind in matching if kind not in kinds]
    if len({kind.target for kind in kinds}) < len(kinds):
        raise TuneError(f"A library can't tell two devices of one target apart. {_how_to_choose(kinds)}")
    return kinds


def _device(executor: Executor, kind: DeviceKind, kinds: Sequence[DeviceKind]) -> Device:
    """Another processor will do if it has the instructions, so that one machine can merge what several have tuned."""
    backend = Backend(kind.backend)
    present = selection.find_hardware(executor, backend)
    pool = [
        hardware
        for hardware in ([] if isinstance(present, str) else present)
        if backend is Backend.CPU or hardware.name == kind.name
    ]
    try:
        if not pool:
            raise TuneError(f"This machine has no {kind.name} ({kind.backend}).")
        return selection.device_of(executor, backend, (pool[0],), kind.target)
    except TuneError as error:
        advice = f" {_how_to_choose(kinds)}" if len(kinds) > 1 else ""
        raise TuneError(f"An export is raced and verified on its device. {error}{advice}") from None


def _how_to_choose(kinds: Sequence[DeviceKind]) -> str:
    listed = "".join(f"\n  {kind}" for kind in kinds)
    return f"Choose with --device and a word of a line, once for each that you want:{listed}"
