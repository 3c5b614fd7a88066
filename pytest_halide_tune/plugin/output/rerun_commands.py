"""Spells commands that run one item again, from where the user stands."""

import os

import pytest

from pytest_halide_tune.plugin.options import declarations
from pytest_halide_tune.plugin.options.rootdir import rootdir
from pytest_halide_tune.report.messages import Commands

_SEARCH = {"autoschedulers", "candidates", "edits", "knobs", "weights", "training", "autoscheduler-params"}
_WHOLE_RUN = {"tune", "retrain", "update", "strict", "import-samples", "export", "report", "markdown", "track", "usage"}


def for_item(item: pytest.Item) -> Commands:
    config, here = item.config, item.config.invocation_params.dir
    start = ["pytest", "--halide-tune", f"{os.path.relpath(item.path, here)}::{item.nodeid.partition('::')[2]}"]
    if config.getoption("inifilename"):
        start += ["-c", config.getoption("inifilename")]
    # With no ini file the rootdir follows from the arguments, and other arguments would mean another store.
    if config.getoption("rootdir") or (config.inipath is None and not item.path.is_relative_to(here)):
        start.append(f"--rootdir={rootdir(config)}")
    start += [
        f"--override-ini={override}"
        for override in config.getoption("override_ini") or ()
        if override.startswith(("halide", "python"))
    ]

    spelled = []
    for name, metavar, _ in declarations.OPTIONS:
        given = None if name in _WHOLE_RUN else config.getoption(declarations.key(name))
        for value in (given or ()) if name in declarations.REPEATABLE else [given]:
            if value not in (None, False):
                spelled.append((name, f"--halide-{name}={value}" if metavar else f"--halide-{name}"))
    return Commands(
        same=(*start, *(text for _, text in spelled)),
        bare=(*start, *(text for name, text in spelled if name not in _SEARCH)),
    )
