"""The folder that holds the store, and that the paths in baselines start from."""

from pathlib import Path

import pytest

from pytest_halide_tune.frontend import inductor
from pytest_halide_tune.store.store import DEFAULT_FOLDER, Store

_ROOTDIR: pytest.StashKey[Path] = pytest.StashKey()


def rootdir(config: pytest.Config) -> Path:
    """With no configuration file, pytest's is wherever it is run from. Then it is the nearest that has baselines."""
    if _ROOTDIR not in config.stash:
        # Inductor's cache is temporary, and far from the project, so it has no say in where the store goes.
        here = config.invocation_params.dir
        has_a_cache = is_a_guess(config) and any(inductor.is_a_cache(here / argument) for argument in config.args)
        start = config.stash[_ROOTDIR] = here if has_a_cache else config.rootpath
        for folder in (start, *start.parents) if is_a_guess(config) else ():
            if Store(folder / DEFAULT_FOLDER).baselines_folder.is_dir():
                config.stash[_ROOTDIR] = folder
                break
            if (folder / ".git").exists():
                break
    return config.stash[_ROOTDIR]


def is_a_guess(config: pytest.Config) -> bool:
    return not (config.inipath or config.getoption("rootdir") or config.getoption("halide_store", None))
