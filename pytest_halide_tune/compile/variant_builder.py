"""Builds one variant's candidates in children, unless the cache already has them."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile import ptx
from pytest_halide_tune.compile.builder import Build, Builder
from pytest_halide_tune.compile.candidate import Algorithm, Candidate
from pytest_halide_tune.compile.pipelines import Pipelines
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.executor.local.executor import never
from pytest_halide_tune.frontend.installation import Installation
from pytest_halide_tune.frontend.interface import (
    NO_SCHEDULE,
    BuildRequest,
    CachedFailure,
    Compiled,
    Profiled,
    ScheduleFile,
)
from pytest_halide_tune.frontend.jobs import BuildJob
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Generator, Variant
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import Estimates
from pytest_halide_tune.schedule import directives, printing, reduction_order
from pytest_halide_tune.schedule.directives import Directive, UnreplayableError
from pytest_halide_tune.schedule.lifting import lift
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.store.objects import Code

# With no schedule everything is inlined. Past this many copies of a Func it is not tried, and otherwise this long.
_MOST_INLINED_COPIES = 100_000
_UNSCHEDULED_SECONDS = 15.0
# Lowering takes time as the square of the root Funcs. Past this many, a plain build inlines what that costs nothing.
_MOST_ROOTS = 64


@dataclass(frozen=True)
class VariantBuilder:
    shared: Builder
    tree: SourceTree
    variant: Variant
    target: str
    # Where the workload differs from the generator's estimates: candidates are scheduled for what is raced.
    estimates: Estimates = field(default_factory=dict)

    @property
    def generator(self) -> Generator:
        return self._pipelines.generator(self.tree, self.variant)

    @property
    def halide(self) -> Installation:
        return self._pipelines.halide(self.tree, self.variant)

    @property
    def is_unscheduled(self) -> bool:
        """Whether the generator leaves everything inline."""
        return isinstance(model := self.model(MANUAL), Model) and not model.is_scheduled

    @property
    def any_model(self) -> Model | None:
        """None if today's sources don't give one, as when stored code is exported."""
        for recipe in (MANUAL, Recipe(NO_SCHEDULE)):
            with suppress(TuneError):
                if isinstance(model := self.model(recipe), Model):
                    return model
        return None

    def model(self, recipe: Recipe, estimates: Estimates | None = None) -> Model | Failure:
        """The pipeline that the recipe would be given, at the generator's own estimates but for these."""
        return self._pipelines.model(self.tree, replace(self._request(recipe).for_reading, estimates=estimates or {}))

    def key(self, recipe: Recipe) -> str:
        """Stands for the pipeline that the recipe would be given."""
        return self._pipelines.key(self.tree, self._request(recipe))

    def breadth_first(self, *, of_manual: bool = False) -> Recipe | None:
        """Every Func at the root, in plain loops: quick to build, and as easy to trust as no schedule at all."""
        scheduler = MANUAL.scheduler if of_manual else NO_SCHEDULE
        if isinstance(model := self.model(Recipe(scheduler)), Failure):
            return None
        stored = [func for func in model.funcs if not func.is_input]
        if len(stored) > _MOST_ROOTS:
            stored = [func for func in stored if not model.is_pointwise(func) or model.callers(func)[1:]]
        if len(stored) > _MOST_ROOTS:
            stored = [func for func in stored if not model.is_pointwise(func)]
        calls = tuple(Directive(func.name, 0, "compute_root") for func in stored)
        return Recipe(scheduler, edited=directives.to_lines(calls, model))

    def algorithm(self) -> Algorithm:
        may_call_others = self.tree.library(self.variant) or self.tree.extras_of(self.variant).externs
        # Linking finds out which it calls.
        if may_call_others and isinstance(self.build(MANUAL), Failure):
            self.build(self.breadth_first() or MANUAL)
        on_device = digest.of_values(self._definitions(), self.shared.externs.linked(self.tree, self.variant))
        portable = digest.of_values(replace(self, target="-".join(self.target.split("-")[:3]))._definitions())
        return Algorithm(digest.short(on_device), digest.short(portable))

    def build(
        self,
        recipe: Recipe,
        give_up: Callable[[], bool] = never,
        *,
        known: Collection[str] = (),
        patient: bool = False,
        wide: bool = False,
        perturbation: int = 0,
        profiled: Profiled = "",
    ) -> Build | Failure:
        """A schedule whose featurization is among the `known` need not be compiled.

        A generator with no schedule gets little time for its manual build, unless that is to be `patient`. A `wide`
        build computes in float64.
        """
        request = replace(self._request(recipe), wide=wide, perturbation=perturbation, profiled=profiled)
        if isinstance(build := self._build(replace(request, known=tuple(known)), recipe, give_up, patient), Failure):
            return build
        return replace(build, candidate=self._with_externs(build.candidate))

    def apply(self, recipe: Recipe, applied: ScheduleFile, kept: tuple[str, ...]) -> Candidate | Failure:
        """Build with an exported schedule file in place of the recipe's schedule. It is never cached."""
        request = self._request(bare := recipe.bare)
        request = replace(request, applied=applied, remove_schedule=self._is_scheduled(bare), kept=kept)
        if isinstance(compiled := self._compile(request, HALIDE_TUNE_SCHEDULE=applied.name), Failure):
            return compiled
        return self._with_externs(Candidate(recipe, self._keep(compiled, self._register_limits(recipe)), ()))

    def compile_seconds(self, recipe: Recipe) -> float | Failure:
        """Builds it once more, and keeps nothing."""
        if isinstance(completed := self._complete(self._request(recipe), recipe), Failure):
            return completed
        return compiled if isinstance(compiled := self._compile(completed[0]), Failure) else compiled.seconds

    @property
    def _pipelines(self) -> Pipelines:
        return self.shared.pipelines

    def _request(self, recipe: Recipe) -> BuildRequest:
        if not recipe.is_manual:
            return BuildRequest(self.variant, self.target, recipe.scheduler, recipe.params, self.estimates)
        knobs = {name: value for name, value in recipe.knobs.items() if name in self.generator.parameters}
        return BuildRequest(replace(self.variant, params=self.variant.params | knobs), self.target)

    def _definitions(self) -> list[object]:
        """Stand for what the generator computes, with and without an autoscheduler: it may define either otherwise."""
        models = map(self.model, (MANUAL, Recipe(NO_SCHEDULE)))
        is_strict = self._pipelines.is_strict(self.tree, self._request(MANUAL))
        return [is_strict, *(isinstance(model, Model) and model.definitions for model in models)]

    def _is_scheduled(self, recipe: Recipe) -> bool:
        return isinstance(model := self.model(recipe), Model) and model.is_scheduled

    def _with_externs(self, candidate: Candidate) -> Candidate:
        code = self.shared.externs.link(self.tree, self.variant, candidate.code, self.halide.headers)
        return replace(candidate, code=code)

    def _build(
        self, request: BuildRequest, recipe: Recipe, give_up: Callable[[], bool], patient: bool
    ) -> Build | Failure:
        store, executor = self.shared.store, self.shared.executor
        if isinstance(fingerprint := self._pipelines.fingerprint(self.tree, request, give_up), Failure):
            return fingerprint
        key = [self.key(recipe), self.target, request.estimates, recipe, files_named_by(recipe, self.tree)]
        key += [request.wide, request.perturbation, request.profiled]
        cached = store.cache.get(Build, key)
        if cached and self.shared.has(cached.candidate.code) and store.objects.intact(*filter(None, [cached.features])):
            return cached
        if not patient and (refusal := store.cache.get(CachedFailure, key)):
            return refusal.failure
        if isinstance(completed := self._complete(request, recipe), Failure):
            return completed
        job, start = self._job(completed[0], fingerprint), executor.own_clock()
        if recipe == MANUAL and self.is_unscheduled:
            compiled = self._build_unscheduled(job, give_up, patient=patient)
        else:
            compiled = executor.run(job, self.shared.limits, give_up=give_up)
        if isinstance(compiled, Failure):
            return compiled
        seconds = executor.own_clock() - start
        made = (
            self._as_build(request, recipe, compiled, completed[1], seconds)
            if isinstance(compiled, Compiled)
            else compiled
        )
        # Otherwise the generator gives another pipeline each time, or was edited just now.
        if compiled.fingerprint == fingerprint:
            store.cache.put(key, made)
        return made.failure if isinstance(made, CachedFailure) else made

    def _compile(self, request: BuildRequest, **environment: str) -> Compiled | Failure:
        if isinstance(fingerprint := self._pipelines.fingerprint(self.tree, request), Failure):
            return fingerprint
        compiled = self.shared.executor.run(
            self._job(request, fingerprint), self.shared.limits, environment=environment
        )
        return compiled.failure if isinstance(compiled, CachedFailure) else compiled

    def _job(self, request: BuildRequest, fingerprint: str) -> BuildJob:
        reader = self._pipelines.reader(self.tree, self.variant)
        return BuildJob(self.tree, request, self._pipelines.driver(self.tree, self.variant), reader, fingerprint)

    def _build_unscheduled(
        self, job: BuildJob, give_up: Callable[[], bool], *, patient: bool
    ) -> Compiled | CachedFailure | Failure:
        if isinstance(model := self.model(MANUAL), Model) and model.inlined_copies > _MOST_INLINED_COPIES:
            why = f"would hold {model.inlined_copies:.1e} copies of one Func"
        else:
            limits = self.shared.limits
            limits = limits if patient else replace(limits, seconds=min(limits.seconds, _UNSCHEDULED_SECONDS))
            compiled = self.shared.executor.run(job, limits, give_up=give_up)
            if not (isinstance(compiled, Failure) and compiled.kind in (FailureKind.TIMEOUT, FailureKind.MEMORY)):
                return compiled
            why = f"does not compile soon enough ({compiled.message})"
            if limits.seconds < _UNSCHEDULED_SECONDS:  # The user's own limit, which the next run may not have.
                return Failure(FailureKind.UNSCHEDULED, f"fully inlined, it {why}")
        return CachedFailure(Failure(FailureKind.UNSCHEDULED, f"fully inlined, it {why}"), job.fingerprint)

    def _register_limits(self, recipe: Recipe) -> dict[str, int]:
        if recipe.edited and isinstance(model := self.model(recipe), Model):
            return directives.register_limits(directives.from_lines(recipe.edited, model))
        return {}

    def _keep(self, compiled: Compiled, limits: dict[str, int]) -> Code:
        code = ptx.with_register_limits(compiled.object_code, limits)
        runtime = self._pipelines.runtime(self.tree, self.variant, self.target)
        return Code(self.shared.store.objects.add(code), runtime)

    def _as_build(
        self, request: BuildRequest, recipe: Recipe, compiled: Compiled, edited: list[str], seconds: float
    ) -> Build:
        limits = self._register_limits(recipe)
        candidate = Candidate(
            recipe, self._keep(compiled, limits), tuple(edited or compiled.schedule.strip().splitlines())
        )
        tree, reordering = None, ""
        if compiled.model and isinstance(blank := self.model(recipe, request.estimates), Model):
            if tree := _replayable(compiled.model, blank):
                tree = tree.with_nodes(replace(node, registers=limits.get(node.name, 0)) for node in tree.nodes)
            reordering = reduction_order.reordering(blank, compiled.model, directives.from_lines(recipe.edited, blank))
        features = self.shared.store.objects.add(compiled.featurization) if compiled.featurization else ""
        model = compiled.model if request.profiled == "funcs" else None
        return Build(candidate, features, tree, seconds, compiled.seconds, model, reordering)

    def _complete(self, request: BuildRequest, recipe: Recipe) -> tuple[BuildRequest, list[str]] | Failure:
        """The request with what the recipe only refers to; and an edited schedule's source."""
        if recipe.is_manual and not recipe.edited:
            return request, []
        files = {name: Path(self.tree.root, path) for name, path in recipe.files.items()}
        request = replace(request, files=files, remove_schedule=self._is_scheduled(recipe))
        if recipe.weights:
            if (content := self.shared.store.weights.find(recipe.weights)) is None:
                return Failure(FailureKind.AUTOSCHEDULER, f"the store no longer has the weights {recipe.weights}")
            request = replace(request, weights=content)
        if not (recipe.inline or recipe.edited):
            return request, []
        if isinstance(model := self.model(recipe), Failure):
            return model
        if recipe.inline:
            return replace(request, inline=model.pointwise), []
        try:
            schedule = directives.from_lines(recipe.edited, model)
        except UnreplayableError as error:
            return Failure(FailureKind.AUTOSCHEDULER, f"the edited schedule no longer applies: {error}")
        steps, kept = directives.steps(schedule, model), directives.kept(schedule)
        return replace(request, replay=steps, kept=kept), printing.as_cpp(schedule, model)


def _replayable(scheduled: Model, blank: Model) -> Tree | None:
    # An autoscheduler's rfactor makes Funcs that a tree has no place for.
    if not {func.name for func in scheduled.funcs} <= {func.name for func in blank.funcs}:
        return None
    # Replaying leaves a kept Func as the generator made it, which would lose its new schedule.
    tree, own = lift(scheduled, blank), {node.name for node in lift(blank).nodes if node.is_kept}
    return tree if all(node.name in own for node in tree.nodes if node.is_kept) else None


def files_named_by(recipe: Recipe, tree: SourceTree) -> dict[str, str | None]:
    """Digests of the weights and other files that the autoscheduler opens by itself."""
    return {name: digest.of_file(Path(tree.root, name)) for name in recipe.files.values()}
