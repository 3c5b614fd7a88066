"""`halide-tune export`: ships the accepted candidates."""

from pathlib import Path

from pytest_halide_tune.cli.output import say
from pytest_halide_tune.cli.prune import find_root
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.devices import selection
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.export.exporting import export
from pytest_halide_tune.export.offer import from_baseline
from pytest_halide_tune.export.summary import describe
from pytest_halide_tune.gate.baselines import Baselines
from pytest_halide_tune.gate.obsolete import Census, describe_obsolete
from pytest_halide_tune.generators.sources import SourceTree, TreeSettings
from pytest_halide_tune.store.device_kind import DeviceKind
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.tuning.self_check import with_best_stopwatch
from pytest_halide_tune.verify.context import plain_context, plain_executor


def export_store(store: Store, destination: Path, device: str, name: str) -> None:
    everything = [Baselines(store).read(path) for path in Baselines(store).paths()]
    root = find_root(store, everything)
    chosen = [
        one
        for one in everything
        if name in str(one.identity)
        and device.lower() in str(one.identity.device).lower()
        and not describe_obsolete(one, root, Census())
    ]
    kind = _only_kind(list(dict.fromkeys(one.identity.device for one in chosen)), device, store)
    chosen = [one for one in chosen if one.identity.device == kind]
    # The import paths and compiler flags of the last pytest run, for replaying the schedule files.
    known = store.cache.get(TreeSettings, str(root))
    tree = known.at(root) if known else SourceTree(root)
    with plain_executor(store) as executor:
        backend = Backend(kind.backend)
        found = selection.present(executor, backend)
        pool = () if isinstance(found, str) else tuple(one for one in found if one.name == kind.name)[:1]
        if not pool:
            raise TuneError(
                f"An export is raced and verified on its device, and this machine has no {kind.name} ({kind.backend})."
            )
        context = with_best_stopwatch(
            plain_context(store, executor, tree, selection.device_of(executor, backend, pool, kind.target)), cold=False
        )
        say(*describe(export(context, [from_baseline(context, one) for one in chosen], destination)))


def _only_kind(kinds: list[DeviceKind], asked: str, store: Store) -> DeviceKind:
    if not kinds:
        raise TuneError(f"No baseline in {store.folder} matches, so there is nothing to export.")
    # A CPU's target is part of that of a GPU in the same machine, so a whole word wins over a part.
    kinds = [one for one in kinds if asked in (one.backend, one.target)] or kinds
    if len(kinds) > 1:
        listed = "".join(f"\n  {one}" for one in kinds)
        raise TuneError(
            f"A library is for one kind of device. Choose one with --device and a word of its line:{listed}"
        )
    return kinds[0]
