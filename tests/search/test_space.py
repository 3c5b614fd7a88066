import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trees import CPU, GPU, stencil, two_blurs

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule import descriptions
from pytest_halide_tune.schedule.differences import differences, with_differences
from pytest_halide_tune.schedule.rendering import render
from pytest_halide_tune.schedule.tree import ROOT, Tree
from pytest_halide_tune.search.database.record import Trial
from pytest_halide_tune.search.mutators import mutations_of
from pytest_halide_tune.search.space import layouts, repair, validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.strategy import credit_assignment
from pytest_halide_tune.search.strategy.neighbourhood import Neighbourhood, time_shares
from pytest_halide_tune.search.strategy.priors import MutatorPriors


def after(estimate, *changes):
    for name, kind in changes:
        (option,) = (mutation for mutation in mutations_of(estimate, estimate.tree[name]) if mutation.kind == kind)
        estimate = repair.repaired(estimate.tree.with_nodes(option.edit()), estimate)
    return estimate


def test_regions_follow_tiles_and_stencils():
    estimate = two_blurs()
    assert estimate.region("wide") == {"x": 1024, "y": 36}
    assert estimate.region("wide", Level("out", "x")) == {"x": 16, "y": 5}
    assert estimate.trips(Level("out", "y")) == 16
    assert estimate.placement.roots == {"out": {"out"}, "wide": {"out"}, "first": {"first"}, "rows": {"first"}}


def test_a_func_moves_out_when_its_host_is_inlined():
    estimate = after(two_blurs(), ("first", "from  at wide y"))
    assert estimate.tree["first"].compute == Level("wide", "y")
    assert after(estimate, ("wide", "inline")).tree["first"].compute == Level("out", "y")


@pytest.mark.parametrize(
    ("kind", "stays"), [("tile y times 2", False), ("vectors times 2", True), ("tails ShiftInwards", False)]
)
def test_funcs_share_loops_only_while_those_are_split_alike(kind, stays):
    tree = Tree(tuple(replace(stencil(name, "image", down=1, is_output=True), compute=ROOT) for name in "ab"))
    a, b = (layouts.placed(Estimate(tree, CPU), node, ROOT) for node in tree.nodes)
    fused = Estimate(Tree((a, b.with_nest(0, replace(b.nests[0], compute_with=Level("a", "y", 0))))), CPU)
    assert after(fused, ("a", kind)).tree.shares_loops("b") == stays


def test_nothing_is_computed_for_all_the_values_that_are_dealt_to_one_thread():
    estimate = two_blurs(GPU)
    loops = [
        legal_location.loop
        for legal_location in repair.legal_locations(estimate.placement, "first")
        if legal_location.func == "wide"
    ]
    assert estimate.tree["wide"].nests[0].names[:4] == ["x", "y", "xt", "yt"]
    assert loops == ["x"]


def test_a_block_may_not_outgrow_a_card():
    parent = two_blurs(GPU)
    assert validity.is_valid(after(parent, ("out", "tile y times 4")), parent)
    assert validity.faults(after(parent, ("out", "tile y times 8"))) == {("out", "too many threads")}


def test_changes_are_said_in_the_users_names_and_once_for_all_that_share_them():
    before = two_blurs()
    tuned = after(before, ("out", "tile y times 4"), ("wide", "vectors times 2"), ("first", "vectors times 2"))
    assert set(descriptions.grouped(before.tree, tuned.tree, differences(before.tree, tuned.tree))) == {
        "out: split y by 128, not 32",
        "first, wide: vectorize x by 32, not 16",
    }


def test_changes_to_separate_roots_are_credited_apart():
    before = two_blurs()
    tuned = after(before, ("wide", "vectors times 2"), ("out", "tile y times 2"), ("first", "vectors times 2"))
    parts = {next(iter(part.roots)): part for part in credit_assignment.parts(before.placement, tuned.placement)}
    assert {root: len(part.differences) for root, part in parts.items()} == {"out": 2, "first": 1}
    # A fifth of 2% of the time, while the rest is slower and noisy.
    old, new = [{"first": 1, "out": 49}] * 3, [{"first": 0.8, "out": seconds} for seconds in (52, 60, 55)]
    assert credit_assignment.gain(parts["first"].roots, old, new) == pytest.approx((0.223, 0.004), rel=0.01)
    assert credit_assignment.gain(parts["out"].roots, old, new)[0] < 0


def test_a_move_between_roots_ties_them_together():
    before = two_blurs()
    (part,) = credit_assignment.parts(before.placement, after(before, ("first", "from  at out y")).placement)
    assert part.roots == {"first", "out"}


@pytest.mark.parametrize("slow", ["first", "out"])
def test_the_profile_decides_what_is_edited(slow):
    estimate, profile = two_blurs(), {"first": 0.005, "out": 0.005} | {slow: 0.995}
    assert sum(time_shares(estimate, profile)[0].values()) == pytest.approx(1)
    proposals = list(Neighbourhood(estimate).propose(profile, MutatorPriors([], ""), random.Random(0)))
    assert len(proposals) > 20
    assert all(slow in move.roots for proposal in proposals for move in proposal.moves)


def test_what_paid_is_likelier_elsewhere_and_what_failed_is_not_tried_again():
    priors = MutatorPriors([Trial("a", "vectors times 2", ("f",), 0.2), Trial("a", "inline", ("f",), None)], "a")
    assert priors.of("vectors times 2", ("g",)) > 2 * priors.of("tile x times 2", ("g",))
    assert priors.of("inline", ("f",)) < priors.of("inline", ("g",)) / 50


def test_only_new_splits_are_guarded_when_an_edit_does_not_fit():
    before = two_blurs()
    (cure, *_) = repair.with_safe_tails(after(before, ("wide", "unroll y by 2")).tree, before.tree)
    assert [split.tail for split in cure["wide"].nests[0].splits] == ["ShiftInwards", "GuardWithIf"]
    assert cure["first"] == before.tree["first"]


@settings(max_examples=12)
@given(st.sampled_from([CPU, GPU]), st.integers(0, 10**6))
def test_any_walk_gives_sound_trees_that_can_be_told_apart_and_undone(machine, seed):
    start = estimate = two_blurs(machine)
    for _ in range(4):
        estimate = next(Neighbourhood(estimate).propose({}, MutatorPriors([], ""), random.Random(seed))).estimate
        assert render(estimate.tree) and not validity.faults(estimate)
        assert all(node.compute in (None, *estimate.placement.locations[node.name]) for node in estimate.tree.nodes)
    found = differences(start.tree, estimate.tree)
    assert with_differences(start.tree, estimate.tree, found).by_name == estimate.tree.by_name
    assert with_differences(estimate.tree, start.tree, found).by_name == start.tree.by_name
    assert all(text.partition(": ")[2] for text in descriptions.grouped(start.tree, estimate.tree, found))
