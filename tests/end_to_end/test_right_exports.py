"""What is exported gives the accepted algorithm's values, on data and at sizes that it was not tuned on."""

import json
import sys
from dataclasses import replace

import pytest

from pytest_halide_tune.gate.baselines import Baselines
from pytest_halide_tune.store.store import Store

LI, MULLAPUDI = "--halide-autoschedulers=Li2018", "--halide-autoschedulers=Mullapudi2016"
NO_EDITS = "--halide-edits=0"
PRELUDE = """
    import sys
    sys.path.insert(0, "shipped")
    import numpy as np, pytest, halide_tuned as tuned
    rng = np.random.default_rng(0)
"""
ADDS = """
    for shape in [(256, 512), (128, 256), (3, 3), (300, 700)]:
        a, outputs = rng.random(shape, np.float32), [np.empty(shape, np.float32) for _ in range(2)]
        for offset, out in zip((0.0, 10.0), outputs):
            tuned.call("tone", a=a, offset=offset, out=out)
        assert np.allclose(outputs[1] - outputs[0], {}), shape
"""
TWO_SIZES = """
    import pytest

    @pytest.mark.halide("tone.py")
    @pytest.mark.parametrize("rows", [256, 128])
    def test_tone(halide_tune, rows):
        halide_tune(estimates={"a": (rows, 2 * rows), "out": (rows, 2 * rows)})
"""
LAST_INDEX = """
    for _ in range(100):
        signal = rng.integers(0, 3, 200_000).astype(np.float32)
        _, index = tuned.call("closest_sample", signal=signal, wanted=0.3)
        assert index == np.flatnonzero(signal == 0)[-1]
"""
UNCHECKED = """
    import halide as hl

    @hl.generator(name="dense")
    class Dense:
        a = hl.InputBuffer(hl.Float(32), 2)
        out = hl.OutputBuffer(hl.Float(32), 2)

        def generate(self):
            assert {has_manual} or self.using_autoscheduler()
            x, y = hl.vars("x y")
            self.out[x, y] = self.a[x, y] * {factor}
            for buffer in (self.a, self.out.output_buffer()):
                buffer.dim(1).set_stride(buffer.dim(0).extent())
            for buffer in (self.a, self.out):
                buffer.set_estimates([(0, 64), (0, 32)])
"""
ANY_LAYOUT = """
    whole = rng.random((80, 80), np.float32)
    for a in (whole[:32, :64].copy(), whole[:32, :64], whole[:64, :32].copy().T):
        assert (tuned.call("dense", a=a) == 2 * a).all()
    small, out = rng.random((5, 7), np.float32), np.empty((5, 7), np.float32)
    with pytest.raises(tuned.HalideError):
        tuned.call("dense", a=small, out=np.empty((32, 64), np.float32))
"""


def use(project, script):
    project.run(sys.executable, project.write("use.py", PRELUDE + script)).expect(0)


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_fix_that_the_workload_hides_replaces_the_old_algorithm(project):
    project.awkward("tone")
    project.tune(LI, NO_EDITS).expect(0)
    replace_in(project.folder / "tone_generator.py", "- self.offset", "+ self.offset")
    project.cli("export", "shipped").expect(0, "has changed since it was accepted")
    use(project, ADDS.format(-10))
    project.tune("--halide-update").expect(0, "not of today's algorithm")
    project.cli("export", "shipped").expect(0)
    use(project, ADDS.format(10))


def test_an_export_holds_the_algorithm_that_was_accepted_last_at_any_size(project):
    project.awkward("tone")
    path = (project.folder / "tone_generator.py").rename(project.folder / "tone.py")
    project.write("test_tone.py", TWO_SIZES)
    project.tune(LI, NO_EDITS).expect(0)
    for rows, old, new in (("128", "-", "+"), ("256", "+", "-")):
        replace_in(path, f"{old} self.offset", f"{new} self.offset")
        project.tune("--halide-update", "-k", rows).expect(0)
        run = project.cli("export", "shipped").expect(0, "was left out, since a later one is another algorithm")
        assert "has changed since" not in run.text
        use(project, ADDS.format(f"{new}10"))


def test_a_change_of_schedule_or_names_is_the_same_algorithm(project):
    project.awkward("tone")
    project.tune(LI, NO_EDITS).expect(0)
    replace_in(project.folder / "tone_generator.py", "reorder(y, x)", "reorder(y, x).unroll(y, 2)")
    replace_in(project.folder / "tone_generator.py", 'hl.Var("x")', 'hl.Var("column")')
    project.tune("--halide-update").expect(0)
    assert b'"tuned"' in next(iter(project.baselines().values()))
    shown = project.cli("show", "--schedules").expect(0).text
    assert "hl.Var(" in shown and "pipeline.get_func" in shown and ";\n" not in shown


