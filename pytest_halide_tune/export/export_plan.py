"""Plans one variant for one kind of device: its winners, what stands behind them, and what serves which calls."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.export import fast_paths, rebuilding, routes, shapes
from pytest_halide_tune.export.choice import race_pair
from pytest_halide_tune.export.dispatch import Routing, Shipped
from pytest_halide_tune.export.export_input import ExportInput, seeded_workload
from pytest_halide_tune.export.machines import Machine
from pytest_halide_tune.export.routes import FALLBACK, Bound, Point, Route
from pytest_halide_tune.export.sweep import Sweep
from pytest_halide_tune.gate.statistics import Ratio
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import Signature
from pytest_halide_tune.runtime.pipeline import memoizes
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import ANY_ALIGNMENT
from pytest_halide_tune.workload.workload import describe_shape


@dataclass(frozen=True)
class Winner:
    """Of one workload."""

    export_input: ExportInput
    candidate: Candidate
    # Manual's time over tuned's, when there are both.
    speedup: Ratio | None
    # With the strides that it was raced on.
    shape: Signature
    # The other shapes that it was tried at, where the fallback runs; each with its failure, if any.
    tried: tuple[tuple[Signature, Failure | None], ...] = ()

    @property
    def role(self) -> str:
        return "tuned" if self.candidate is self.export_input.tuned else "manual"


@dataclass
class ExportPlan:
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
    def export_input(self) -> ExportInput:
        """That of the largest workload, which speaks for the variant."""
        return self.winners[0].export_input

    @property
    def routing(self) -> Routing:
        answers = "no_bounds_query" not in self.context.inspector.declared(self.fallback.candidate.code).target
        return Routing(self.machine, tuple(self.schedules), self.routes, self.refuses, answers)

    @property
    def machine(self) -> Machine:
        targets = [self.context.inspector.declared(shipped.candidate.code).target for shipped in self.schedules]
        return Machine.for_code(self.context.device_kind, targets)

    def number(self, shipped: Shipped) -> int:
        """Adds it, if it is new."""
        known = [(shipped.candidate.code, shipped.declines) for shipped in self.schedules]
        if shipped.candidate.code == self.fallback.candidate.code and not self.refuses:
            return FALLBACK
        if (key := (shipped.candidate.code, shipped.declines)) in known[1:]:
            return known.index(key, 1)
        self.schedules.append(shipped)
        return len(known)


def plan(context: RunContext, export_inputs: Sequence[ExportInput]) -> ExportPlan:
    """The inputs are of one variant, at any workloads. Their order does not matter."""
    export_inputs = sorted(
        export_inputs,
        key=lambda export_input: (-shapes.size(export_input.shape), export_input.workload, export_input.codes),
    )
    latest = max(export_inputs, key=lambda export_input: export_input.date)
    # Only one of two tests may have been accepted since the generator changed.
    outdated = [
        export_input for export_input in export_inputs if not export_input.has_the_algorithm_of(latest, context)
    ]
    export_inputs = [export_input for export_input in export_inputs if export_input not in outdated]
    export_plan = _with_a_fallback(context, latest, export_inputs)
    export_plan.notes += [
        f"the baseline at {export_input.workload} was left out, since a later one is another algorithm"
        for export_input in outdated
    ]
    by_workload: dict[str, list[ExportInput]] = defaultdict(list)
    for export_input in export_inputs:
        by_workload[export_input.workload].append(export_input)
    export_plan.winners = [_choose(export_plan, some) for some in by_workload.values()]
    if not export_plan.refuses and all(
        winner.candidate.code == export_plan.fallback.candidate.code for winner in export_plan.winners
    ):
        return export_plan

    if export_plan.fallback.role != "tuned" and not export_plan.refuses:
        try:
            standard = rebuilding.with_checks(context, latest, export_plan.fallback.candidate)
            export_plan.sweep = Sweep(context, export_inputs[0], standard.code)
        except TuneError as error:
            export_plan.notes.append(f"each winner serves only the call that it was tuned for, since {error}")
    by_layout = defaultdict(list)
    for index in reversed(range(len(export_plan.winners))):
        point = _place(export_plan, index)
        by_layout[shapes.layout(point.shape)].append(point)
    groups = [[*tuned, *_between(export_plan, tuned)] for tuned in by_layout.values()]
    # A general schedule is so slow that any winner is better. But a kernel that is too large to launch is an error.
    is_open = export_plan.fallback.role == "general" and not context.device.is_gpu
    export_plan.routes = routes.plan(groups, is_open=is_open)
    if export_plan.fallback.role == "manual":
        _spare_fast_paths(export_plan, [point for group in by_layout.values() for point in group])
    return export_plan


def _spare_fast_paths(export_plan: ExportPlan, tuned: Sequence[Point]) -> None:
    builder = export_plan.context.builder_of(export_plan.export_input.variant)
    with suppress(TuneError):
        if isinstance(model := builder.model(MANUAL), Model):
            won = [(number, point.shape) for point in tuned for number in (point.exact, point.near)]
            export_plan.routes, untestable = fast_paths.keep_specializations(model, export_plan.routes, won)
            export_plan.notes += [
                f"manual may be faster where {condition}, but the dispatcher can't test for that"
                for condition in untestable
            ]


def _with_a_fallback(context: RunContext, latest: ExportInput, export_inputs: Sequence[ExportInput]) -> ExportPlan:
    """It gets every call that nobody has looked at, so it must check its arguments."""
    export_input, role, notes = latest, "manual", []
    if latest.manual is None:
        context.say(f"building a general schedule for {latest.variant}")
        try:
            return ExportPlan(context, [Shipped(rebuilding.general(context, latest), "general")])
        except TuneError as error:
            export_input, role = next(export_input for export_input in export_inputs if export_input.tuned), "tuned"
            notes.append(
                f"it may refuse other sizes. There is no manual schedule, and a general one can't be made: {error}"
            )
    accepted = latest.manual or export_input.tuned
    assert accepted
    export_plan = ExportPlan(context, [Shipped(accepted, role)], notes=notes, manual=latest.manual)
    if rebuilding.is_unchecked(context.inspector, accepted):
        try:
            export_plan.schedules[FALLBACK] = Shipped(rebuilding.with_checks(context, export_input, accepted), role)
        except TuneError as error:
            export_plan.refuses = True
            notes.append(f"it refuses all but the tuned calls, since it can't be built without no_asserts: {error}")
    return export_plan


def _choose(export_plan: ExportPlan, export_inputs: Sequence[ExportInput]) -> Winner:
    """Two tests, or a preset and a default, may have one workload."""
    context, fallback = export_plan.context, export_plan.fallback
    manual = export_plan.manual
    export_input = next((export_input for export_input in export_inputs if export_input.tuned), export_inputs[0])
    best, speedup = manual or export_input.tuned or fallback.candidate, None
    for other in export_inputs:
        if other.tuned is None or other.tuned is best:
            continue
        if manual and _memoizes(context.store, manual) and not _memoizes(context.store, other.tuned):
            export_plan.notes.append(
                f"manual ships at {other.workload}, since tuned does not memoize and only misses were timed"
            )
            continue
        context.say(f"racing {other.variant}")
        raced = race_pair(context, best, other.tuned, other.data, other.workload, other.include_transfers)
        if manual and (raced.is_slower or best is manual):
            speedup = race_pair(context, manual, other.tuned, other.data, other.workload, other.include_transfers).ratio
        if raced.is_slower:
            export_input, best = other, other.tuned
    return Winner(export_input, best, speedup, context.inspector.with_strides(best.code, export_input.shape))


def _memoizes(store: Store, candidate: Candidate) -> bool:
    return memoizes(store.objects.read(candidate.code.pipeline))


def _place(export_plan: ExportPlan, index: int) -> Point:
    """Tries a winner at other shapes, to learn whether it can be trusted to refuse those that it can't do."""
    context, winner, sweep = export_plan.context, export_plan.winners[index], export_plan.sweep
    own = Shipped(winner.candidate, winner.role)
    checks = _checks_for(context, winner) if rebuilding.is_unchecked(context.inspector, winner.candidate) else ()
    if sweep is None or winner.candidate in (export_plan.manual, export_plan.fallback.candidate):
        return Point(winner.shape, export_plan.number(own), FALLBACK, checks=checks)
    context.say(f"trying {winner.export_input.variant} at other sizes")
    try:
        checked = rebuilding.with_checks(context, winner.export_input, winner.candidate) if checks else winner.candidate
        around = sweep.around(winner.shape)
        trials = zip(around, sweep.trials(checked.code, around), strict=True)
        tried = tuple((shape, trial.failure) for shape, trial in trials if trial.counts)
        export_plan.winners[index] = replace(winner, tried=tried)
        export_plan.swept += [shape for shape, _ in tried]
        for shape, failure in tried:
            if failure and failure.kind is not FailureKind.MISFIT:
                raise TuneError(f"it fails at {describe_shape(shape)}: {failure}")
        if _reads_an_output(context, winner):
            raise TuneError("it reads its own output, which a call that it refused midway would spoil")
    except TuneError as error:
        export_plan.notes.append(
            f"the winner at {winner.export_input.workload} serves only that very call, since {error}"
        )
        return Point(winner.shape, export_plan.number(own), FALLBACK, checks=checks)
    near = export_plan.number(Shipped(checked, winner.role, declines=True))
    return Point(winner.shape, near if checked is winner.candidate else export_plan.number(own), near, checks=checks)


