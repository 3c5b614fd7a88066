"""Plans one variant for one kind of device: its winners, what stands behind them, and what serves which calls."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pytest_halide_tune.build.candidate import Candidate
from pytest_halide_tune.build.recipe import MANUAL
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.export import fast_paths, rebuilding, routes, shapes
from pytest_halide_tune.export.choice import contest
from pytest_halide_tune.export.dispatch import Routing, Shipped
from pytest_halide_tune.export.machines import Machine
from pytest_halide_tune.export.offer import Offer, seeded_workload
from pytest_halide_tune.export.routes import FALLBACK, Bound, Point, Route
from pytest_halide_tune.export.sweep import Sweep
from pytest_halide_tune.gate.statistics import Ratio
from pytest_halide_tune.pipeline.model import Model
from pytest_halide_tune.pipeline.signature import Signature
from pytest_halide_tune.run.pipeline import memoizes
from pytest_halide_tune.run.workload import describe_shape
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.subject import ANY_ALIGNMENT, Subject


@dataclass(frozen=True)
class Winner:
    """Of one workload."""

    offer: Offer
    candidate: Candidate
    # Manual's time over tuned's, when there are both.
    speedup: Ratio | None
    # With the strides that it was raced on.
    shape: Signature
    # The other shapes that it was tried at, where the fallback runs; each with its failure, if any.
    tried: tuple[tuple[Signature, Failure | None], ...] = ()

    @property
    def role(self) -> str:
        return "tuned" if self.candidate is self.offer.tuned else "manual"


@dataclass
class Edition:
    context: RunContext
    # The first is the fallback.
    schedules: list[Shipped]
    # The largest workload's first.
    winners: list[Winner] = field(default_factory=list)
    routes: tuple[Route, ...] = ()
    # None if there is nothing to hold other sizes to. Otherwise, the merged library must pass it at these.
    sweep: Sweep | None = None
    swept: list[Signature] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The accepted manual, which the fallback is a build of.
    manual: Candidate | None = None
    # The fallback has no checks, so it only answers bounds queries. A call that no route takes is refused.
    refuses: bool = False

    @property
    def fallback(self) -> Shipped:
        return self.schedules[FALLBACK]

    @property
    def routing(self) -> Routing:
        answers = "no_bounds_query" not in self.context.inspector.declared(self.fallback.candidate.code).target
        return Routing(self.machine, tuple(self.schedules), self.routes, self.refuses, answers)

    @property
    def machine(self) -> Machine:
        targets = [self.context.inspector.declared(one.candidate.code).target for one in self.schedules]
        return Machine.for_code(self.context.device_kind, targets)

    def number(self, shipped: Shipped) -> int:
        """Adds it, if it is new."""
        known = [(one.candidate.code, one.declines) for one in self.schedules]
        if shipped.candidate.code == self.fallback.candidate.code and not self.refuses:
            return FALLBACK
        if (key := (shipped.candidate.code, shipped.declines)) in known[1:]:
            return known.index(key, 1)
        self.schedules.append(shipped)
        return len(known)


def plan(context: RunContext, offers: Sequence[Offer]) -> Edition:
    """The offers are of one variant, at any workloads. Their order does not matter."""
    offers = sorted(offers, key=lambda one: (-shapes.size(one.shape), one.workload, one.codes))
    latest = max(offers, key=lambda one: one.date)
    # Only one of two tests may have been accepted since the generator changed.
    outdated = [one for one in offers if not one.has_the_algorithm_of(latest, context)]
    offers = [one for one in offers if one not in outdated]
    edition = _with_a_fallback(context, latest, offers)
    edition.notes += [
        f"the baseline at {one.workload} was left out, since a later one is another algorithm" for one in outdated
    ]
    by_workload: dict[str, list[Offer]] = defaultdict(list)
    for offer in offers:
        by_workload[offer.workload].append(offer)
    edition.winners = [_choose(edition, some) for some in by_workload.values()]
    if not edition.refuses and all(one.candidate.code == edition.fallback.candidate.code for one in edition.winners):
        return edition

    if edition.fallback.role != "tuned" and not edition.refuses:
        try:
            standard = rebuilding.with_checks(context, latest, edition.fallback.candidate)
            edition.sweep = Sweep(context, offers[0], standard.code)
        except TuneError as error:
            edition.notes.append(f"each winner serves only the call that it was tuned for, since {error}")
    by_layout = defaultdict(list)
    for index in reversed(range(len(edition.winners))):
        point = _place(edition, index)
        by_layout[shapes.layout(point.shape)].append(point)
    groups = [[*tuned, *_between(edition, tuned)] for tuned in by_layout.values()]
    # A general schedule is so slow that any winner is better. But a kernel that is too large to launch is an error.
    edition.routes = routes.plan(groups, is_open=edition.fallback.role == "general" and not context.device.is_gpu)
    if edition.fallback.role == "manual":
        _spare_fast_paths(edition, [one for group in by_layout.values() for one in group])
    return edition


def _spare_fast_paths(edition: Edition, tuned: Sequence[Point]) -> None:
    context, offer = edition.context, edition.winners[0].offer
    with suppress(TuneError):
        request = context.builder.pipelines.request_for(context.tree, offer.variant, MANUAL, context.device.target)
        if isinstance(model := context.builder.pipelines.model(context.tree, request), Model):
            won = [(number, one.shape) for one in tuned for number in (one.exact, one.near)]
            edition.routes, untestable = fast_paths.spare(model, edition.routes, won)
            edition.notes += [
                f"manual may be faster where {one}, but the dispatcher can't test for that" for one in untestable
            ]


def _with_a_fallback(context: RunContext, latest: Offer, offers: Sequence[Offer]) -> Edition:
    """It gets every call that nobody has looked at, so it must check its arguments."""
    offer, role, notes = latest, "manual", []
    if latest.manual is None:
        context.say(f"building a general schedule for {latest.variant}")
        try:
            return Edition(context, [Shipped(rebuilding.general(context, latest), "general")])
        except TuneError as error:
            offer, role = next(one for one in offers if one.tuned), "tuned"
            notes.append(
                f"it may refuse other sizes. There is no manual schedule, and a general one can't be made: {error}"
            )
    accepted = latest.manual or offer.tuned
    assert accepted
    edition = Edition(context, [Shipped(accepted, role)], notes=notes, manual=latest.manual)
    if rebuilding.is_unchecked(context, accepted):
        try:
            edition.schedules[FALLBACK] = Shipped(rebuilding.with_checks(context, offer, accepted), role)
        except TuneError as error:
            edition.refuses = True
            notes.append(f"it refuses all but the tuned calls, since it can't be built without no_asserts: {error}")
    return edition


def _choose(edition: Edition, offers: Sequence[Offer]) -> Winner:
    """Two tests, or a preset and a default, may have one workload."""
    context, fallback = edition.context, edition.fallback
    manual = edition.manual
    offer = next((one for one in offers if one.tuned), offers[0])
    best, speedup = manual or offer.tuned or fallback.candidate, None
    for other in offers:
        if other.tuned is None or other.tuned is best:
            continue
        if manual and _memoizes(context, manual) and not _memoizes(context, other.tuned):
            edition.notes.append(
                f"manual ships at {other.workload}, since tuned does not memoize and only misses were timed"
            )
            continue
        context.say(f"racing {other.variant}")
        raced = contest(context, best, other.tuned, other.data, other.workload, other.include_transfers)
        if manual and (raced.is_slower or best is manual):
            speedup = contest(context, manual, other.tuned, other.data, other.workload, other.include_transfers).ratio
        if raced.is_slower:
            offer, best = other, other.tuned
    return Winner(offer, best, speedup, context.inspector.with_strides(best.code, offer.shape))


def _memoizes(context: RunContext, candidate: Candidate) -> bool:
    return memoizes(context.store.objects.read(candidate.code.pipeline))


def _place(edition: Edition, index: int) -> Point:
    """Tries a winner at other shapes, to learn whether it can be trusted to refuse those that it can't do."""
    context, winner, sweep = edition.context, edition.winners[index], edition.sweep
    own = Shipped(winner.candidate, winner.role)
    checks = _checks_for(context, winner) if rebuilding.is_unchecked(context, winner.candidate) else ()
    if sweep is None or winner.candidate in (edition.manual, edition.fallback.candidate):
        return Point(winner.shape, edition.number(own), FALLBACK, checks=checks)
    context.say(f"trying {winner.offer.variant} at other sizes")
    try:
        checked = rebuilding.with_checks(context, winner.offer, winner.candidate) if checks else winner.candidate
        around = sweep.around(winner.shape)
        trials = zip(around, sweep.trials(checked.code, around), strict=True)
        tried = tuple((shape, one.failure) for shape, one in trials if one.counts)
        edition.winners[index] = replace(winner, tried=tried)
        edition.swept += [shape for shape, _ in tried]
        for shape, failure in tried:
            if failure and failure.kind is not FailureKind.MISFIT:
                raise TuneError(f"it fails at {describe_shape(shape)}: {failure}")
        if _reads_an_output(context, winner):
            raise TuneError("it reads its output, so no other schedule could take over a call that it had begun")
    except TuneError as error:
        edition.notes.append(f"the winner at {winner.offer.workload} serves only that very call, since {error}")
        return Point(winner.shape, edition.number(own), FALLBACK, checks=checks)
    near = edition.number(Shipped(checked, winner.role, declines=True))
    return Point(winner.shape, near if checked is winner.candidate else edition.number(own), near, checks=checks)


