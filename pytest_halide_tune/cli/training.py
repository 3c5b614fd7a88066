"""`halide-tune weights` and `halide-tune samples`."""

from pytest_halide_tune.cli.output import say
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import counted, duration
from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.retrain.ledger import Ledger, Ledgers
from pytest_halide_tune.retrain.samples import Provenance, Samples
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.store.weights import BUILT_IN


def weights(store: Store, device: str, restore: str | None) -> None:
    everything = Ledgers(store).read_all()
    ledgers = [ledger for ledger in everything if device.lower() in _title(ledger).lower()]
    if device and not ledgers:
        listed = "".join(f"\n  {_title(ledger)}" for ledger in everything) or " none."
        raise TuneError(f"No kind of device with retrained weights matches {device!r}. There are:{listed}")
    if restore is not None:
        _restore(store, ledgers, restore.strip().lower())
        return
    if not ledgers:
        say(f"{store.folder} has no retrained weights.")
    for ledger in ledgers:
        lines = [["weights", "in use", "promoted", "over", "speedup", "samples"]]
        lines.append([BUILT_IN, "*" * (not ledger.current), "", "", "", ""])
        for promotion in ledger.promotions:
            facts = [promotion.date, promotion.over or BUILT_IN, interval(promotion.speedup), str(promotion.samples)]
            lines.append([promotion.name, "*" * (promotion.name == ledger.current), *facts])
        say(_title(ledger), *as_text(lines), f"autoscheduler.weights_path={Ledgers(store).path_for_builds(ledger)}\n")


def _title(ledger: Ledger) -> str:
    return f"{ledger.autoscheduler} on {ledger.device}"


def _restore(store: Store, ledgers: list[Ledger], asked: str) -> None:
    if not asked:
        raise TuneError(f"--restore needs a name, or {BUILT_IN}. {store.command('weights')} lists them.")
    name = "" if asked == BUILT_IN else asked
    holders = [ledger for ledger in ledgers if not name or name in (promotion.name for promotion in ledger.promotions)]
    if not holders and not name:
        say("The built-in weights are in use already.")
        return
    if not holders:
        raise TuneError(f"No weights called {name} can be restored. {store.command('weights')} lists them.")
    if len(holders) > 1:
        listed = "".join(f"\n  {_title(ledger)}" for ledger in holders)
        raise TuneError(f"Say for which kind of device, by adding a word of its line:{listed}")
    Ledgers(store).restore(holders[0].device, name, weights_file.built_in(holders[0].autoscheduler))
    say(f"{_title(holders[0])} now uses the weights {name or BUILT_IN}.")


def samples(store: Store, name: str, *, every: bool) -> None:
    errors, shown = list[str](), 0
    for folder in Samples(store).pipeline_folders():
        stored = Samples(store).read(folder, errors)
        records = sorted((sample.provenance for sample in stored), key=lambda provenance: provenance.seconds)
        if records and name in records[0].pipeline:
            shown += 1
            best, device = records[0], records[0].device
            say(f"{best.pipeline}\n{device.name} ({device.backend}): {counted(len(records), 'sample')} in {folder}")
            header = ["time", "batch", "schedule", "weights", "to repeat it"]
            say(*as_text([header, *map(_line, records if every else [best])]))
            if best.candidate:
                say("The best so far:", *best.candidate.schedule)
            say()
    if name and not shown:
        errors.append(f"No sample in {store.folder} matches {name!r}.")
    if errors:
        raise TuneError("\n".join(errors))
    if not shown:
        say(f"{store.folder} has no samples. `pytest --halide-retrain` makes them.")


def _line(record: Provenance) -> list[str]:
    recipe = record.candidate.recipe if record.candidate else None
    made = [str(record.batch), str(recipe), recipe.weights or BUILT_IN] if recipe else ["", "imported", ""]
    return [duration(record.seconds), *made, record.command]
