"""When a run's candidates become the baseline."""

from dataclasses import replace

from pytest_halide_tune.common import dates
from pytest_halide_tune.gate.baselines import Acceptance, Baseline, Baselines, Record
from pytest_halide_tune.gate.decision import Decision, Judgement, Origin, Role, Row
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.verdict import Verdict, drift, limit_for
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext

# Enough for a median that is good to a percent or so, in a file that people commit.
_SAMPLES_PER_PROCESS = 40


def accepts(verdict: Verdict, gate: GateSettings) -> bool:
    # Under --halide-strict `new` fails, and must go on failing until someone accepts it.
    return gate.update or (verdict is Verdict.NEW and not gate.strict)


def record(
    context: RunContext, gate: GateSettings, blank: Baseline, compared: Baseline | None, decision: Decision, halide: str
) -> tuple[Role, ...]:
    """`blank` is today's baseline without its records. Gives the roles that were written."""
    if gate.revision and not gate.update:
        return ()
    written = []

    def edit(stored: Baseline | None) -> Baseline | None:
        inherited = compared.records if compared and not gate.strict else {}
        records = dict(stored.records if stored else inherited)
        for role, judgement in decision.judgements.items():
            row, before = decision.row(role), records.get(role.value)
            # Another run may have recorded it since this one found it new.
            if row and accepts(judgement.verdict, gate) and (gate.update or before is None):
                records[role.value] = _updated(before, row, judgement, decision, context.revisions.head(), halide)
                if records[role.value] is not before:
                    written.append(role)
        if gate.update and decision.row(Role.MANUAL) is None:
            records.pop(Role.MANUAL.value, None)
        ad_hoc = blank.ad_hoc and (stored is None or stored.ad_hoc)
        # A role that is new must not describe the other's code by today's defaults.
        configuration = stored.configuration if stored and not gate.update else blank.configuration
        changed = records and (written or not stored or gate.update)
        return Baseline(blank.identity, records, ad_hoc, configuration) if changed else None

    Baselines(context.store).change(blank.identity, edit)
    return tuple(written)


def _updated(
    before: Record | None, row: Row, judgement: Judgement, decision: Decision, commit: str | None, halide: str
) -> Record:
    if before and before.candidate.code == row.candidate.code and before.conditions == decision.conditions:
        # The file stays as it is, unless today's sources reach the same code by another recipe.
        return before if before.candidate == row.candidate else replace(before, candidate=row.candidate)
    raced = before and judgement.earlier and judgement.earlier.code == before.candidate.code
    acceptance = Acceptance(
        date=dates.now(),
        commit=commit,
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


def drift_warning(role: Role, record: Record | None, judgement: Judgement, code: Code) -> str | None:
    """Small slowdowns, each accepted, add up to one that no single race would show."""
    today = _step(judgement)
    if record is None or today is None:
        return None
    total = drift([*record.steps, (today, code.pipeline)])
    if drift(record.steps) == 1 or total <= limit_for(judgement.threshold):
        return None
    return (
        f"{role.value} is {total - 1:.1%} slower than the best ever recorded, counting what was accepted since. "
        "See that with `halide-tune history`, or forgive it with `halide-tune prune --history`."
    )
