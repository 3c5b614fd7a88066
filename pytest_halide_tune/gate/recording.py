"""When a run's candidates become the baseline."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_halide_tune.common import dates
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import Algorithm
from pytest_halide_tune.gate import algorithms
from pytest_halide_tune.gate.baselines import Acceptance, Baseline, Baselines, Record
from pytest_halide_tune.gate.decision import Decision, Judgement, Role, Row
from pytest_halide_tune.gate.moves import Move
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.verdict import Verdict, drift, limit_for
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.context import RunContext

# Enough for a median that is good to a percent or so, in a file that people commit.
_SAMPLES_PER_PROCESS = 40


@dataclass(frozen=True)
class Recorder:
    """Writes one variant's baseline. `blank` is today's without its records."""

    context: RunContext
    gate: GateSettings
    blank: Baseline
    # What today's code was raced against. It is taken over unless it is of another machine, workload or pipeline.
    compared: Baseline | None
    move: Move
    decision: Decision
    halide: str
    # Adds to a record what is not the race's. It may build, so it is called before the store is locked too.
    complete: Callable[[Role, Record], Record]
    # Whether a build passes today's verification.
    is_right: Callable[[Build], bool]

    def record(self, *, has_failed: bool) -> tuple[Role, ...]:
        """Gives the roles that were written. `has_failed` is for what fails the test besides a verdict on time."""
        gate, blank, decision, baselines = self.gate, self.blank, self.decision, Baselines(self.context.store)
        if gate.revision and not gate.update:
            return ()
        written, when = [], (dates.now(), self.context.revisions.head())
        roles = self._accepted_roles(has_failed)
        self.context.executor.map(lambda role: self._accepted(role, None, when), roles)
        unraced = self._unraced_tuned(baselines.load(blank.identity) or self._inherited)
        is_kept = unraced and self._still_holds(unraced)

        def edit(stored: Baseline | None) -> Baseline | None:
            start = stored or (None if gate.strict else self._inherited)
            records = dict(start.records if start else {})
            for role in roles:
                # Another run may have recorded it since this one found it new.
                if (before := records.get(role.value)) is None or gate.update:
                    records[role.value] = self._accepted(role, before, when)
                    if records[role.value] != before:
                        written.append(role)
            if gate.update and decision.row(Role.MANUAL) is None:
                records.pop(Role.MANUAL.value, None)
            if unraced and records.get(Role.TUNED.value) == unraced and is_kept:
                records[Role.TUNED.value] = replace(unraced, algorithm=self._algorithm)
            elif unraced and records.get(Role.TUNED.value) == unraced:
                del records[Role.TUNED.value]
                decision.remarks.notes.append(
                    "The baseline's tuned schedule was dropped, since it is not of today's algorithm. A run with "
                    "autoschedulers finds another."
                )
            ad_hoc = blank.ad_hoc and (stored is None or stored.ad_hoc)
            # A role that is new must not describe the other's code by today's defaults.
            described = start if start and not gate.update else blank
            changed = records and (written or not stored or stored.retired or gate.update)
            if not changed:
                return None
            return replace(described, records=records, ad_hoc=ad_hoc, identity=blank.identity, retired=False)

        baselines.change(blank.identity, edit)
        return tuple(written)

    @cached_property
    def _algorithm(self) -> Algorithm | None:
        return algorithms.todays(self.context, self.blank.identity.variant)

    @property
    def _inherited(self) -> Baseline | None:
        if self.move.is_another_pipeline or self.move.is_another_workload:
            return None
        return self.compared if self.compared and self.compared.identity.device == self.blank.identity.device else None

    def _accepted_roles(self, has_failed: bool) -> list[Role]:
        judgements = self.decision.judgements
        # Under --halide-strict `new` fails, and must go on failing until someone accepts it.
        if self.gate.update or self.gate.strict:
            return list(judgements) if self.gate.update else []
        roles = [role for role, judgement in judgements.items() if judgement.verdict is Verdict.NEW]
        if self.compared and not self._inherited:
            # All or nothing, since a baseline of its own would end the comparison with that one.
            passes = all(role in roles or judgement.verdict.is_no_slower for role, judgement in judgements.items())
            roles = list(judgements) if passes and not has_failed else []
        was_raced = any(judgement.origin for judgement in judgements.values())
        if roles and self.compared and was_raced and self._keeps_its_name and not self._is_todays(self.compared):
            self.decision.remarks.notes.append(
                "What is new gets no baseline until --halide-update, since the algorithm has changed."
            )
            return []
        return roles

    @property
    def _keeps_its_name(self) -> bool:
        """Whether it would take the place of the compared code in an export."""
        match, variant = self.move.match, self.blank.identity.variant
        return not self.move.is_another_pipeline or (match is not None and replace(match, path=variant.path) == variant)

    def _is_todays(self, baseline: Baseline) -> bool:
        variant, records = self.blank.identity.variant, baseline.records.values()
        if baseline.identity.device.target == self.blank.identity.device.target:
            return any(
                algorithms.is_todays(self.context, variant, record.algorithm, record.candidate) for record in records
            )
        has_other_outputs = any(judgement.same_outputs is False for judgement in self.decision.judgements.values())
        known = filter(None, [self._algorithm, *(record.algorithm for record in records)])
        return not has_other_outputs and len({algorithm.portable for algorithm in known}) <= 1

    def _unraced_tuned(self, stored: Baseline | None) -> Record | None:
        """A run that searches nothing can still accept another algorithm."""
        is_left = self.gate.update and self.decision.row(Role.TUNED) is None
        return stored.records.get(Role.TUNED.value) if stored and is_left else None

    def _still_holds(self, tuned: Record) -> bool:
        """If only manual's definitions have changed, today's generator still builds it, and it is verified afresh."""
        if tuned.algorithm and tuned.algorithm == self._algorithm:
            return True
        build = algorithms.rebuilt(self.context, self.blank.identity.variant, tuned.candidate)
        return build is not None and self.is_right(build)

    def _accepted(self, role: Role, before: Record | None, when: tuple[str, str | None]) -> Record:
        row, decision = self.decision.row(role), self.decision
        assert row
        if (
            before
            and (before.candidate.code, before.conditions) == (row.candidate.code, decision.conditions)
            and self._is_last(before)
        ):
            # The file stays as it is, unless today's sources reach the same code by another recipe.
            record = replace(before, candidate=row.candidate)
        else:
            record = _updated(before, row, decision.judgements[role], decision, when, self.halide)
        return self.complete(role, replace(record, algorithm=self._algorithm))

    def _is_last(self, record: Record) -> bool:
        """An export holds the algorithm that was accepted last, so going back to an earlier one needs a new date."""
        siblings = Baselines(self.context.store).siblings(self.blank.identity)
        later = (
            other
            for sibling in siblings
            for other in sibling.records.values()
            if other.history[-1].date > record.history[-1].date
        )
        return all(other.algorithm in (None, self._algorithm) for other in (record, *later))


def _updated(
    before: Record | None, row: Row, judgement: Judgement, decision: Decision, when: tuple[str, str | None], halide: str
) -> Record:
    raced = before and judgement.earlier and judgement.earlier.code == before.candidate.code
    acceptance = Acceptance(
        *when,
        recipe=str(row.candidate.recipe),
        seconds=_rounded(row.seconds),
        ratio=_step(judgement) if raced else None,
        object=row.candidate.code.pipeline,
    )
    samples = tuple(
        tuple(map(_rounded, process[:: -(-len(process) // _SAMPLES_PER_PROCESS)])) for process in row.samples
    )
    history: tuple[Acceptance, ...] = (acceptance,)
    if before:
        history = (*before.history[:-1], replace(before.history[-1], object=before.candidate.code.pipeline), acceptance)
    return Record(row.candidate, halide, decision.conditions, samples, history)


def _step(judgement: Judgement) -> float | None:
    if judgement.same_code:
        return 1.0
    return _rounded(judgement.ratio.value) if judgement.ratio else None


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def drift_warning(role: Role, record: Record | None, judgement: Judgement, code: Code, store: Store) -> str | None:
    """Small slowdowns, each accepted, add up to one that no single race would show."""
    today = _step(judgement)
    if record is None or today is None:
        return None
    total = drift([*record.steps, (today, code.pipeline)])
    if drift(record.steps) == 1 or total <= limit_for(judgement.threshold):
        return None
    return (
        f"{role.value} is {total - 1:.1%} slower than the best ever recorded, counting what was accepted since. "
        f"See that with {store.command('history')}, or forgive it with {store.command('prune', '--history')}."
    )
