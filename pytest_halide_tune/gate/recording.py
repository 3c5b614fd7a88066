"""When a run's candidates become the baseline."""

from collections.abc import Callable
from dataclasses import replace

from pytest_halide_tune.common import dates
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.gate.baselines import Acceptance, Baseline, Baselines, Identity, Record
from pytest_halide_tune.gate.decision import Decision, Judgement, Origin, Role, Row
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.verdict import Verdict, drift, limit_for
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.examination import fault_on_other_data
from pytest_halide_tune.verify.subject import Subject

# Enough for a median that is good to a percent or so, in a file that people commit.
_SAMPLES_PER_PROCESS = 40


def accepts(verdict: Verdict, gate: GateSettings) -> bool:
    # Under --halide-strict `new` fails, and must go on failing until someone accepts it.
    return gate.update or (verdict is Verdict.NEW and not gate.strict)


def record(
    context: RunContext,
    gate: GateSettings,
    blank: Baseline,
    compared: Baseline | None,
    decision: Decision,
    halide: str,
    complete: Callable[[Role, Record], Record],
    outdated: Record | None = None,
) -> tuple[Role, ...]:
    """`blank` is today's baseline without its records. Gives the roles that were written.

    `complete` adds to a record what is not the race's. It may build, so it is called before the store is locked too.
    """
    if gate.revision and not gate.update:
        return ()
    written, date = [], dates.now()
    # A new role would be of another algorithm than the one that is accepted.
    is_held_back = not gate.update and any(one.same_outputs is False for one in decision.judgements.values())
    if is_held_back and any(accepts(one.verdict, gate) for one in decision.judgements.values()):
        decision.remarks.notes.append("What is new gets no baseline until --halide-update, since the outputs changed.")

    def accepted(role: Role, before: Record | None) -> Record:
        row, when = decision.row(role), (date, context.revisions.head())
        assert row
        return complete(role, _updated(before, row, decision.judgements[role], decision, when, halide))

    roles = [role for role, one in decision.judgements.items() if accepts(one.verdict, gate) and not is_held_back]
    context.executor.map(lambda role: accepted(role, None), roles)

    def edit(stored: Baseline | None) -> Baseline | None:
        inherited = compared.records if compared and not gate.strict else {}
        records = dict(stored.records if stored else inherited)
        for role in roles:
            # Another run may have recorded it since this one found it new.
            if (before := records.get(role.value)) is None or gate.update:
                records[role.value] = accepted(role, before)
                if records[role.value] != before:
                    written.append(role)
        if gate.update and decision.row(Role.MANUAL) is None:
            records.pop(Role.MANUAL.value, None)
        if outdated and records.get(Role.TUNED.value) == outdated:
            del records[Role.TUNED.value]
            decision.remarks.notes.append(
                "The baseline's tuned schedule was dropped, since it does not give today's outputs. A run with "
                "autoschedulers finds another."
            )
        ad_hoc = blank.ad_hoc and (stored is None or stored.ad_hoc)
        # A role that is new must not describe the other's code by today's defaults.
        described = stored if stored and not gate.update else blank
        changed = records and (written or not stored or gate.update)
        return replace(described, records=records, ad_hoc=ad_hoc, identity=blank.identity) if changed else None

    Baselines(context.store).change(blank.identity, edit)
    return tuple(written)


def outdated_tuned(
    subject: Subject, identity: Identity, compared: Baseline | None, decision: Decision
) -> Record | None:
    """A run that searches nothing can still accept another algorithm."""
    stored = Baselines(subject.context.store).load(identity) or compared
    record = stored.records.get(Role.TUNED.value) if stored and decision.row(Role.TUNED) is None else None
    if record is None or not subject.context.builder.has(code := record.candidate.code):
        return None
    ran = subject.run(code, subject.raced)
    return (
        record
        if isinstance(ran, Failure) or ran.wrong or ran.adapted or fault_on_other_data(subject, code, ran)
        else None
    )


def _updated(
    before: Record | None, row: Row, judgement: Judgement, decision: Decision, when: tuple[str, str | None], halide: str
) -> Record:
    if before and before.candidate.code == row.candidate.code and before.conditions == decision.conditions:
        # The file stays as it is, unless today's sources reach the same code by another recipe.
        return before if before.candidate == row.candidate else replace(before, candidate=row.candidate)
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
    return _rounded(judgement.ratio.value) if judgement.ratio and judgement.origin is not Origin.SAMPLES else None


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