def _checks_for(context: RunContext, winner: Winner) -> tuple[Bound, ...]:
    """What the dispatcher tests besides the shape, for code that tests nothing itself."""
    offer, alignment = winner.offer, ANY_ALIGNMENT
    with suppress(TuneError):
        request = context.builder.pipelines.request_for(
            context.tree, offer.variant, winner.candidate.recipe, context.device.target
        )
        if offer.is_todays(context) and isinstance(
            model := context.builder.pipelines.model(context.tree, request.for_reading), Model
        ):
            alignment = model.alignment
    return tuple(Bound(one.name, "alignment", 0, alignment, alignment) for one in shapes.buffers(winner.shape))


def _reads_an_output(context: RunContext, winner: Winner) -> bool:
    offer = winner.offer
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as work:
        case = offer.case(Path(work), winner.candidate)
        ran = Subject(context, context.tree, offer.variant, {}, offer.tolerance, case).run(winner.candidate.code, case)
    return not isinstance(ran, Failure) and bool(ran.in_place)


def _between(edition: Edition, tuned: Sequence[Point]) -> list[Point]:
    """At sizes around the tuned ones, races the fallback and the nearest winner on either side."""
    context, sweep, points = edition.context, edition.sweep, []
    winners = [one for one in tuned if one.near != FALLBACK]
    if sweep is None or not winners:
        return []
    name, known = shapes.yardstick(tuned[0].shape), [one.shape for one in tuned]
    for shape in dict.fromkeys(sweep.like(known[0], shapes.ladder(known))):
        if (count := shapes.elements_of(shape, name)) in (shapes.elements_of(one, name) for one in known):
            continue
        below = [one.near for one in winners if shapes.elements_of(one.shape, name) < count]
        above = [one.near for one in winners if shapes.elements_of(one.shape, name) > count]
        rivals = dict.fromkeys([*below[-1:], *above[:1]])
        context.say(f"racing {sweep.offer.variant} at another size")
        trials = {one: sweep.trials(edition.schedules[one].candidate.code, [shape])[0] for one in rivals}
        running = [FALLBACK] * (edition.fallback.role == "manual") + [one for one in rivals if trials[one].passed]
        if all(one.counts for one in trials.values()) and running:
            best = _fastest(edition, sweep, running, shape)
            points.append(Point(shape, best, best, is_tuned=False))
            edition.swept.append(shape)
    return points


def _fastest(edition: Edition, sweep: Sweep, running: Sequence[int], shape: Signature) -> int:
    """An earlier one keeps its place unless a later one is clearly faster."""
    best, *others = running
    for other in others:
        first, second = (edition.schedules[one].candidate for one in (best, other))
        data, transfers = partial(seeded_workload, shape), sweep.offer.include_transfers
        raced = contest(edition.context, first, second, data, describe_shape(shape), transfers)
        best = other if raced.is_slower else best
    return best
