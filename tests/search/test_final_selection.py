"""Choosing the winner, on real code."""

from dataclasses import replace
from types import SimpleNamespace

from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.search.engine.final_selection import FinalSelection

REPEATED = """
    import halide as hl

    @hl.generator(name="repeated")
    class Repeated:
        times = hl.GeneratorParam(1000)
        out = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            x, ballast, r = hl.Var("x"), hl.Func("ballast"), hl.RDom([(0, self.times)])
            ballast[x] = hl.f32(x)
            ballast[x] = hl.sin(ballast[x] + r.x)
            self.out[x] = hl.select(ballast[x] > 2, 0.0, hl.f32(x))
            self.out.set_estimates([(0, 1000)])
"""


def test_the_leader_wins_though_its_verified_call_was_held_up(direct):
    prepared = direct.source(REPEATED)
    slow, fast = prepared.attempt(MANUAL), prepared.attempt(Recipe(MANUAL.scheduler, knobs={"times": 1}))
    held_up = replace(fast, verification=replace(fast.verification, seconds=slow.verification.seconds * 4 + 1))
    selection = FinalSelection(SimpleNamespace(prepared=prepared, editor=None), False, lambda: 0)
    winner, _ = min(selection._race([held_up, slow]), key=lambda pair: pair[1])
    assert winner is held_up
