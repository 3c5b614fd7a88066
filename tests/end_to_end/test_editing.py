"""The local search. The autoscheduler's own schedule is made hopeless, so that an edit wins on any machine."""

import contextlib
import json
import sqlite3

import pytest

from pytest_halide_tune.search.database.database import Database
from pytest_halide_tune.store.store import Store

# Li2018 computes each Func whole, and `wide` is needed at only 384 of its four million points.
SPARSE = """
    import halide as hl

    @hl.generator(name="sparse")
    class Sparse:
        image = hl.InputBuffer(hl.Float(32), 1)
        out = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            {x} = hl.Var("{x}")
            wide = hl.Func("{wide}")
            wide[{x}] = hl.sqrt(hl.sqrt(hl.f32({x}) + self.image[0]))
            self.out[{x}] = wide[{x} * 32768] + wide[{x} * 32768 + 7] + wide[{x} * 32768 + 9]
            self.image.set_estimates([(0, 1)])
            self.out.set_estimates([(0, 128)])
"""
LI = "--halide-autoschedulers=Li2018"


def searched(project):
    """The edits that count, and every recipe that was measured."""
    with contextlib.closing(sqlite3.connect(project.store / "cache" / "searches.sqlite")) as database:
        ((tried,),) = database.execute("SELECT json_extract(record, '$.stats.tried') FROM tasks")
        return tried, {recipe for (recipe,) in database.execute("SELECT recipe FROM measurements")}


def test_an_edit_wins_is_kept_and_is_gated(project):
    project.write("sparse_generator.py", SPARSE.format(x="x", wide="wide"))
    options = [LI, "--halide-budget=600", "--halide-threshold=1000", "--halide-from-scratch"]
    tuned = project.tune(*options, "--halide-edits=4").expect(0).row("tuned")
    assert tuned["edited"] and tuned["schedule"] == "Li2018"
    tried, first = searched(project)
    assert tried == 4 and len(first) > 4

    builds = project.builds()
    assert project.tune(*options, "--halide-edits=4").expect(0).row("tuned")["object"] == tuned["object"]
    assert project.builds() == builds

    assert project.tune(*options, "--halide-edits=6").expect(0).row("tuned")["edited"]
    tried, both = searched(project)
    assert tried == 6 and first < both and len(both) >= len(first) + 2

    # Only the baseline is left, no edit may be tried, and every name has changed.
    (project.store / "cache" / "searches.sqlite").unlink()
    project.write("sparse_generator.py", SPARSE.format(x="column", wide="broad"))
    run = project.tune(*options).expect(0)
    assert run.row("tuned")["edited"] and run.verdicts["tuned"] == "unchanged"


# The manual schedule wastes its time in the same way, unless `whole` is off.
BY_HAND = """
    import time
    import halide as hl

    @hl.generator(name="sparse")
    class Sparse:
        whole = hl.GeneratorParam(True)
        lanes = hl.GeneratorParam(4)
        gain = hl.GeneratorParam(1.0)
        image = hl.InputBuffer(hl.Float(32), 1)
        out = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            x, wide = hl.Var("x"), hl.Func("wide")
            wide[x] = hl.sqrt(hl.sqrt(hl.f32(x) + self.image[0])) * self.gain
            self.out[x] = wide[x * 32768] + wide[x * 32768 + 7] + wide[x * 32768 + 9]
            self.image.set_estimates([(0, 1)])
            self.out.set_estimates([(0, 128)])
            if self.using_autoscheduler():
                {under_an_autoscheduler}
                return
            self.out.vectorize(x, self.lanes, hl.TailStrategy.GuardWithIf)
            if self.whole:
                wide.compute_root()
"""


def by_hand(project, under_an_autoscheduler="pass"):
    return project.write("sparse_generator.py", BY_HAND.format(under_an_autoscheduler=under_an_autoscheduler))


def test_manual_is_edited_though_every_autoscheduler_fails_and_the_user_learns_what_to_change(project):
    by_hand(project, "raise ValueError('not today')")
    options = [LI, "--halide-edits=10", "--halide-budget=600", "--halide-report=report.html", "--halide-export=shipped"]
    run = project.tune(*options).expect(0, "tuned: manual edited", "Every autoscheduler failed", "with these changes")
    tuned = run.row("tuned")
    (change,) = (change for change in tuned["changes"] if change["text"].startswith("wide: compute"))
    assert tuned["schedule"] == "manual" and tuned["edited"] and change["gain"] > 2
    start = change["text"][:13]
    assert start in run.text and start in (project.folder / "report.html").read_text()
    assert [start in path.read_text() for path in project.folder.glob("shipped/schedules/*")] == [True, True]

    builds = project.builds()
    again = project.tune(*options[:3], "--halide-threshold=1000").expect(0)
    assert project.builds() == builds and again.verdicts["tuned"] == "unchanged"
    assert again.row("tuned")["changes"] == tuned["changes"]

    # The stored recipe is whole, so neither a lost cache nor another manual schedule takes its gain away.
    (project.store / "cache" / "searches.sqlite").unlink()
    path = project.folder / "sparse_generator.py"
    path.write_text(path.read_text().replace("GeneratorParam(4)", "GeneratorParam(8)"))
    later = project.tune(LI, "--halide-edits=1", "--halide-budget=0", "--halide-threshold=1000").expect(0)
    assert later.verdicts["tuned"] == "unchanged" and later.row("tuned")["edited"]


