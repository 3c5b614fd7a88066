"""Lines today's candidates up against the earlier ones, and turns the race into verdicts."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.gate.baselines import Conditions
from pytest_halide_tune.gate.decision import EARLIER_OF, GATED, Decision, Judgement, Remarks, Role, Row
from pytest_halide_tune.gate.earlier import EarlierCode
from pytest_halide_tune.gate.final_race import Entrant, Question, Race, Results, speedup_readings
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.statistics import Ratio, combine
from pytest_halide_tune.gate.verdict import Test, Verdict, limit_for
from pytest_halide_tune.measure.log_ratios import LogRatio
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import Case, PreparedVariant, Verified, is_too_slow_to_race
from pytest_halide_tune.verify.second_opinion import plain_code
from pytest_halide_tune.verify.thorough_checks import verify_thoroughly
from pytest_halide_tune.verify.verification import Verification
from pytest_halide_tune.workload.workload import Workload

_SPEEDUP_READINGS = 32


@dataclass(frozen=True)
class RaceCandidates:
    manual: Verified | None
    # The tuned candidate, then the contenders.
    finalists: tuple[Verified, ...]
    earlier: Mapping[Role, EarlierCode]
    # What tuned becomes if it fails its examination: shipped or manual, if the search could have chosen that.
    fallback: Verified | None = None
    shipped: Verified | None = None

    def earlier_recipe(self, role: Role) -> Recipe | None:
        earlier = self.earlier.get(role)
        return earlier.candidate.recipe if earlier and earlier.candidate else None

    @property
    def gated(self) -> dict[Role, Verified]:
        pairs = zip(GATED, (self.manual, next(iter(self.finalists), None)), strict=True)
        return {role: verified for role, verified in pairs if verified}


@dataclass(frozen=True)
class Speedups:
    """In the cache, so that a run that changes nothing need not measure the speedup anew. It judges nothing."""

    readings: tuple[LogRatio, ...] = ()


@dataclass(frozen=True)
class _Match:
    """One gated role: who races, what is asked, and the judgement as far as it is known beforehand."""

    entrants: list[Entrant]
    judgement: Judgement
    question: Question | None = None
    note: str = ""
    # How the earlier code's outputs differ from today's.
    difference: Failure | None = None


def judge(
    prepared: PreparedVariant, gate: GateSettings, conditions: Conditions, candidates: RaceCandidates
) -> Decision:
    """A candidate that fails its examination, or in the race, is taken out, and the race starts again without it."""
    failed_candidates = []
    while isinstance(decision := _judge_once(prepared, gate, conditions, candidates), Failure):
        failure = replace(decision, stage="")
        earlier_roles = {earlier.value: role for role, earlier in EARLIER_OF.items()}
        labels = [Role.TUNED.value, *(verified.candidate.recipe.scheduler for verified in candidates.finalists[1:])]
        if decision.stage in earlier_roles:
            role = earlier_roles[decision.stage]
            broken = replace(candidates.earlier[role], obstacle=f"the earlier code failed in the race: {failure}")
            candidates = replace(candidates, earlier={**candidates.earlier, role: broken})
        elif decision.stage == Role.SHIPPED.value and candidates.shipped:
            failed_candidates.append(FailedCandidate(candidates.shipped.candidate.recipe, failure))
            candidates = replace(candidates, shipped=None, fallback=None)
        elif decision.stage in labels and (candidates.manual or len(candidates.finalists) > 1):
            finalists = list(candidates.finalists)
            dropped = finalists.pop(labels.index(decision.stage))
            failed_candidates.append(FailedCandidate(dropped.candidate.recipe, failure))
            if decision.stage == Role.TUNED.value and candidates.fallback:
                finalists.insert(0, candidates.fallback)
                candidates = replace(candidates, fallback=None)
            candidates = replace(candidates, finalists=tuple(finalists))
        elif failure.kind is FailureKind.WRONG:
            raise prepared.blame(decision.stage, failure)
        else:
            raise TuneError(f"The race failed while running {decision.stage or 'nothing yet'}: {explain(failure)}")
    return replace(decision, failed_candidates=tuple(failed_candidates))


def _judge_once(
    prepared: PreparedVariant, gate: GateSettings, conditions: Conditions, candidates: RaceCandidates
) -> Decision | Failure:
    for role, verified in candidates.gated.items():
        standard = None
        if role is Role.TUNED:
            standard = candidates.manual.candidate.code if candidates.manual else plain_code(prepared)
        if failure := verify_thoroughly(prepared, verified.candidate.code, verified.verification, standard):
            return replace(failure, stage=role.value)
    remarks = Remarks()
    matches = {
        role: _match(prepared, role, verified, candidates.earlier.get(role), gate)
        for role, verified in candidates.gated.items()
    }
    remarks.notes += [match.note for match in matches.values() if match.note]
    for role, match in matches.items():
        if match.difference:
            said = f"The earlier {role.value} code gives other outputs, so the algorithm has changed."
            if gate.same_outputs and not gate.update:
                details = f"Taking today's as right: {match.difference.message}"
                remarks.problems.append(f"{said} --halide-same-outputs fails this.\n{details}")
            else:
                remarks.notes.append(f"{said} It was raced anyway.")
    groups = [match.entrants for match in matches.values()]
    for contender in candidates.finalists[1:]:
        if is_too_slow_to_race(contender, candidates.finalists):
            seconds = contender.verification.seconds
            remarks.notes.append(
                f"{contender.candidate.recipe} was left out of the race: one call took {seconds:.2g} s."
            )
        else:
            groups.append([_entrant(Role.CONTENDER, contender)])
    groups += [[_entrant(Role.SHIPPED, candidates.shipped)]] if candidates.shipped else []
    pair = (Role.SHIPPED if candidates.shipped else Role.MANUAL).value, Role.TUNED.value
    compared = (candidates.shipped or candidates.manual, candidates.gated.get(Role.TUNED))
    codes = [verified.candidate.code for verified in compared if verified]
    has_both, is_same_code = len(codes) == len(pair), len(set(codes)) < len(codes)
    floor = None
    if has_both and not is_same_code and gate.min_speedup is not None:
        floor = Question(pair[1], pair[0], Test(1 / gate.min_speedup, gate.questions_in_run))
    questions = [question for question in (*(match.question for match in matches.values()), floor) if question]

    context, workload = prepared.context, prepared.raced.workload
    key = [codes, workload.digest, conditions, context.device_kind]
    known = (context.store.cache.get(Speedups, key) or Speedups()).readings
    speedups = known if has_both and not is_same_code else None
    results = Race(context, workload, groups, questions, gate, speedups, pair).run()
    if isinstance(results, Failure):
        return results
    speedup, above_floor = None, results.verdicts[floor] if floor else None
    if is_same_code:
        speedup = Ratio(1, 1, 1)
        if gate.min_speedup is not None:
            above_floor = Verdict.REGRESSED if gate.min_speedup > 1 else Verdict.UNCHANGED
    elif has_both:
        readings = speedup_readings(known, results.readings(*pair))[-_SPEEDUP_READINGS:]
        context.store.cache.put(key, Speedups(tuple(readings)))
        speedup = combine(readings)
    return Decision(
        conditions=conditions,
        rows=tuple(results.timed(entrant.row, group[-1].row) for group in groups for entrant in group),
        judgements={role: _conclude(match, results) for role, match in matches.items()},
        speedup=speedup,
        floor=above_floor,
        transfers=results.transfers,
        failed_candidates=(),
        remarks=remarks,
        hardware=next(device for device in context.device.pool if device.index == results.processes[0].device_index),
        sensor_readings=results.sensor_readings,
    )


def _entrant(role: Role, verified: Verified) -> Entrant:
    verification = verified.verification
    watched = verification if role in GATED else None
    return Entrant(Row(role, verified.candidate, verification.placement), verification.seconds, watched)


def _match(
    prepared: PreparedVariant, role: Role, today: Verified, earlier: EarlierCode | None, gate: GateSettings
) -> _Match:
    entrants, threshold = [_entrant(role, today)], gate.threshold
    if earlier is None:
        return _Match(entrants, Judgement(Verdict.NEW, threshold))
    judgement = Judgement(Verdict.INCOMPARABLE, threshold, earlier.origin, earlier.candidate, obstacle=earlier.obstacle)
    if earlier.obstacle or earlier.candidate is None:
        return _Match(entrants, judgement)

    if isinstance(ran := _run_earlier(prepared, earlier.candidate.code, earlier.workload), Failure):
        what = "can't run on today's workload" if ran.kind is FailureKind.MISFIT else "no longer runs"
        return _Match(entrants, replace(judgement, obstacle=f"the earlier code {what}: {ran.message}"))
    row = Row(EARLIER_OF[role], earlier.candidate, ran.placement)
    entrants.append(Entrant(row, ran.seconds, None, earlier.workload))
    if earlier.candidate.code == today.candidate.code:
        return _Match(entrants, replace(judgement, verdict=Verdict.UNCHANGED, same_code=True, same_outputs=True))
    question = Question(role.value, row.label, Test(limit_for(threshold), gate.questions_in_run))
    if earlier.workload:
        note = f"{row.label} can't take today's arguments, so it was raced on its own: {earlier.workload}."
        return _Match(entrants, judgement, question, note)
    adapted = f"{row.label} has other arguments: {ran.adapted}." if ran.adapted else ""
    out_of_bounds = f"{row.label} does not keep within today's buffers. {ran.out_of_bounds}" * bool(ran.out_of_bounds)
    note = f"{adapted} {out_of_bounds}".strip()
    return _Match(entrants, replace(judgement, same_outputs=not ran.wrong), question, note, ran.wrong)


def _run_earlier(prepared: PreparedVariant, code: Code, own: Workload | None) -> Verification | Failure:
    if own is None:
        return prepared.run(code, prepared.raced)
    if isinstance(failure := prepared.context.verifier.outputs(code, own), Failure):
        return failure
    reference = prepared.context.verifier.own_outputs(code, own, Path(tempfile.mkdtemp(dir=own.folder)))
    return prepared.run(code, Case(own, reference))


def _conclude(match: _Match, results: Results) -> Judgement:
    today, *earlier = (results.timed(entrant.row) for entrant in match.entrants)
    judgement = match.judgement
    if match.question:
        judgement = replace(judgement, verdict=results.verdicts[match.question])
    if not earlier:
        return judgement
    readings = results.readings(today.label, earlier[0].label)
    return replace(judgement, earlier_seconds=earlier[0].seconds, ratio=combine(readings), processes=len(readings))
