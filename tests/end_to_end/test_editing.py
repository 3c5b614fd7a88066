"""The local search. The autoscheduler's own schedule is made hopeless, so that an edit wins on any machine."""

import json
import shutil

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


def edits_tried(project):
    (entry,) = project.store.glob("cache/v*/climb/*/*.entry")
    return json.loads(entry.read_bytes().partition(b"\n")[2])["seen"]


def test_an_edit_wins_is_kept_and_is_gated(project):
    project.write("sparse_generator.py", SPARSE.format(x="x", wide="wide"))
    options = [LI, "--halide-budget=600", "--halide-threshold=1000"]
    tuned = project.tune(*options, "--halide-edits=4").expect(0, "tuned: Li2018 edited").row("tuned")
    assert tuned["edited"] and tuned["schedule"] == "Li2018"
    first = edits_tried(project)
    assert len(first) == 4

    builds = project.builds()
    assert project.tune(*options, "--halide-edits=4").expect(0).row("tuned")["object"] == tuned["object"]
    assert project.builds() == builds

    assert project.tune(*options, "--halide-edits=6").expect(0).row("tuned")["edited"]
    assert edits_tried(project)[:4] == first and len(set(edits_tried(project))) == 6

    # Only the baseline is left, no edit may be tried, and every name has changed.
    shutil.rmtree(next(project.store.glob("cache/v*/climb")))
    project.write("sparse_generator.py", SPARSE.format(x="column", wide="broad"))
    run = project.tune(*options).expect(0)
    assert run.row("tuned")["edited"] and run.verdicts["tuned"] == "unchanged"
