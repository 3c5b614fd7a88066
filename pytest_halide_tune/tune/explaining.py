"""What follows the verdicts: other costs, profiles and the device's limit. None of it can change a verdict on time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.explain import profiling, roofline
from pytest_halide_tune.explain.profiled_build import ProfiledBuild, build_profiled
from pytest_halide_tune.explain.profiling import Entrant
from pytest_halide_tune.explain.stages import Profile
from pytest_halide_tune.gate import costs
from pytest_halide_tune.gate.baselines import Baseline, Record
from pytest_halide_tune.gate.costs import Cost, CostChange
from pytest_halide_tune.gate.decision import EARLIER_OF, GATED, Role, Row
from pytest_halide_tune.gate.earlier import EarlierCode, source_of
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.ir.model import Model, plain_name
from pytest_halide_tune.schedule import printing
from pytest_halide_tune.schedule.advice import code_to_paste
from pytest_halide_tune.schedule.directives import UnreplayableError
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.tune.kernel_use import kernels_of
from pytest_halide_tune.tune.outcome import Outcome
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.verify.verification import Placement


def profiled(prepared: PreparedVariant, candidate: Candidate) -> ProfiledBuild:
    """An autoscheduler's answer is replayed, since it may take minutes to give it again."""
    recipe, signature = candidate.recipe, prepared.context.inspector.signature(candidate.code)
    if not (recipe.is_manual or recipe.edited) and (tree := Editor(prepared).tree_of(recipe)):
        with suppress(TuneError):
            return build_profiled(prepared.builder, Editor(prepared).recipe(recipe, tree), signature)
    return build_profiled(prepared.builder, recipe, signature)


def profile_pair(
    prepared: PreparedVariant,
    today: Row,
    earlier: Row | None = None,
    earlier_seconds: float | None = None,
    earlier_build: Callable[[], ProfiledBuild] | None = None,
) -> Profile:
    """`earlier` is None if that code was not raced, though it may still be had."""
    makers: list[Callable[[], ProfiledBuild]] = [partial(profiled, prepared, today.candidate)]
    makers += filter(None, [earlier_build])

    def attempt(make: Callable[[], ProfiledBuild]) -> ProfiledBuild | TuneError:
        try:
            return make()
        except TuneError as error:
            return error

    prepared.context.say("profiling")
    entrants, gaps = [], []
    sides = (("today's code", today, today.seconds), ("the earlier code", earlier, earlier_seconds or 0.0))
    for (label, row, seconds), build in zip(sides, prepared.context.executor.map(attempt, makers), strict=False):
        kernels = row.candidate.code if row and row.placement is not Placement.CPU else None
        if isinstance(build, TuneError):
            lost = "The definitions" if kernels else "The stages' times and the definitions"
            gaps.append(f"{lost} of {label} can't be had: {str(build).rstrip('.')}.")
        entrants.append(Entrant(seconds, kernels, None if isinstance(build, TuneError) else build))
    return profiling.profile(prepared, entrants[0], entrants[1] if earlier_build else None, tuple(gaps))


@contextmanager
def _sparing_the_verdict(outcome: Outcome, doing: str) -> Iterator[None]:
    """A pipeline that our own code trips over still has its verdict and its baseline."""
    try:
        yield
    except (TuneError, OSError):
        raise
    except Exception as error:
        outcome.remarks.warnings.append(f"{doing} failed, by a fault in halide-tune: {error!r}. The verdict stands.")


