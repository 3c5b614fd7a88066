import multiprocessing
import os
import signal
import sqlite3

import pytest

from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.search.database.database import Database
from pytest_halide_tune.search.database.record import Measurement, SearchRecord, Trial


def measured(number, seconds=1.0, padding=0):
    return Measurement(Recipe("manual", edited=(f"{number} {'x' * padding}",)), "manual", seconds)


def write(path, task, count):
    for number in range(count):
        Database(path).save(task, "blur", SearchRecord(seconds=number), [measured(number)])


def write_and_die(path):
    def two_and_die():
        yield from (measured(8), measured(9))
        os.kill(os.getpid(), signal.SIGKILL)

    write(path, "task", 3)
    Database(path).save("task", "blur", SearchRecord(seconds=99), two_and_die())


def run(*calls):
    processes = [multiprocessing.get_context("fork").Process(target=target, args=args) for target, *args in calls]
    for process in processes:
        process.start()
    return [process.join() or process.exitcode for process in processes]


def test_failures_are_kept_too_and_a_later_time_takes_an_earlier_ones_place(tmp_path):
    database, crash = Database(tmp_path / "db"), Failure(FailureKind.CRASH, "it's \0 gone")
    failed = Measurement(Recipe("Li2018"), "Li2018", failure=crash, trials=(Trial("", "inline", ("f",), None),))
    database.save("task", "blur", SearchRecord(), [measured(0), failed])
    database.save("task", "blur", SearchRecord(seconds=2), [measured(0, 0.5)])
    assert (database.measurements("task"), database.record("task").seconds) == ([measured(0, 0.5), failed], 2)
    assert (database.measurements("task", 1), database.measurements("other")) == ([failed], [])


def test_several_processes_write_at_once(tmp_path):
    assert run(*((write, tmp_path / "db", task, 20) for task in "abcd")) == [0] * 4
    assert [len(Database(tmp_path / "db").measurements(task)) for task in "abcd"] == [20] * 4


def test_a_kill_loses_only_what_was_being_written(tmp_path):
    assert run((write_and_die, tmp_path / "db")) == [-signal.SIGKILL]
    database = Database(tmp_path / "db")
    assert (database.measurements("task"), database.record("task").seconds) == ([*map(measured, range(3))], 2)


def test_past_its_size_the_oldest_searches_go(tmp_path):
    database = Database(tmp_path / "db", most_bytes=300_000)
    for task in "abcd":
        database.save(task, "blur", SearchRecord(), [measured(0, padding=100_000)])
    assert [len(database.measurements(task)) for task in "abcd"] == [0, 0, 1, 1]
    assert database.path.stat().st_size <= 300_000


def test_a_damaged_or_newer_one_is_named_and_left_alone(tmp_path):
    (database := Database(tmp_path / "db")).record("task")
    sqlite3.connect(database.path).execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(TuneError, match="is from a newer"):
        database.record("task")
    database.path.write_text("not a database " * 100)
    with pytest.raises(TuneError, match="is damaged"):
        database.save("task", "blur", SearchRecord())
    assert database.path.read_text().startswith("not a database")


VERSION_1 = """
    CREATE TABLE tasks (task TEXT PRIMARY KEY, generator TEXT, used REAL, record TEXT, transfer TEXT);
    CREATE TABLE measurements (task TEXT, recipe TEXT, measurement TEXT, PRIMARY KEY (task, recipe));
    PRAGMA user_version = 1;
    INSERT INTO tasks VALUES ('task', 'blur on cpu', 0, '{"plan": "p", "seconds": 9.5, "stats": {"tried": 2},
        "chosen": {"schedule": "Li2018"}, "progress": [[1.5, 0.25]]}', NULL);
    INSERT INTO measurements VALUES ('task', 'a', '{"recipe": {"schedule": "manual", "edited": ["parallel out.0 y"]},
        "family": "manual", "seconds": 0.25, "failure": null, "build_seconds": 1.0, "shares": {"out": 1.0},
        "trials": [{"family": "manual", "kind": "in parallel", "funcs": ["out"], "gain": 0.5}]}');
    INSERT INTO measurements VALUES ('task', 'b', '{"recipe": {"schedule": "Adams2019"}, "family": "Adams2019",
        "seconds": null, "failure": {"kind": "out of time", "message": "stopped", "stage": ""}}');
"""


def test_version_1_opens_whole(tmp_path):
    sqlite3.connect(tmp_path / "db").executescript(VERSION_1).connection.close()
    record, (timed, failed) = Database(tmp_path / "db").record("task"), Database(tmp_path / "db").measurements("task")
    assert (record.seconds, record.stats.tried, record.chosen) == (9.5, 2, Recipe("Li2018"))
    assert (timed.seconds, timed.shares, timed.trials[0].gain) == (0.25, {"out": 1.0}, 0.5)
    assert (timed.recipe.edited, failed.failure.kind) == (("parallel out.0 y",), FailureKind.TIMEOUT)