def test_the_index_of_a_minimum_is_right_at_ties(project):
    project.awkward("closest_sample")
    run = project.tune(
        "--halide-autoschedulers=Li2018,Mullapudi2016", "--halide-edits=6", "--halide-export=shipped", "-v"
    )
    run.expect(0, "Li2018: unsafe schedule", "update 0 of best")
    use(project, LAST_INDEX)


@pytest.mark.parametrize("has_manual", [True, False])
def test_with_no_asserts_every_call_is_checked(project, has_manual):
    project.write("pytest.ini", "[pytest]\nhalide_features = dense = no_asserts")
    project.write("dense_generator.py", UNCHECKED.format(has_manual=has_manual, factor=2))
    project.tune(*[LI, NO_EDITS] * (not has_manual), "--halide-export=shipped").expect(0)
    use(project, ANY_LAYOUT + '    assert (tuned.call("dense", a=small, out=out) == 2 * small).all()')

    project.write("dense_generator.py", UNCHECKED.format(has_manual=has_manual, factor=3))
    project.cli("export", "shipped").expect(0, "it refuses all but the tuned calls")
    use(project, ANY_LAYOUT)


def test_a_wrong_manual_schedule_gets_the_blame(project):
    project.awkward("mirrored_stencil")
    run = project.tune(MULLAPUDI, NO_EDITS).expect(
        1, "The manual schedule fails", "a plain build", "Mullapudi2016 agrees"
    )
    assert not project.baselines() and "Every autoscheduler failed" not in run.text


def test_manual_ships_if_tuned_would_lose_its_memoization(project):
    project.awkward("tagged_lut")
    project.tune(LI, NO_EDITS, "--halide-export=shipped").expect(0, "tuned does not memoize")
    (variant,) = json.loads((project.folder / "shipped/manifest.json").read_text())["generators"]["tagged_lut"][
        "variants"
    ]
    assert variant["role"] == "manual"


def test_a_baseline_that_names_no_algorithm_is_held_to_its_bytes(project):
    def as_before_version_5():
        for baseline in Baselines(Store(project.store)).read_all([]):
            records = {role: replace(record, algorithm=None) for role, record in baseline.records.items()}
            Baselines(Store(project.store)).change(
                baseline.identity, lambda stored, records=records: replace(stored, records=records)
            )

    project.awkward("tone")
    project.tune(LI, NO_EDITS).expect(0)
    as_before_version_5()
    replace_in(project.folder / "tone_generator.py", "reorder(y, x)", "reorder(y, x).unroll(y, 2)")
    assert "was dropped" not in project.tune("--halide-update").expect(0).text
    assert "left out" not in project.cli("export", "shipped").expect(0).text
    replace_in(project.folder / "tone_generator.py", "- self.offset", "+ self.offset")
    project.tune("--halide-update").expect(0, "was dropped")


KILLED_WHILE_INSTALLING = """
    import os, shutil, signal

    def move(source, destination, move=shutil.move):
        if "KILL" in os.environ and destination.suffix == ".a":
            os.kill(os.getpid(), signal.SIGKILL)
        move(source, destination)

    shutil.move = move
"""


def test_a_killed_export_leaves_no_litter_and_the_next_one_is_whole(project):
    project.blur()
    project.write("conftest.py", KILLED_WHILE_INSTALLING)
    project.tune("--halide-export=out/shipped", KILL="1").expect(-9)
    shipped = project.folder / "out" / "shipped"
    assert list(shipped.parent.iterdir()) == [shipped]

    project.tune("--halide-export=out/shipped").expect(0, "Exported 1 variant")
    present = {str(path.relative_to(shipped)) for path in shipped.rglob("*") if path.is_file()}
    assert present == {"manifest.json", *json.loads((shipped / "manifest.json").read_text())["files"]}
    assert not list(project.store.glob("cache/scratch/*"))


def test_an_export_holds_what_the_generator_gave_under_the_tests_fixtures(project):
    project.blur(prelude="import os", result="value * float(os.environ.get('GAIN', 2))")
    fixture = "import pytest\n@pytest.fixture(autouse=True)\ndef gain(monkeypatch): monkeypatch.setenv('GAIN', '3')"
    project.write("conftest.py", fixture)
    project.tune("--halide-export=shipped").expect(0, "Exported 1 variant")
    call = "print(halide_tuned.call('blur', image=numpy.ones((64, 129), 'f')).max())"
    project.run("python", "-c", f"import numpy; from shipped import halide_tuned; {call}").expect(0, "6.0")
