"""Users' text stays text."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import duration
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.gate.decision import Remarks
from pytest_halide_tune.gate.statistics import Ratio, interval
from pytest_halide_tune.ir.signature import Argument, ArgumentKind
from pytest_halide_tune.report import github
from pytest_halide_tune.report.messages import Commands, diff_but_for_numbers
from pytest_halide_tune.report.summary import Entry
from pytest_halide_tune.workload.workload import describe_argument, respelled

NAME = "blur[a=<b>|*x*]"


def test_markdown():
    text = github.markdown("CPU", [Entry(NAME, "g.py", 1, None, Remarks(["```\n# heading"]))], [], 1000)
    assert "| blur\\[a=&lt;b&gt;\\|\\*x\\*\\] | failed |" in text
    assert "````text\n```\n# heading\n````" in text


@given(st.text(min_size=1))
def test_an_annotation_is_one_command(text):
    (line,) = github.annotations([Entry(text, text, 1, None, Remarks([text]))], str)
    assert not {"\n", "\r"} & set(line)
    assert line.split("::")[1].count(",") == 2


def test_the_terminal_table_takes_no_markup():
    assert as_text([["variant"], ["[bold]x[/bold] :smile:"]])[-1] == "[bold]x[/bold] :smile:"


def test_a_long_name_stays_whole_and_widens_no_column():
    name = "multiscale_loss[levels=5-weights=0.1,0.2,0.3,0.2,0.2]"
    assert as_text([["variant", "verdict"], ["blur", "new"], [name, "regressed"]])[2:] == [
        "blur     new",
        name,
        "         regressed",
    ]


def test_commands_are_quoted():
    start = ("pytest", "my file.py::blur[a=$(x)]")
    command = Commands(start, start).repeat(Recipe("Li2018", {"parallelism": "2", "x": "y"}))
    assert [shlex.split(command)[at] for at in (1, -1)] == [start[1], "--halide-autoscheduler-params=parallelism=2;x=y"]


def test_durations():
    assert list(map(duration, (12.34, 0.99999, 0.0123, 4.567e-4, 5e-8))) == [
        "12.3 s",
        "1.00 s",
        "12.3 ms",
        "457 us",
        "50.0 ns",
    ]


@pytest.mark.parametrize(("value", "text"), [(0.0031, "0.0031x [0.0028, 0.0034]"), (0.46, "0.46x [0.41, 0.51]")])
def test_a_small_ratio_keeps_two_digits(value, text):
    assert interval(Ratio(value, 0.9 * value, 1.1 * value)) == text


def test_a_diff_passes_over_what_halide_numbers():
    def nest(first, width):
        loops = [f"for r{first + index} in [0, 2]: sum${first + index}(...) = ..." for index in range(100)]
        return [*loops, f"vectorized x.v{first} in [0, {width}]:"]

    assert diff_but_for_numbers(nest(302, 7), nest(304, 7), "a", "b") == []
    changed = [line for line in diff_but_for_numbers(nest(302, 7), nest(304, 3), "a", "b")[2:] if line[0] in "+-"]
    assert changed == ["-vectorized x.v302 in [0, 7]:", "+vectorized x.v304 in [0, 3]:"]


def test_a_float32_has_its_own_digits_and_still_matches_a_stored_workload():
    described = describe_argument(Argument("gamma", ArgumentKind.SCALAR, "float32", value=2.200000047683716))
    assert described == "gamma=2.2" == respelled("gamma=2.200000047683716") != respelled("gamma=2.2000003")
    assert respelled("count=16777217, out float32[3, 4]") == "count=16777217, out float32[3, 4]"
