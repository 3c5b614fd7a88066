"""The pytest plugin of scale.py: takes pytest's own CPU time in each phase, and replays a race."""

import json
import os
import pickle
import time
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_halide_tune import tuning
from pytest_halide_tune.baseline import recording
from pytest_halide_tune.outcome import Outcome
from pytest_halide_tune.plugin import tuner
from pytest_halide_tune.rig import Rig
from pytest_halide_tune.store.baselines import Identity
from pytest_halide_tune.task import Task

_KEPT = Path("outcome.pickle")
_figures: dict[str, float] = {}


def keep(*arguments: Any) -> Outcome:
    _KEPT.write_bytes(pickle.dumps(outcome := tuning.tune(*arguments)))
    return outcome


def replay(rig: Rig, task: Task, *_: Any) -> Outcome:
    outcome = replace(pickle.loads(_KEPT.read_bytes()), variant=task.variant, params=task.params)
    identity = Identity(task.variant, rig.device_kind, task.test)
    return replace(outcome, recorded=recording.record(rig, task, identity, None, outcome))


def pytest_configure() -> None:
    if what := os.environ.get("OUTCOME"):
        vars(tuner)["tune"] = {"keep": keep, "replay": replay}[what]


def _timed(phase: str) -> Generator[None, object, object]:
    start = time.process_time()
    result = yield
    _figures[phase] = time.process_time() - start
    return result


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection() -> Generator[None, object, object]:
    return (yield from _timed("collection"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtestloop() -> Generator[None, object, object]:
    return (yield from _timed("tests"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish() -> Generator[None, object, object]:
    return (yield from _timed("reports"))


def pytest_unconfigure() -> None:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) * 1024 / 1e6
    Path("figures.json").write_text(json.dumps(_figures | {"MB": peak}))
