"""Baselines that a run should have raced, and for which it found no variant."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_halide_tune.common.text import one_line
from pytest_halide_tune.common.units import counted
from pytest_halide_tune.compile.programs import is_prebuilt
from pytest_halide_tune.frontend import detection
from pytest_halide_tune.frontend.git.revisions import Revisions
from pytest_halide_tune.gate.baselines import Baselines, Identity
from pytest_halide_tune.gate.obsolete import Orphan, owner_of
from pytest_halide_tune.plugin.options.rootdir import rootdir
from pytest_halide_tune.store.store import Store


def is_covered(config: pytest.Config, path: str) -> bool:
    """Whether the run was asked for all that is at this path."""
    if config.getoption("keyword") or config.getoption("lf", False):
        return False
    here, file = config.invocation_params.dir, Path(os.path.normpath(rootdir(config) / path))
    named = (os.path.normpath(here / argument) for argument in config.args if "::" not in argument)
    ignored = (os.path.normpath(here / argument) for argument in config.getoption("ignore") or ())
    return any(map(file.is_relative_to, named)) and not any(map(file.is_relative_to, ignored))


def in_the_store(config: pytest.Config, orphans: Iterable[Orphan]) -> list[Identity]:
    """An executable that is not there may only be unbuilt."""
    return [
        orphan.identity
        for orphan in orphans
        if not orphan.has_heir and not is_prebuilt(orphan.identity.variant.path)
        if orphan.is_obsolete or detection.is_named_as_one(Path(owner_of(orphan.identity)))
        if is_covered(config, owner_of(orphan.identity))
    ]


def since(config: pytest.Config, revisions: Revisions, revision: str, collected: set[Path]) -> list[str]:
    """A revision has no baselines, but git shows a file that was renamed out of the run."""
    root, found = rootdir(config), []
    for then, now in revisions.changes_since(revisions.resolve(revision)).items():
        if now in (None, then) or not is_covered(config, then) or (file := root / str(now)) in collected:
            continue
        was_a_test = any(Path(then).match(pattern) for pattern in config.getini("python_files"))
        is_a_test = any(file.match(pattern) for pattern in config.getini("python_files"))
        if (
            detection.is_named_as_one(Path(then))
            and not detection.is_named_as_one(file)
            and detection.registers_a_generator(file)
        ) or (was_a_test and not is_a_test and b"mark.halide" in file.read_bytes()):
            found.append(one_line(f"{then} is now {now}, which pytest does not collect. Add that to the command."))
    return found


def describe(config: pytest.Config, store: Store, lost: Sequence[Identity]) -> list[str]:
    names = list(dict.fromkeys(map(str, lost)))
    return [
        f"The run fails, since {counted(len(names), 'variant')} had a baseline and could not be found: "
        f"{', '.join(names)}. If that is meant, run {_prune_command(config, store)}."
    ] * bool(names)


def describe_obsolete(
    config: pytest.Config, store: Store, obsolete: Mapping[str, str], needed: Sequence[Identity]
) -> list[str]:
    """`obsolete` has their descriptions by path. Nothing is said if pruning would remove one that is `needed`."""
    if not obsolete or any(str(Baselines(store).path(identity)) in obsolete for identity in needed):
        return []
    heading = f"{counted(len(obsolete), 'obsolete baseline')}, which {_prune_command(config, store)} removes:"
    return [heading, *(f"  {text}" for text in obsolete.values())]


def _prune_command(config: pytest.Config, store: Store) -> str:
    # A store that is not in the rootdir does not say where that is.
    return store.command("prune", *[f"--rootdir={rootdir(config)}"] * (store.folder.parent != rootdir(config)))


def retire(store: Store, identities: Iterable[Identity]) -> None:
    for identity in identities:
        Baselines(store).change(identity, lambda baseline: baseline and replace(baseline, retired=True))