FOUR_WASTES = """
    import halide as hl

    @hl.generator(name="sparse")
    class Sparse:
        image = hl.InputBuffer(hl.Float(32), 1)
        out = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            x, total = hl.Var("x"), 0.0
            for number in range(4):
                wide = hl.Func(f"wide{number}")
                wide[x] = hl.sqrt(hl.f32(x) + self.image[0] + number)
                total += wide[x * 8192] + wide[x * 8192 + 7] + wide[x * 8192 + 9]
                wide.compute_root()
            self.out[x] = total
            self.image.set_estimates([(0, 1)])
            self.out.set_estimates([(0, 128)])
"""


def test_a_winner_from_the_rules_passes_again(project):
    # Two edits can't undo all four wastes.
    project.write("sparse_generator.py", FOUR_WASTES)
    options = [LI, "--halide-edits=3", "--halide-budget=600", "--halide-threshold=1000"]
    assert project.tune(*options).expect(0).row("tuned")["by_rules"]
    assert project.tune(*options).expect(0).verdicts["tuned"] == "unchanged"


def test_when_nothing_beats_manual_tuned_is_manuals_own(project):
    by_hand(project)
    options = [LI, "--halide-args=whole=false", "--halide-edits=1", "--halide-budget=0"]
    run = project.tune(*options, "--halide-min-speedup=1", "--halide-export=shipped").expect(
        0, "nothing faster than your schedule"
    )
    assert run.row("tuned")["object"] == run.row("manual")["object"] and run.row("tuned")["schedule"] == "manual"
    assert run.row("tuned")["speedup"]["value"] == 1
    project.tune(*options, "--halide-min-speedup=1.1").expect(1, "is below the minimum")
    options.append("--halide-from-scratch")
    assert project.tune(*options).expect(0, "which always competes").row("tuned")["schedule"] == "manual"
    scratch = project.tune(*options, "--halide-update").expect(0, "Tuned is slower than manual")
    assert scratch.row("tuned")["schedule"] == "Li2018"


def test_knobs_are_searched_named_gated_and_exported(project):
    by_hand(project)
    knobs = "--halide-knobs=whole=true,false;lanes=4,8"
    run = project.tune(knobs, "--halide-export=shipped").expect(
        0, "tuned: manual with whole=false", "the knobs: whole=false"
    )
    (change,) = run.row("tuned")["changes"]
    assert f"{change['gain']:.2f}x {change['text']}" in run.text and change["gain"] == pytest.approx(
        run.row("tuned")["speedup"]["value"], abs=1e-3
    )
    assert run.row("tuned")["knobs"]["whole"] is False and run.row("tuned")["params"] == {}
    (shipped,) = json.loads((project.folder / "shipped/manifest.json").read_text())["generators"]["sparse"]["variants"]
    assert shipped["recipe"]["knobs"] == run.row("tuned")["knobs"] and len(shipped["schedule_files"]) == 2

    project.write("pytest.ini", "[pytest]\nhalide_knobs =\n  sparse.whole = true, false\n  lanes = 4, 8")
    builds = project.builds()
    assert project.tune("--halide-threshold=1000").expect(0).verdicts["tuned"] == "unchanged"
    assert project.builds() == builds
    project.tune("--halide-knobs=gain=1,2").expect(1, "this changes the outputs: gain=2.0, not 1.0")
    project.tune("--halide-knobs=tile=1,2").expect(4, "no generator has tile")


def test_an_answer_that_does_not_fit_a_required_size_has_its_tails_repaired(project):
    project.blur()
    project.write("pytest.ini", "[pytest]\nhalide_sizes =\n  blur = {'image': (2, 4), 'out': (2, 3)}")
    tuned = project.tune("--halide-autoschedulers=Adams2019").expect(0).row("tuned")
    assert tuned["schedule"] == "Adams2019" and tuned["edited"]


def test_rules_answer_before_any_autoscheduler_and_leave_a_record_to_transfer(project):
    by_hand(project)
    options = ["--halide-autoschedulers=Adams2019", "--halide-from-scratch", "--halide-edits=1", "--halide-budget=0"]
    run = project.tune(*options, "--halide-jobs=1", "--halide-args=gain=1 gain=2").expect(0, "2 passed", "tuned: rules")
    tuned = [row for row in run.rows if row["role"] == "tuned"]
    assert [(recipe["by_rules"], recipe["schedule"]) for recipe in tuned] == [(True, "Adams2019")] * 2
    assert len(Database(Store(project.store).search_database).transfers("sparse on cpu", 9)) == 2


def test_a_winner_that_loses_to_manual_in_the_gates_race_gives_way_to_it(project):
    by_hand(project)
    unlucky = "from pytest_halide_tune.search.engine import final_selection; final_selection._MANUAL_ADVANTAGE = -99"
    project.write("conftest.py", unlucky + "; final_selection._PLAYOFF_REACH = 99")
    options = [LI, "--halide-args=whole=false", "--halide-edits=1", "--halide-budget=0"]
    for verdict in ("new", "unchanged"):
        run = project.tune(*options).expect(0, "nothing faster than your schedule")
        assert (run.row("tuned")["object"], run.verdicts["tuned"]) == (run.row("manual")["object"], verdict)
        assert run.row("contender")["schedule"].startswith("Li2018")
        # So that a later run does not depend on the race going the same way.
        (cached,) = project.store.glob("cache/*/cachedsearch/*/*.entry")
        assert json.loads(cached.read_bytes().partition(b"\n")[2])["best"][0]["schedule"] == "manual"
