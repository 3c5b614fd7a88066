"""The strategy on a made-up landscape, where a stage is faster the wider its vectors are."""

import math
import random

import pytest
from trees import two_blurs

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.frontend.interface import SEED
from pytest_halide_tune.measure.screen import ScreenResult
from pytest_halide_tune.schedule.tree import VECTORIZED
from pytest_halide_tune.search.database.record import SearchStats
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.strategy.autoschedulers import Autoschedulers
from pytest_halide_tune.search.strategy.knobs import Knobs, KnobSettings
from pytest_halide_tune.search.strategy.local_search import LocalSearch
from pytest_halide_tune.search.strategy.population import Population, key_of
from pytest_halide_tune.search.strategy.proposal import Built, Kind
from pytest_halide_tune.search.strategy.strategy import Strategy
from pytest_halide_tune.verify.prepared_variant import Verified

START, ROOTS = two_blurs(), ("first", "out")


def start(recipe, seconds, tree=None):
    verification = type("Verification", (), {"seconds": seconds})
    return Built(str(recipe), 0.1, tree, ROOTS, Verified(Candidate(recipe, str(recipe), ()), verification))


class World:
    def __init__(self, edits, earlier=(), is_broken=lambda tree: False):
        self.trees, self.is_broken, self.asked = {str(MANUAL): START.tree}, is_broken, []
        self.population, self.stats = Population(earlier), SearchStats()
        local_search = LocalSearch(self.population, self.stats, START.machine, self.recipe_of, 0, edits, 4)
        self.strategy = Strategy(self.population, self.stats, {}, local_search, lambda _: True)
        self.strategy.add_start("manual", start(MANUAL, 1.0, START.tree))

    def recipe_of(self, origin, tree):
        self.trees[name := key_of(repr(tree))] = tree
        return Recipe(origin.scheduler, edited=(name,))

    def stages(self, code):
        estimate = Estimate(self.trees[code], START.machine)
        lanes = (estimate.extent_of(name, 0, VECTORIZED) if estimate.tree[name].compute else 1 for name in ROOTS)
        return {name: 8 / min(count, 64) for name, count in zip(ROOTS, lanes, strict=True)}

    def run(self, rng):
        """Four builds at a time, which end in any order, and batches whenever chance has it."""
        building = []
        while True:
            while len(building) < 4 and (proposal := self.strategy.ask(0)):
                building.append(proposal)
                self.asked += [proposal.recipe] * (proposal.kind is Kind.EDIT)
            if building and rng.random() < 0.8:
                proposal = building.pop(rng.randrange(len(building)))
                tree = self.trees[code := proposal.recipe.edited[0]]
                result = Failure(FailureKind.COMPILE, "") if self.is_broken(tree) else Built(code, 0.1, tree, ROOTS)
                self.strategy.tell_built(proposal, result, 0)
            elif batch := self.strategy.next_batch():
                stages = {entry.code: self.stages(entry.code) for entry in batch.entries}
                anchor = sum(stages[batch.entries[0].code].values())
                times = {
                    code: ScreenResult(math.log(sum(own.values()) / anchor), anchor, (own,))
                    for code, own in stages.items()
                }
                self.strategy.tell_timed(batch, times)
            elif not building:
                return sum(self.stages(self.population.members[0].built.code).values())


@pytest.mark.parametrize("seed", range(3))
def test_gains_in_separate_stages_add_up_whatever_the_order_of_the_answers(seed):
    world = World(edits=60)
    assert world.run(random.Random(seed)) <= 0.5
    assert world.stats.tried == world.stats.timed == len(set(map(key_of, world.asked))) == 60


def test_luck_does_not_add_up_to_a_speedup():
    world, rng = World(edits=200), random.Random(0)
    world.stages = lambda _: {name: rng.lognormvariate(0, 0.07) / 2 for name in ROOTS}
    world.run(rng)
    (manual,) = world.population.starts
    best = min(member.score for member in world.population.members if member.is_measured)
    assert world.stats.timed == 200 and math.exp(manual.score - best) < 1.3


