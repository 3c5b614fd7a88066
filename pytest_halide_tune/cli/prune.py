"""`halide-tune prune`."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.cli.output import say
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.units import counted
from pytest_halide_tune.gate.baselines import Baseline, Baselines
from pytest_halide_tune.gate.obsolete import CollectedVariants, describe_obsolete, owner_of
from pytest_halide_tune.store.store import DEFAULT_FOLDER, Store


def prune(store: Store, rootdir: Path | None, *, dry_run: bool) -> None:
    baselines = {str(path): Baselines(store).read(path) for path in Baselines(store).paths()}
    root = rootdir.resolve() if rootdir else find_root(store, list(baselines.values()))
    if not root.is_dir():
        raise TuneError(f"There is no folder {root}.")
    gone = {
        path: text
        for path, baseline in baselines.items()
        if (text := describe_obsolete(baseline, root, CollectedVariants()))
    }
    owners = sorted({owner_of(baseline.identity) for path, baseline in baselines.items() if path not in gone})
    obsolete = gone | (_ask_pytest(store, root, owners) if owners else {})
    for path, description in obsolete.items():
        say(description)
        if not dry_run:
            Baselines(store).remove(baselines[path].identity)
    say(f"{'Would remove' if dry_run else 'Removed'} {counted(len(obsolete), 'obsolete baseline')}.")


def find_root(store: Store, baselines: list[Baseline]) -> Path:
    """From the wrong folder every baseline would look obsolete, so a guess needs some evidence."""
    guesses = [store.folder.parent, Path.cwd(), *Path.cwd().parents]
    for guess in guesses:
        if any((guess / baseline.identity.variant.path).exists() for baseline in baselines):
            return guess
    if baselines and store.folder.name != DEFAULT_FOLDER:
        raise TuneError("None of the baselines' generators is here. If that is right, name pytest's --rootdir.")
    return store.folder.parent


def _ask_pytest(store: Store, root: Path, files: list[str]) -> dict[str, str]:
    """Only collection knows which parameters and tests still exist."""
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "obsolete.json")
        options = ["--halide-tune", f"--halide-store={store.folder}", f"--halide-list-obsolete={listing}"]
        command = [sys.executable, "-m", "pytest", "--collect-only", "-q", f"--rootdir={root}", *options, "--", *files]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True, errors="replace")
        if done.returncode not in (0, 5) or not listing.exists():  # 5 is for no items, and then all are obsolete.
            raise TuneError(f"Nothing was removed, since pytest could not collect:\n{done.stdout}{done.stderr}".strip())
        return dict(json.loads(listing.read_text()))


def forget_history(store: Store, *, dry_run: bool) -> None:
    def shortened(baseline: Baseline | None) -> Baseline | None:
        if baseline is None:
            return None
        records = {
            role: replace(record, history=(replace(record.history[-1], ratio=None),))
            for role, record in baseline.records.items()
        }
        return replace(baseline, records=records)

    baselines = [Baselines(store).read(path) for path in Baselines(store).paths()]
    with_history = [baseline for baseline in baselines if shortened(baseline) != baseline]
    for baseline in [] if dry_run else with_history:
        Baselines(store).change(baseline.identity, shortened)
    say(f"{'Would forget' if dry_run else 'Forgot'} the history of {counted(len(with_history), 'baseline')}.")