@dataclass(frozen=True)
class Explainer:
    prepared: PreparedVariant
    task: Task
    baseline: Baseline | None
    earlier: Mapping[Role, EarlierCode]
    _profiled: dict[Role, ProfiledBuild | None] = field(default_factory=dict)

    def with_costs(self, outcome: Outcome) -> Outcome:
        rows = list(filter(None, map(outcome.row, GATED)))
        today = {row.role: costs.measure(self.prepared, row.candidate) for row in rows}
        changes = {
            row.role: costs.compare(
                today[row.role],
                costs.of_earlier(self.prepared, self.earlier[row.role]),
                self.task.gate,
                partial(self._race_compiling, row),
            )
            for row in rows
            if row.role in self.earlier
        }
        return replace(outcome, costs=today, cost_changes=changes)

    def completed(self, outcome: Outcome, role: Role, record: Record) -> Record:
        """With what a later run needs to explain itself, when today's sources may be gone."""
        objects, own = self.prepared.context.store.objects, outcome.costs[role]
        if record.costs is None or replace(record.costs, compile_seconds=own.compile_seconds) != own:
            record = replace(record, costs=own)
        if role not in self._profiled:
            self._profiled[role] = None
            self.prepared.context.say("building a profiled copy for the baseline")
            with suppress(TuneError), _sparing_the_verdict(outcome, f"Recording the stages of {role.value}"):
                self._profiled[role] = profiled(self.prepared, record.candidate)
        if role is Role.TUNED and self.prepared.tree.file_of(self.prepared.variant).endswith(".py"):
            record = replace(record, python=self._as_python(record.candidate))
        build = self._profiled[role]
        return replace(record, profiled=build.code, outline=build.keep(objects)) if build else record

    def _as_python(self, candidate: Candidate) -> tuple[str, ...]:
        """Empty for a manual schedule, and for one that can't be replayed."""
        model = self.prepared.builder.model(recipe := candidate.recipe)
        if isinstance(model, Model) and (recipe.edited or not recipe.is_manual):
            with suppress(UnreplayableError):
                return tuple(printing.as_python(candidate.scheduling_calls(model), model))
        return ()

    def with_profiles(self, outcome: Outcome) -> Outcome:
        profiles, done = {}, dict[object, Profile]()
        for row in filter(None, map(outcome.row, GATED)):
            judgement = outcome.judgements[row.role]
            is_failing = judgement.verdict is Verdict.REGRESSED and not self.task.gate.update
            if not (is_failing or self.task.profile):
                continue
            # Tuned is often manual's own.
            with _sparing_the_verdict(outcome, f"Profiling {row.role.value}"):
                if (pair := (row.candidate.code, judgement.earlier and judgement.earlier.code)) not in done:
                    done[pair] = self._profile(outcome, row)
                profiles[row.role] = done[pair]
        return replace(outcome, profiles=profiles)

    def _profile(self, outcome: Outcome, row: Row) -> Profile:
        judgement = outcome.judgements[row.role]
        if judgement.ratio is None or judgement.same_code or self.earlier[row.role].workload:
            return profile_pair(self.prepared, row)
        earlier = outcome.row(EARLIER_OF[row.role]), row.seconds / judgement.ratio.value
        return profile_pair(self.prepared, row, *earlier, partial(self._earlier_build, row.role))

    def with_advice(self, outcome: Outcome) -> Outcome:
        tuned, editor, builder = outcome.row(Role.TUNED), Editor(self.prepared), self.prepared.builder
        if not (tuned and (recipe := tuned.candidate.recipe).is_manual and recipe.edited):
            return outcome
        with _sparing_the_verdict(outcome, "Writing the changes as code"):
            manual, edited, model = editor.as_generated(recipe), editor.tree_of(recipe), builder.model(recipe)
            if manual and edited and isinstance(model, Model):
                owner = "self." * bool(builder.generator.arguments)
                outputs = ", ".join(owner + plain_name(func.name) for func in model.funcs if func.is_output)
                buffers = (plain_name(func.name).removesuffix("_im") for func in model.funcs if func.is_input)
                inputs = ", ".join(owner + name for name in buffers)
                is_python = self.prepared.tree.file_of(self.prepared.variant).endswith(".py")
                code = code_to_paste(manual, edited, model, inputs=inputs, outputs=outputs, is_python=is_python)
                return replace(outcome, advice=tuple(code))
        return outcome

    def with_kernels(self, outcome: Outcome) -> Outcome:
        with _sparing_the_verdict(outcome, "Listing the kernels"):
            rows = filter(None, map(outcome.row, GATED))
            return replace(outcome, kernels={row.role: kernels_of(self.prepared, row.candidate) for row in rows})
        return outcome

    def with_limit(self, outcome: Outcome) -> Outcome:
        try:
            with _sparing_the_verdict(outcome, "Estimating the device's limit"):
                outcome = replace(outcome, limit=roofline.estimate(self.prepared, outcome.rows[0].candidate.recipe))
        except TuneError as error:
            if self.task.profile:
                outcome.remarks.notes.append(f"Its share of the device's limit is not known: {error}.")
        return outcome

    def _source(self, role: Role) -> PreparedVariant | None:
        earlier = self.earlier[role]
        if earlier.source or not (self.baseline and earlier.record):
            return earlier.source
        stored, recipe = earlier.record.costs, earlier.record.candidate.recipe
        if stored and stored.pipeline == self.prepared.builder.key(recipe):
            return self.prepared
        return source_of(self.prepared, self.baseline, earlier.record)

    def _earlier_build(self, role: Role) -> ProfiledBuild:
        record, candidate = self.earlier[role].record, self.earlier[role].candidate
        objects = self.prepared.context.store.objects
        is_as_stored = record and candidate and record.candidate.code == candidate.code
        if record and is_as_stored and (kept := ProfiledBuild.kept(objects, record.profiled, record.outline)):
            return kept
        if candidate and (then := self._source(role)):
            return profiled(then, candidate)
        why = "the store has lost them" if record and record.profiled else "its baseline was recorded without them"
        raise TuneError(f"{why}, and no commit that git has builds to the same bytes. --halide-update records them")

    def _race_compiling(self, row: Row, threshold: float) -> CostChange | None:
        earlier, today = self.earlier[row.role], row.candidate
        if earlier.candidate is None or earlier.obstacle:
            return None
        stored = earlier.record.costs.pipeline if earlier.record and earlier.record.costs else ""
        pipeline = earlier.source.builder.key(earlier.candidate.recipe) if earlier.source else stored
        if (pipeline, earlier.candidate.code) == (self.prepared.builder.key(today.recipe), today.code):
            return CostChange(Cost.COMPILING, None, None, threshold, Verdict.UNCHANGED)
        if (then := self._source(row.role)) is None:
            return None
        return costs.race_compiling(((self.prepared, today), (then, earlier.candidate)), threshold, self.task.gate)
