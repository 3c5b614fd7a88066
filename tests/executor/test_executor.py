"""Real children: what pauses them, keeps them and ends them."""

import os
import signal
import tempfile
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.executor.local import clock
from pytest_halide_tune.executor.local.child import WithHalide
from pytest_halide_tune.executor.local.executor import Executor, Pool
from pytest_halide_tune.executor.local.locks import CPU, LockRequest
from pytest_halide_tune.executor.local.process import Limits

LIMITS, RACE = Limits(120, 2**32), LockRequest(exclusive=(CPU,))


@dataclass
class Compile(WithHalide):
    """Writes its id, and runs until that file is gone."""

    PRELOAD = ""
    file: Path

    def run(self):
        self.file.with_suffix(".new").write_text(str(os.getpid()))
        self.file.with_suffix(".new").rename(self.file)
        while self.file.exists():
            time.sleep(0.01)
        return "done"


@dataclass
class Race:
    IS_TIMED = True
    fails: bool = False

    def run(self):
        if self.fails:
            raise JobError(FailureKind.RUN, "a fault")
        return os.getpid()


class Screening(Race):
    keeps_its_worker = True


@pytest.fixture
def executors(tmp_path, monkeypatch):
    """Two, as of two runs on a machine with one core."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    with closing(Executor(tmp_path, 1, Progress())) as first, closing(Executor(tmp_path, 1, Progress())) as second:
        yield first, second


def started(file):
    deadline = time.monotonic() + 120
    while not file.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return psutil.Process(int(file.read_text()))


@pytest.mark.parametrize("racer", [0, 1], ids=["its own run", "another run"])
def test_a_build_stands_still_during_a_race_and_then_goes_on(executors, tmp_path, racer):
    with Pool(1) as pool:
        build = pool.start(lambda: executors[0].run(Compile(tmp_path / "a"), LIMITS))
        process = started(tmp_path / "a")
        with executors[racer].claiming(RACE):
            (tmp_path / "a").unlink()
            time.sleep(0.2)
            assert process.status() == psutil.STATUS_STOPPED
        assert build.result() == "done"


def test_two_runs_share_the_cores(executors, tmp_path):
    with Pool(2) as pool:
        pool.start(lambda: executors[0].run(Compile(tmp_path / "a"), LIMITS))
        started(tmp_path / "a")
        pool.start(lambda: executors[1].run(Compile(tmp_path / "b"), LIMITS))
        time.sleep(1)
        assert not (tmp_path / "b").exists()
        (tmp_path / "a").unlink()
        waiting = started(tmp_path / "b")
    assert not waiting.is_running()


def test_a_failure_in_one_pool_ends_no_job_of_another(executors, tmp_path):
    executor = executors[0]
    with Pool(1) as pool:
        build = pool.start(lambda: executor.run(Compile(tmp_path / "a"), LIMITS))
        started(tmp_path / "a")
        with pytest.raises(ZeroDivisionError):
            executor.map(lambda number: time.sleep(number) or 1 / number, [0, 0.5], workers=2)
        (tmp_path / "a").unlink()
        assert build.result() == "done"


def test_a_worker_is_kept_until_it_fails_or_dies_or_the_gate_wants_its_device(executors):
    def run(job, **options):
        return executors[0].run(job, LIMITS, **options)

    first, on_another_card = run(Screening()), run(Screening(), environment={"HL_GPU_DEVICE": "1"})
    assert run(Screening()) == first != on_another_card
    assert run(Screening(fails=True)).message == "a fault" and not psutil.pid_exists(first)
    os.kill(second := run(Screening()), signal.SIGKILL)
    psutil.wait_procs([psutil.Process(second)] if psutil.pid_exists(second) else [])
    third = run(Screening())
    assert len({first, second, third, run(Race())}) == 4
    assert (psutil.pid_exists(third), psutil.pid_exists(on_another_card)) == (False, True)


def test_each_second_goes_to_the_tasks_that_run_and_none_to_waiting(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(clock, "time", type("Time", (), {"monotonic": lambda: now[0]}))
    budget, steps, theirs = clock.Clock(), threading.Barrier(2), []

    def other_task():
        with budget.task(), budget.job(), budget.job(), budget.job():
            steps.wait(), steps.wait()
            theirs.append(budget())

    now[0] += 1
    with budget.job(is_waiting=True):
        now[0] += 100
    with budget.job():
        (thread := threading.Thread(target=other_task)).start()
        steps.wait()
        now[0] += 8
        steps.wait(), thread.join()
    assert (budget(), theirs) == (3, [6])
