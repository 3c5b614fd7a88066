"""When the final race goes on, on processes whose times are scripted."""

import itertools
from types import SimpleNamespace

import pytest

from pytest_halide_tune.gate.decision import GATED, Role, Row
from pytest_halide_tune.gate.final_race import Entrant, Question, Race, Results, is_precise
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.verdict import Test, Verdict
from pytest_halide_tune.measure.log_ratios import LogRatio
from pytest_halide_tune.measure.race import ProcessSamples, Timing


def race(scatter, known=(), speedup=1.2):
    shifts = itertools.cycle([1, 1 + scatter, 1 - scatter])

    def heat(groups, *_):
        seconds = {"manual": 0.1 * speedup * next(shifts), "tuned": 0.1}
        return ProcessSamples(
            {label: Timing((seconds[label],) * group.rounds, 1, 0) for group in groups for label in group.entrants},
            None,
        )

    runner = SimpleNamespace(pool=SimpleNamespace(pick=lambda: None))
    context = SimpleNamespace(
        runner=runner, measurer=SimpleNamespace(race=heat), executor=SimpleNamespace(clock=lambda: 0), say=print
    )
    groups = [[Entrant(Row(role, SimpleNamespace(code=role), None), 0.2)] for role in GATED]
    return Race(context, None, groups, [], GateSettings(), known).run()


def test_a_tight_speedup_gets_fifteen_samples_and_no_more():
    assert [len(heat.timings["manual"].samples) for heat in race(0.001).processes] == [5, 5, 5]


def test_a_loose_speedup_is_measured_until_it_is_within_five_percent():
    readings = race(0.06).readings("manual", "tuned")
    assert is_precise(readings) and not is_precise(readings[:-1])


def test_a_large_speedup_needs_less_precision_and_a_known_one_no_more_processes():
    assert len(race(0.06).processes) > len(race(0.06, speedup=3).processes)
    assert len(race(0.5, [LogRatio(0.2, 0.01)] * 3).processes) == 3


@pytest.mark.parametrize(("known", "processes"), [((), 24), ([LogRatio(0.7, 0.01)] * 24, 3)])
def test_a_hopeless_speedup_is_given_up_and_not_tried_again(known, processes):
    assert len(race(0.5, known).processes) == processes


@pytest.mark.parametrize(
    ("ratio", "pace", "gate", "verdict", "seconds"),
    [
        (1.05, 3, GateSettings(), Verdict.REGRESSED, range(34, 91)),
        (1.05, 3, GateSettings(suspect_seconds=30), Verdict.INCONCLUSIVE, [33]),
        (1.02, 3, GateSettings(), Verdict.INCONCLUSIVE, [33]),
        (1.035, 3, GateSettings(), Verdict.INCONCLUSIVE, [93]),
        (1.04, 1, GateSettings(), Verdict.REGRESSED, range(32, 91)),
    ],
)
def test_only_a_likely_slowdown_gets_more_time(ratio, pace, gate, verdict, seconds):
    shifts, heats = itertools.cycle([1, 1.03, 1 / 1.03]), []

    def heat(*_):
        times = {"manual": ratio * next(shifts), "earlier-manual": 1}
        heats.append(ProcessSamples({label: Timing((seconds,) * 5, 1, 0) for label, seconds in times.items()}, None))
        return heats[-1]

    runner = SimpleNamespace(pool=SimpleNamespace(pick=lambda: None))
    context = SimpleNamespace(
        runner=runner,
        measurer=SimpleNamespace(race=heat),
        executor=SimpleNamespace(clock=lambda: pace * len(heats)),
        say=print,
    )
    group = [Entrant(Row(role, SimpleNamespace(code=role), None), 0.2) for role in (Role.MANUAL, Role.EARLIER_MANUAL)]
    question = Question("manual", "earlier-manual", Test(1.03))
    assert Race(context, None, [group], [question], gate).run().verdicts == {question: verdict}
    assert pace * len(heats) in seconds


def test_a_rows_time_is_from_the_processes_that_its_verdict_is_from():
    def process(**seconds):
        return ProcessSamples({label.replace("_", "-"): Timing((time,), 1, 0) for label, time in seconds.items()}, None)

    results = Results((process(tuned=1, earlier_tuned=2), process(tuned=9, manual=50), process(tuned=9, manual=50)), {})
    tuned, earlier = (Row(role, None, None) for role in (Role.TUNED, Role.EARLIER_TUNED))
    assert (results.timed(tuned, earlier).seconds, results.timed(tuned).seconds) == (1, 9)