def test_failures_are_measurements_and_a_later_run_repeats_nothing():
    first = World(edits=20, is_broken=lambda tree: tree["wide"] != START.tree["wide"])
    seconds = first.run(random.Random(0))
    failed = [measured for measured in first.population.unsaved if measured.failure]
    assert len(failed) >= first.stats.failed > 0 and all(measured.seconds is None for measured in failed)

    latest = {key_of(measured.recipe): measured for measured in first.population.unsaved}
    second = World(edits=20, earlier=latest.values())
    second.trees |= first.trees
    assert second.run(random.Random(1)) <= seconds
    assert len(second.asked) == 20 and not any(recipe in first.asked for recipe in second.asked)


def test_a_leader_that_is_wrong_is_dropped_and_reported():
    world = World(edits=40)
    world.run(random.Random(0))
    world.population.last_anchor = leader = world.population.members[0]
    assert world.strategy.to_verify() is leader
    world.strategy.tell_verified(leader, Failure(FailureKind.WRONG, ""))
    assert leader not in world.population.members and any(member.is_verified for member in world.population.members)
    assert [failed.recipe for failed in world.strategy.failed_candidates] == [leader.recipe]


def test_a_new_start_is_given_as_long_to_build_as_an_edit_of_the_leader():
    world = World(edits=1)
    world.population.members[0].build_seconds = 30.0
    world.strategy._local_search.offer(Recipe("Adams2019", by_rules=True), START.tree)
    proposal = world.strategy.ask(0)
    assert (proposal.parent, proposal.usual_seconds) == (None, 30.0)


def test_a_start_is_timed_unless_its_one_call_was_far_slower_than_the_others():
    world = World(edits=0)
    # The device's time, which may be far less than a verified call takes by the wall clock.
    world.population.members[0].score, world.population.members[0].is_measured = math.log(1e-3), True
    for recipe, seconds in [(Recipe("Li2018"), 2), (Recipe("Mullapudi2016"), 9), (Recipe("Li2018", by_rules=True), 9)]:
        world.strategy.add_start(recipe.origin, start(recipe, seconds))
    assert {str(member.recipe) for member in world.strategy.next_batch().rivals} == {"manual", "Li2018", "rules"}


def test_a_beam_search_gives_way_to_a_greedy_one_and_the_budget_never_stops_an_incumbent():
    beam, li, probe = Recipe("Adams2019"), Recipe("Li2018"), Recipe("Adams2019", {SEED: "1"})
    source = Autoschedulers([beam, probe], [li], SearchSettings(), 0, (4, 1), None)
    incumbent, searching = source.ask(0), source.ask(0)
    assert not source.is_overdue(searching, 99)
    assert not source.is_overdue(incumbent, 99)
    source.tell(incumbent, start(li, 1.0), 2)
    assert [source.is_overdue(searching, now) for now in (2.9, 3.1)] == [False, True]
    source.tell(searching, Failure(FailureKind.BUDGET, ""), 3.1)
    assert (str(source.ask(3.1).recipe), source.ask(3.1)) == ("Adams2019 beam 1", None)
    assert ([failed.recipe for failed in source.failed_candidates], source.correct) == ([beam, probe], [li])


@pytest.mark.parametrize(("spent", "stopped_after"), [(2, 12), (15, 20), (60, 60)])
def test_with_manual_to_fall_back_on_no_autoscheduler_outlasts_the_budget(spent, stopped_after):
    source = Autoschedulers([Recipe("Li2018")], [], SearchSettings(budget=20), spent, (0, 0), 1.0)
    proposal = source.ask(spent)
    assert [source.is_overdue(proposal, now) for now in (stopped_after, stopped_after + 0.1)] == [False, True]


def test_knobs_are_turned_alone_and_then_together_with_the_best_values_first():
    population = Population()
    knobs = KnobSettings(Knobs({"a": (1, 2, 3), "b": (1, 2)}, {"a": 1, "b": 1}), population, end=10)
    strategy = Strategy(population, SearchStats(), {Kind.KNOBS: knobs}, None, lambda _: False)
    strategy.add_start("manual", start(MANUAL, 1.0))
    singles = list(iter(lambda: strategy.ask(0), None))
    assert [tuple(proposal.recipe.knobs.values()) for proposal in singles] == [(2, 1), (3, 1), (1, 2)]
    for proposal in singles:
        strategy.tell_built(proposal, start(proposal.recipe, 1 / proposal.recipe.knobs["a"]), 1)
    assert (strategy.ask(11), strategy.ask(1).recipe.knobs) == (None, {"a": 3, "b": 2})
    assert knobs.notes == ["The budget allowed only 3 of the knobs' 5 other settings."]
