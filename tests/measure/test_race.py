"""The race's own logic, in this process, on calls whose times are scripted."""

from types import SimpleNamespace

import pytest

from pytest_halide_tune.devices.device import Backend, Hardware, TimerOptions
from pytest_halide_tune.measure import race, rounds
from pytest_halide_tune.runtime.call import Sample


def run(monkeypatch, groups):
    order = []

    class ScriptedLoader:
        def __init__(self, *_): ...

        def share_heap(self): ...

        def time_by(self, *_): ...

        def call(self, seconds, *_, **__):
            def time(calls=1):
                order.append(seconds)
                return Sample(seconds, seconds)

            return SimpleNamespace(time=time, pipeline=SimpleNamespace(query_seconds=1.0))

    monkeypatch.setattr(race, "Loader", ScriptedLoader)
    monkeypatch.setattr(rounds, "gc", SimpleNamespace(disable=lambda: None))
    return race.RaceJob(
        None, Backend.CPU, None, groups, False, 1, TimerOptions(), Hardware("", 1), 0
    ).run().timings, order


def test_each_round_holds_each_candidate_once_in_shuffled_order(monkeypatch):
    timings, order = run(monkeypatch, [race.Group({"a": 0.01, "b": 0.02}, 0.59)])
    assert len(timings["a"].samples) == len(timings["b"].samples) == 20
    assert set(zip(order[-40::2], order[-39::2], strict=True)) == {(0.01, 0.02), (0.02, 0.01)}
    assert timings["a"].first_call == pytest.approx(1.01)


def test_short_calls_are_batched_and_a_slow_rival_does_not_starve_them(monkeypatch):
    timings, _ = run(monkeypatch, [race.Group({"short": 2**-20}, 0.1), race.Group({"slow": 0.5}, 0.1)])
    assert timings["short"].calls_per_sample == 210
    assert len(timings["short"].samples) == 500
    assert (timings["slow"].calls_per_sample, len(timings["slow"].samples)) == (1, race.MIN_ROUNDS)


def test_a_very_long_call_is_made_only_twice(monkeypatch):
    timings, order = run(monkeypatch, [race.Group({"long": 5.0}, 0.1)])
    assert (timings["long"].samples, order) == ((5.0,), [5.0, 5.0])
