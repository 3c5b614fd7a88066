"""The local search: edit the best schedules so far, measure, and keep what is faster."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.pipeline.differences import taking
from pytest_halide_tune.pipeline.tree import ROOT, Tree
from pytest_halide_tune.run.screen import Entry
from pytest_halide_tune.search import credit
from pytest_halide_tune.search.credit import Part
from pytest_halide_tune.search.cropping import Screener
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.proposals import Move, Neighbourhood, Proposal
from pytest_halide_tune.search.record import PAYS, Member, Odds, SearchRecord, Trial
from pytest_halide_tune.search.screening import HASTY, Screened
from pytest_halide_tune.search.space import repair, validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.placement import Placement
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.subject import Subject, Verified

_FAMILIES = 5
# A round ends with the builds that start within so many seconds, or so many of its parent's build times.
_MOST_FOR_A_WORKER, _ROUND_SECONDS, _ROUND_BUILDS = 5, 2.5, 1.5
# As a log ratio: a family this much slower than the leader is edited 1/e times as often. It falls as builds run out.
_TEMPERATURE, _PLENTY_OF_BUILDS = 0.2, 150
# Of the time that a round took to build: how long it may be timed, past the rounds that every race has.
_TIMING_SHARE = 0.3
# A new schedule must be this much faster to lead, and by its error, since the best of many noisy times is too low.
_DOUBT = 0.008
# An edit may take this many times as long to build as its parent did, and at least so many seconds.
_PATIENCE = (3, 6.0)
# Reporting its stages would weigh on a shorter call.
_LEAST_SECONDS_TO_PROFILE = 2e-4


@dataclass(frozen=True)
class _Child:
    parent: Member
    estimate: Estimate
    moves: tuple[Move, ...] = ()
    # For a whole new start.
    family: str = ""


@dataclass(frozen=True)
class _Gain:
    parent: Member
    child: Tree
    part: Part
    # Of the parent's time.
    saving: float


class Climber:
    def __init__(self, subject: Subject, editor: Editor, screener: Screener, record: SearchRecord, seed: int) -> None:
        # Wrong outputs, and builds that were stopped. Other failures are to be expected of edits.
        self.setbacks: list[Setback] = []
        self._subject = subject
        self._executor = subject.context.executor
        self._editor = editor
        self._screener = screener
        self._record = record
        self._rng = random.Random(f"{seed} {len(record.seen)}")
        self._seen = set(record.seen)
        self._queue: list[_Child] = []
        self._starts: list[_Child] = []
        # By a member's key: what stands for it in a race, and what is left to try on it.
        self._builds: dict[str, Build] = {}
        self._neighbours: dict[str, tuple[Estimate, Neighbourhood]] = {}
        self._verified: set[Code] = set()
        self._seconds = 0.0
        self._last_anchor: Recipe | None = None

    def start_from(self, starts: Sequence[tuple[Verified, float]], seconds: float) -> None:
        """Each comes with its log time over the first's, which takes `seconds`. They join those of earlier runs."""
        record, self._seconds = self._record, seconds
        known = {_key(one.recipe): one for one in record.members}
        offset = next(
            (known[key].score - score for one, score in starts if (key := _key(one.candidate.recipe)) in known), 0.0
        )
        for one, score in starts:
            recipe, build = one.candidate.recipe, self._subject.build(one.candidate.recipe)
            assert isinstance(build, Build)
            self._builds[_key(recipe)] = build
            self._verified.add(one.candidate.code)
            if _key(recipe) not in known and all(member.family != _key(recipe) for member in record.members):
                record.members.append(
                    Member(recipe, self._editor.tree_of(recipe), _key(recipe), offset + score, build.seconds)
                )
        self._keep_best(record.members)

    def offer_start(self, recipe: Recipe, tree: Tree) -> None:
        typical = min((one.build_seconds for one in self._record.members), default=0.0)
        origin = Member(recipe, None, "", build_seconds=typical)
        self._starts.append(_Child(origin, Estimate(tree, self._editor.machine), family=_key(tree)))

    def step(self, most: int, seconds_left: float) -> bool:
        """One round of up to `most` edits. False when there is nothing left to try, or no time to build it."""
        members, workers = self._record.members, self._executor.workers
        build_seconds = members[0].build_seconds if members else 0.0
        if most <= 0 or seconds_left < 0.7 * build_seconds or seconds_left <= 0:
            return False
        builds_left = min(most, seconds_left * workers / max(build_seconds, 0.3))
        children = self._propose(min(most, _MOST_FOR_A_WORKER * workers), min(1, builds_left / _PLENTY_OF_BUILDS))
        if not children:
            return False
        last_start = min(seconds_left - 0.7 * build_seconds, max(_ROUND_SECONDS, _ROUND_BUILDS * build_seconds))
        began = self._executor.clock()
        built = self._build(children, last_start, seconds_left + 0.5 * build_seconds)
        start = self._executor.clock()
        self._measure(built, _TIMING_SHARE * (start - began))
        self._record.tally.spend("timing", self._executor.clock() - start)
        return True

    def _propose(self, count: int, plenty: float) -> list[_Child]:
        children = [one for one in self._queue[:count] if self._is_new(one)]
        self._queue = self._queue[count:]
        heads = [one for one in _heads(self._record.members) if one.tree]
        # Where there is a schedule to edit, whole new ones get only a part of each round.
        is_wanted = not heads or not any(one.recipe.is_manual for one in heads)
        room = count if is_wanted else max(1, round(plenty * count / 2))
        fresh, self._starts = self._starts[:room], self._starts[room:]
        fresh = [one for one in fresh if self._is_new(one)]
        sources = {_key(one.recipe): self._proposals(one) for one in heads}
        while len(children) + len(fresh) < count and heads:
            temperature = _TEMPERATURE * max(plenty, 0.25)
            (parent,) = self._rng.choices(
                heads, [math.exp((heads[0].score - one.score) / temperature) for one in heads]
            )
            if (proposal := next(sources[_key(parent.recipe)], None)) is None:
                heads.remove(parent)
            elif self._is_new(child := _Child(parent, proposal.estimate, proposal.moves)):
                children.append(child)
        at = 0 if is_wanted else self._executor.workers
        everyone = [*children[:at], *fresh, *children[at:]]
        self._starts[:0] = [one for one in everyone[count:] if one.family]
        return everyone[:count]

    def _proposals(self, parent: Member) -> Iterator[Proposal]:
        yield from self._neighbourhood(parent)[1].propose(
            parent.shares, Odds(self._record.trials, parent.family), self._rng
        )

    def _neighbourhood(self, member: Member) -> tuple[Estimate, Neighbourhood]:
        if _key(member.recipe) not in self._neighbours:
            assert member.tree
            estimate = Estimate(member.tree, self._editor.machine)
            self._neighbours[_key(member.recipe)] = estimate, Neighbourhood(estimate)
        return self._neighbours[_key(member.recipe)]

    def _is_new(self, child: _Child) -> bool:
        return _key(self._editor.recipe(child.parent.recipe, child.estimate.tree)) not in self._seen

    def _is_profiled(self, tree: Tree | None) -> bool:
        return (
            tree is not None
            and self._seconds > _LEAST_SECONDS_TO_PROFILE
            and sum(one.compute == ROOT for one in tree.nodes) > 1
        )

    def _build(self, children: list[_Child], last_start: float, deadline: float) -> list[tuple[_Child, Build]]:
        """Also builds what is needed to compare them with, and verifies the leader."""
        start, record, members = self._executor.clock(), self._record, self._record.members
        parents = [one for one in members if any(child.parent is one for child in children)]
        needed = [one for one in members if self._needs_build(one, is_parent=one in parents)]

        def attempt(recipe: Recipe, patience: float) -> Build | Failure:
            began = self._executor.own_clock()

            def give_up() -> bool:
                return self._executor.clock() - start > deadline or self._executor.own_clock() - began > patience

            build = self._build_and_link(recipe, give_up)
            if (
                isinstance(build, Failure)
                and build.kind is FailureKind.BUDGET
                and self._executor.clock() - start <= deadline
            ):
                return Failure(
                    FailureKind.TIMEOUT, f"stopped after {patience:.3g} s, which is far longer than its parent took"
                )
            return build

        def build_member(member: Member) -> None:
            profiled = self._is_profiled(member.tree)
            recipe = (
                self._editor.recipe(member.recipe, member.tree, is_profiled=True)
                if member.tree and profiled
                else member.recipe
            )
            if isinstance(build := attempt(recipe, math.inf), Build):
                self._builds[_key(member.recipe)] = build

        def build_child(child: _Child) -> Build | Failure | None:
            if child is not children[0] and self._executor.clock() - start > last_start:
                return None
            tree = child.estimate.tree
            recipe = self._editor.recipe(child.parent.recipe, tree, is_profiled=self._is_profiled(tree))
            return attempt(recipe, max(_PATIENCE[0] * child.parent.build_seconds, _PATIENCE[1]))

        tasks: list[Callable[[], Build | Failure | None]] = [
            *(partial(build_member, one) for one in needed),
            self._verify_leader,
        ]
        first_child, tasks = len(tasks), [*tasks, *(partial(build_child, one) for one in children)]
        results = self._executor.map(lambda task: task(), tasks)
        record.members = [one for one in record.members if _key(one.recipe) in self._builds or one not in needed]
        built = []
        for child, result in zip(children, results[first_child:], strict=True):
            if result is None or (isinstance(result, Failure) and result.kind is FailureKind.BUDGET):
                (self._starts if child.family else self._queue).extend([child] * (not child.moves))
                if child.moves:
                    self._neighbourhood(child.parent)[1].put_back(child.moves)
                continue
            key = _key(self._editor.recipe(child.parent.recipe, child.estimate.tree))
            record.seen.append(key)
            self._seen.add(key)
            record.tally.tried += 1
            if isinstance(result, Build):
                built.append((child, result))
            else:
                self._fail(child, result)
        return built

    def _needs_build(self, member: Member, *, is_parent: bool) -> bool:
        build = self._builds.get(_key(member.recipe))
        if build is None:
            return is_parent or member is self._record.members[0]
        return is_parent and self._is_profiled(member.tree) and build.candidate.recipe == member.recipe

    def _build_and_link(self, recipe: Recipe, give_up: Callable[[], bool]) -> Build | Failure:
        """On a GPU it is verified too: the driver compiles it in its first call, and that can go on beside other work."""
        with self._spending("compiling"):
            build = self._subject.build(recipe, give_up)
        if isinstance(build, Failure):
            return build
        with self._spending("verifying" if self._editor.machine.gpu else "linking"):
            if not self._editor.machine.gpu:
                self._subject.context.runner.link(build.candidate.code)
            elif isinstance(result := self._subject.verified(build, give_up), Setback):
                return result.failure
            else:
                self._verified.add(build.candidate.code)
        return build

    def _verify_leader(self) -> None:
        """An edit is timed first, since most lose. One that is wrong must not be built on for long."""
        leader = next((one for one in self._record.members if _key(one.recipe) in self._builds), None)
        if leader is None or (build := self._builds[_key(leader.recipe)]).candidate.code in self._verified:
            return
        with self._spending("verifying"):
            result = self._subject.verified(build)
        if isinstance(result, Verified):
            self._verified.add(build.candidate.code)
        elif leader.tree:
            self._record.members = [one for one in self._record.members if one is not leader]
            self._fail(_Child(leader, Estimate(leader.tree, self._editor.machine)), result.failure)

    @contextmanager
    def _spending(self, activity: str) -> Iterator[None]:
        start = self._executor.own_clock()
        yield
        self._record.tally.spend(activity, (self._executor.own_clock() - start) / self._executor.workers)

    def _fail(self, child: _Child, failure: Failure) -> None:
        record, tree = self._record, child.estimate.tree
        record.trials += [Trial(child.parent.family, move.kind, move.funcs, None) for move in child.moves]
        is_stopped = failure.kind is FailureKind.TIMEOUT
        record.tally.stopped += is_stopped
        record.tally.failed += not is_stopped
        if is_stopped or failure.kind is FailureKind.WRONG:
            self.setbacks.append(Setback(self._editor.recipe(child.parent.recipe, tree), failure))

        open("/tmp/fails.log", "a").write(
            f"{[(m.kind, m.funcs[:3]) for m in child.moves]} {str(failure)[:300]!r}\n"
        )  # DEBUG
        if failure.kind is FailureKind.MISFIT:
            cures = repair.with_safe_tails(tree, child.parent.tree)[:1]
            self._queue += [replace(child, estimate=Estimate(one, self._editor.machine)) for one in cures]

    def _measure(self, built: list[tuple[_Child, Build]], seconds: float) -> None:
        record = self._record
        ready = [one for one in record.members if _key(one.recipe) in self._builds]
        rivals = [
            one
            for one in ready
            if one in ready[:2] or one.recipe == self._last_anchor or any(child.parent is one for child, _ in built)
        ]
        anchor = next((one for one in rivals if not one.is_predicted), next(iter(rivals), None))
        rivals.sort(key=lambda one: one is not anchor)
        entries = [Entry(self._code(one), is_trusted=True) for one in rivals]
        entries += [
            Entry(build.candidate.code, self._parts_in_question(child) if child.parent is anchor else ())
            for child, build in built
        ]
        if not built:
            return
        times = self._screener.screen(entries, replace(HASTY, seconds_each=seconds / len(entries)))
        if isinstance(first := times[entries[0].code], Failure):
            record.members = [one for one in record.members if one is not anchor]
            return
        base, self._seconds = anchor.score if anchor else 0.0, self._seconds or first.anchor_seconds
        self._last_anchor = anchor.recipe if anchor else None
        members, gains = [one for one in record.members if one not in rivals], list[_Gain]()
        for member in rivals:
            if isinstance(own := times[self._code(member)], Screened):
                weight = 1 if member.is_predicted else 0.7
                doubt = 0 if member is anchor else own.error
                score = (1 - weight) * member.score + weight * (base + own.log_ratio + doubt)
                shares = self._shares(member.tree, own) or member.shares
                members.append(replace(member, score=score, shares=shares, is_predicted=False))
        for child, build in built:
            if isinstance(own := times[build.candidate.code], Failure):
                self._fail(child, own)
                continue
            record.tally.timed += 1
            if child.parent in rivals and isinstance(parents := times[self._code(child.parent)], Screened):
                scored = replace(child.parent, score=base + parents.log_ratio)
                gains += self._credit(replace(child, parent=scored), parents, own)
            if all(build.candidate.code != self._code(one) for one in rivals):
                tree = child.estimate.tree
                recipe, family = self._editor.recipe(child.parent.recipe, tree), child.family or child.parent.family
                members.append(
                    Member(
                        recipe,
                        tree,
                        family,
                        base + own.log_ratio + max(_DOUBT, own.error),
                        build.seconds,
                        self._shares(tree, own),
                    )
                )
                self._builds[_key(recipe)] = build
        self._keep_best([*members, *self._combinations(gains)])

    def _code(self, member: Member) -> Code:
        return self._builds[_key(member.recipe)].candidate.code

    def _shares(self, tree: Tree | None, screened: Screened) -> dict[str, float]:
        return credit.shares(credit.by_root(Placement(tree), screened.stages)) if tree and screened.stages else {}

    def _parts(self, child: _Child) -> list[Part]:
        if child.family or child.parent.tree is None:
            return []
        return credit.parts(self._neighbourhood(child.parent)[0].placement, child.estimate.placement)

    def _parts_in_question(self, child: _Child) -> tuple[tuple[str, ...], ...]:
        parts = self._parts(child)
        return tuple(tuple(part.roots) for part in parts) if parts[1:] else ()

    def _credit(self, child: _Child, before: Screened, after: Screened) -> list[_Gain]:
        """Notes what each move did, and gives the parts that paid."""
        parts, whole = self._parts(child), before.log_ratio - after.log_ratio
        if not parts:
            return []
        if before.stages and after.stages:
            old = credit.by_root(self._neighbourhood(child.parent)[0].placement, before.stages)
            new = credit.by_root(child.estimate.placement, after.stages)
            found = {part: credit.gain(part.roots, old, new) for part in parts}
        else:
            everything = Part(
                frozenset().union(*(one.roots for one in parts)), tuple(d for one in parts for d in one.differences)
            )
            found = {everything: (whole, 1 - math.exp(-whole))}
        for move in child.moves:
            # The time of a tiny stage is mostly noise.
            own = [
                logged * (abs(saving) > _DOUBT and abs(logged) > after.error)
                for part, (logged, saving) in found.items()
                if part.roots & move.roots
            ]
            self._record.trials.append(Trial(child.parent.family, move.kind, move.funcs, max(own, default=0.0)))
        return [
            _Gain(child.parent, child.estimate.tree, part, saving)
            for part, (logged, saving) in found.items()
            if logged > max(PAYS, after.error) and saving > _DOUBT
        ]

    def _combinations(self, gains: list[_Gain]) -> Iterator[Member]:
        """Gains in separate stages add up, so their sum can be built on at once. Others may not, and are only tried."""
        for key in dict.fromkeys(_key(one.parent.recipe) for one in gains):
            own = sorted((one for one in gains if _key(one.parent.recipe) == key), key=lambda one: -one.saving)
            parent, separate, overlapping = own[0].parent, list[_Gain](), list[_Gain]()
            for one in own:
                if not any(one.part.roots & other.part.roots for other in separate):
                    separate.append(one)
                elif not any(
                    {*one.part.differences} & {*other.part.differences} for other in (*separate, *overlapping)
                ):
                    overlapping.append(one)
            if (summed := self._joined(parent, separate)) is None:
                continue
            recipe = self._editor.recipe(parent.recipe, summed.tree)
            if _key(recipe) not in self._seen:
                self._seen.add(_key(recipe))
                score = parent.score + 0.8 * math.log(max(0.05, 1 - sum(one.saving for one in separate)))
                yield replace(parent, recipe=recipe, tree=summed.tree, score=score, is_predicted=True)
            for some in dict.fromkeys((len(overlapping), 1)) if overlapping else ():
                if joined := self._joined(parent, [*separate, *overlapping[:some]]):
                    self._queue.append(_Child(parent, joined))

    def _joined(self, parent: Member, gains: list[_Gain]) -> Estimate | None:
        before = self._neighbourhood(parent)[0]
        tree = before.tree
        for one in gains:
            tree = taking(tree, one.child, one.part.differences)
        joined = repair.settled(tree, before)
        return joined if joined and validity.faults(joined) <= validity.faults(before) else None

    def _keep_best(self, members: list[Member]) -> None:
        ranked = sorted(members, key=lambda one: one.score)
        # The runner-up and the last leader stay too, since the leader may only have been lucky, or may be wrong.
        kept = [*ranked[:2], *_heads(ranked)[:_FAMILIES], *(one for one in ranked if one.recipe == self._last_anchor)]
        self._record.members = [one for one in ranked if any(one is other for other in kept)]
        if leader := next(
            (one for one in self._record.members if not one.is_predicted and _key(one.recipe) in self._builds), None
        ):
            self._screener.follow(self._code(leader), leader.score)


def _heads(members: list[Member]) -> list[Member]:
    """The best of each family, fastest first."""
    return sorted({one.family: one for one in reversed(members)}.values(), key=lambda one: one.score)


def _key(value: object) -> str:
    return digest.short(digest.of_values(value))
