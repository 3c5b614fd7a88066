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

from pytest_halide_tune.gate.baselines import Baseline, Identity
from pytest_halide_tune.gate.moves import Move
from pytest_halide_tune.gate.recording import Recorder
from pytest_halide_tune.plugin.session import tuner
from pytest_halide_tune.tune import tune
from pytest_halide_tune.tune.outcome import Outcome
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.context import RunContext

_KEPT = Path("outcome.pickle")
_figures: dict[str, float] = {}


def keep(*arguments: Any) -> Outcome:
    _KEPT.write_bytes(pickle.dumps(outcome := tune.tune(*arguments)))
    return outcome


def replay(context: RunContext, task: Task, *_: Any) -> Outcome:
    outcome = replace(pickle.loads(_KEPT.read_bytes()), variant=task.variant, params=task.params)
    blank = Baseline(Identity(task.variant, context.device_kind, task.test), {}, task.ad_hoc, task.configuration)
    recorder = Recorder(
        context, task.gate, blank, None, Move(), outcome, outcome.halide, lambda _, record: record, bool
    )
    return replace(outcome, recorded=recorder.record(has_failed=False))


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