def _checks_for(context: RunContext, winner: Winner) -> tuple[Bound, ...]:
    """What the dispatcher tests besides the shape, for code that tests nothing itself."""
    export_input, alignment = winner.export_input, ANY_ALIGNMENT
    with suppress(TuneError):
        builder = context.builder_of(export_input.variant)
        if export_input.is_todays(context) and isinstance(model := builder.model(winner.candidate.recipe), Model):
            alignment = model.alignment
    return tuple(
        Bound(argument.name, "alignment", 0, alignment, alignment) for argument in shapes.buffers(winner.shape)
    )


def _reads_an_output(context: RunContext, winner: Winner) -> bool:
    export_input = winner.export_input
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as work:
        case = export_input.case(Path(work), winner.candidate)
        ran = export_input.prepared(context, case).run(winner.candidate.code, case)
    return not isinstance(ran, Failure) and bool(ran.in_place)


def _between(export_plan: ExportPlan, tuned: Sequence[Point]) -> list[Point]:
    """At sizes around the tuned ones, races the fallback and the nearest winner on either side."""
    context, sweep, points = export_plan.context, export_plan.sweep, []
    winners = [point for point in tuned if point.near != FALLBACK]
    if sweep is None or not winners:
        return []
    name, known = shapes.reference_buffer(tuned[0].shape), [point.shape for point in tuned]
    for shape in dict.fromkeys(sweep.like(known[0], shapes.ladder(known))):
        if (count := shapes.elements_of(shape, name)) in (shapes.elements_of(shape, name) for shape in known):
            continue
        below = [point.near for point in winners if shapes.elements_of(point.shape, name) < count]
        above = [point.near for point in winners if shapes.elements_of(point.shape, name) > count]
        rivals = dict.fromkeys([*below[-1:], *above[:1]])
        context.say(f"racing {sweep.export_input.variant} at another size")
        trials = {rival: sweep.trials(export_plan.schedules[rival].candidate.code, [shape])[0] for rival in rivals}
        running = [FALLBACK] if export_plan.fallback.role == "manual" else []
        running += [rival for rival in rivals if trials[rival].passed]
        if all(trial.counts for trial in trials.values()) and running:
            best = _fastest(export_plan, sweep, running, shape)
            points.append(Point(shape, best, best, is_tuned=False))
            export_plan.swept.append(shape)
    return points


def _fastest(export_plan: ExportPlan, sweep: Sweep, running: Sequence[int], shape: Signature) -> int:
    """An earlier one keeps its place unless a later one is clearly faster."""
    best, *others = running
    for other in others:
        first, second = (export_plan.schedules[index].candidate for index in (best, other))
        data, transfers = partial(seeded_workload, shape), sweep.export_input.include_transfers
        raced = race_pair(export_plan.context, first, second, data, describe_shape(shape), transfers)
        best = other if raced.is_slower else best
    return best
