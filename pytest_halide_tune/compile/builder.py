"""Builds candidates in children, unless the cache already has them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.candidate import Algorithm, Candidate
from pytest_halide_tune.compile.externs import Externs
from pytest_halide_tune.compile.pipelines import Pipelines
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.executor.local.executor import Executor, never, usable_memory
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.frontend.interface import BuildRequest, CachedFailure, Compiled, Profiled, ScheduleFile
from pytest_halide_tune.frontend.jobs import BuildJob
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import Estimates
from pytest_halide_tune.schedule import directives, printing, reduction_order
from pytest_halide_tune.schedule.directives import UnreplayableError
from pytest_halide_tune.schedule.lifting import lift
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store

# For the jobs that every candidate depends on, which --halide-build-timeout is not about.
_SHARED_JOB_SECONDS = 300
# With no schedule everything is inlined. Past this many copies of a Func it is not tried, and otherwise this long.
_MOST_INLINED_COPIES = 100_000
_UNSCHEDULED_SECONDS = 15.0


@dataclass(frozen=True)
class Build:
    candidate: Candidate
    # The name of its featurization among the store's objects, if it has one.
    features: str = ""
    # Its schedule, unless that is the generator's own, or can't be lifted.
    tree: Tree | None = None
    # How long it took to make, and the processor's time for compiling alone.
    seconds: float = 0.0
    compile_seconds: float = 0.0
    # Of a profiled build that was rescheduled.
    model: Model | None = None
    # How its schedule changes the order of a reduction that must keep it. Then it is never to be chosen.
    reordering: str = ""
    profiled: Profiled = ""


class Builder:
    def __init__(self, store: Store, executor: Executor, limits: Limits) -> None:
        self.limits = limits
        self._store = store
        self._executor = executor
        self.shared_limits = Limits(max(_SHARED_JOB_SECONDS, limits.seconds), usable_memory())
        self.pipelines = Pipelines(store, executor, limits, self.shared_limits)
        self._externs = Externs(store, executor)

    def forget(self) -> None:
        """Between tasks, since a test may change what a generator reads or calls."""
        self.pipelines.forget()
        self._externs.forget()

    def build(
        self,
        tree: SourceTree,
        variant: Variant,
        recipe: Recipe,
        target: str,
        estimates: Estimates | None = None,
        give_up: Callable[[], bool] = never,
        known: Collection[str] = (),
        *,
        patient: bool = False,
        wide: bool = False,
        perturbation: int = 0,
        profiled: Profiled = "",
    ) -> Build | Failure:
        """A schedule whose featurization is among the `known` need not be compiled.

        A generator with no schedule gets little time for its manual build, unless that is to be `patient`. A `wide`
        build computes in float64.
        """
        request = self.pipelines.request_for(tree, variant, recipe, target, estimates)
        request = replace(request, wide=wide, perturbation=perturbation, profiled=profiled)
        built = self._build(tree, request, recipe, give_up, known, patient=patient)
        if isinstance(built, Failure):
            return built
        return replace(built, candidate=self._with_externs(tree, variant, built.candidate))

    def algorithm(self, tree: SourceTree, variant: Variant, target: str) -> Algorithm:
        may_call_others = tree.library(variant) or tree.extras_of(variant).externs
        # Linking finds out which it calls.
        if may_call_others and isinstance(self.build(tree, variant, MANUAL, target), Failure):
            self.build(tree, variant, self.pipelines.breadth_first(tree, variant, target) or MANUAL, target)
        on_device = digest.of_values(
            self.pipelines.definitions(tree, variant, target), self._externs.linked(tree, variant)
        )
        portable = digest.of_values(self.pipelines.definitions(tree, variant, "-".join(target.split("-")[:3])))
        return Algorithm(digest.short(on_device), digest.short(portable))

    def _with_externs(self, tree: SourceTree, variant: Variant, candidate: Candidate) -> Candidate:
        headers = self.pipelines.halide(tree, variant).headers
        return replace(candidate, code=self._externs.link(tree, variant, candidate.code, headers))

    def _build(
        self,
        tree: SourceTree,
        request: BuildRequest,
        recipe: Recipe,
        give_up: Callable[[], bool],
        known: Collection[str],
        *,
        patient: bool,
    ) -> Build | Failure:
        variant, target = request.variant, request.target
        if isinstance(fingerprint := self.pipelines.fingerprint(tree, request, give_up), Failure):
            return fingerprint
        key = [self.pipelines.key(tree, request), target, request.estimates, recipe, files_named_by(recipe, tree)]
        key += ["wide", request.perturbation] * request.wide + [request.profiled]
        cached = self._store.cache.get(Build, key)
        if cached and self.has(cached.candidate.code) and self._store.objects.intact(*filter(None, [cached.features])):
            return cached
        if not patient and (refusal := self._store.cache.get(CachedFailure, key)):
            return refusal.failure
        if isinstance(completed := self._complete(tree, request, recipe), Failure):
            return completed
        job = self._job(tree, replace(completed[0], known=tuple(known)), fingerprint)
        is_unscheduled = recipe == MANUAL and self.pipelines.is_unscheduled(tree, variant, target)
        start = self._executor.own_clock()
        if is_unscheduled:
            compiled = self._build_unscheduled(job, give_up, patient=patient)
        else:
            compiled = self._executor.run(job, self.limits, give_up=give_up)
        if isinstance(compiled, Failure):
            return compiled
        seconds = self._executor.own_clock() - start
        made: Build | CachedFailure = (
            compiled
            if isinstance(compiled, CachedFailure)
            else replace(self._keep(tree, job.request, recipe, compiled, completed[1]), seconds=seconds)
        )
        # Otherwise the generator gives another pipeline each time, or was edited just now.
        if compiled.fingerprint == fingerprint:
            self._store.cache.put(key, made)
        return made.failure if isinstance(made, CachedFailure) else made

    def apply(
        self, tree: SourceTree, request: BuildRequest, recipe: Recipe, applied: ScheduleFile, kept: tuple[str, ...]
    ) -> Candidate | Failure:
        """Build with an exported schedule file in place of the autoscheduler. It is never cached."""
        request = replace(request, applied=applied, remove_schedule=self._is_scheduled(tree, request), kept=kept)
        if isinstance(compiled := self._compile(tree, request, HALIDE_TUNE_SCHEDULE=applied.name), Failure):
            return compiled
        return self._with_externs(tree, request.variant, self._keep(tree, request, recipe, compiled, []).candidate)

    def compile_seconds(self, tree: SourceTree, request: BuildRequest, recipe: Recipe) -> float | Failure:
        """Builds it once more, and keeps nothing."""
        if isinstance(completed := self._complete(tree, request, recipe), Failure):
            return completed
        return compiled if isinstance(compiled := self._compile(tree, completed[0]), Failure) else compiled.seconds

    def _compile(self, tree: SourceTree, request: BuildRequest, **environment: str) -> Compiled | Failure:
        if isinstance(fingerprint := self.pipelines.fingerprint(tree, request), Failure):
            return fingerprint
        compiled = self._executor.run(self._job(tree, request, fingerprint), self.limits, environment=environment)
        return compiled.failure if isinstance(compiled, CachedFailure) else compiled

    def has(self, code: Code) -> bool:
        return self._store.objects.intact(code.pipeline, code.runtime)

    def _job(self, tree: SourceTree, request: BuildRequest, fingerprint: str) -> BuildJob:
        reader = self.pipelines.reader(tree, request.variant)
        return BuildJob(tree, request, self.pipelines.cpp_generator(tree, request.variant), reader, fingerprint)

    def _build_unscheduled(
        self, job: BuildJob, give_up: Callable[[], bool], *, patient: bool
    ) -> Compiled | CachedFailure | Failure:
        model = self.pipelines.model(job.tree, job.request)
        if isinstance(model, Model) and model.inlined_copies > _MOST_INLINED_COPIES:
            why = f"would hold {model.inlined_copies:.1e} copies of one Func"
        else:
            limits = (
                self.limits if patient else replace(self.limits, seconds=min(self.limits.seconds, _UNSCHEDULED_SECONDS))
            )
            compiled = self._executor.run(job, limits, give_up=give_up)
            if not (isinstance(compiled, Failure) and compiled.kind in (FailureKind.TIMEOUT, FailureKind.MEMORY)):
                return compiled
            why = f"does not compile soon enough ({compiled.message})"
            if limits.seconds < _UNSCHEDULED_SECONDS:  # The user's own limit, which the next run may not have.
                return Failure(FailureKind.UNSCHEDULED, f"fully inlined, it {why}")
        return CachedFailure(Failure(FailureKind.UNSCHEDULED, f"fully inlined, it {why}"), job.fingerprint)

    def _keep(
        self, tree: SourceTree, request: BuildRequest, recipe: Recipe, compiled: Compiled, edited: list[str]
    ) -> Build:
        objects = self._store.objects
        code = Code(objects.add(compiled.object_code), self.pipelines.runtime(tree, request.variant, request.target))
        candidate = Candidate(recipe, code, tuple(edited or compiled.schedule.strip().splitlines()))
        lifted, reordering = None, ""
        if compiled.model:
            blank = self.pipelines.model(tree, replace(request.for_reading, estimates=request.estimates))
            if isinstance(blank, Model):
                # An autoscheduler's rfactor makes Funcs that a tree has no place for.
                if {func.name for func in compiled.model.funcs} <= {func.name for func in blank.funcs}:
                    lifted = lift(compiled.model, blank)
                    # Replaying leaves a kept Func as the generator made it, which would lose its new schedule.
                    kept = [{node.name for node in tree.nodes if node.is_kept} for tree in (lifted, lift(blank))]
                    lifted = lifted if kept[0] <= kept[1] else None
                reordering = reduction_order.reordering(
                    blank, compiled.model, directives.from_lines(recipe.edited, blank)
                )
        features = objects.add(compiled.featurization) if compiled.featurization else ""
        model = compiled.model if request.profiled == "funcs" else None
        return Build(
            candidate,
            features,
            lifted,
            compile_seconds=compiled.seconds,
            model=model,
            reordering=reordering,
            profiled=request.profiled,
        )

    def _is_scheduled(self, tree: SourceTree, request: BuildRequest) -> bool:
        model = self.pipelines.model(tree, request.for_reading)
        return isinstance(model, Model) and model.is_scheduled

    def _complete(
        self, tree: SourceTree, request: BuildRequest, recipe: Recipe
    ) -> tuple[BuildRequest, list[str]] | Failure:
        """The request with what the recipe only refers to; and an edited schedule's source."""
        if recipe.is_manual and not recipe.edited:
            return request, []
        files = {name: Path(tree.root, path) for name, path in recipe.files.items()}
        request = replace(request, files=files, remove_schedule=self._is_scheduled(tree, request))
        if recipe.weights:
            if (content := self._store.weights.find(recipe.weights)) is None:
                return Failure(FailureKind.AUTOSCHEDULER, f"the store no longer has the weights {recipe.weights}")
            request = replace(request, weights=content.hex())
        if not (recipe.inline or recipe.edited):
            return request, []
        if isinstance(model := self.pipelines.model(tree, request.for_reading), Failure):
            return model
        if recipe.inline:
            return replace(request, inline=model.pointwise), []
        try:
            schedule = directives.from_lines(recipe.edited, model)
        except UnreplayableError as error:
            return Failure(FailureKind.AUTOSCHEDULER, f"the edited schedule no longer applies: {error}")
        steps, kept = directives.steps(schedule, model), directives.kept(schedule)
        return replace(request, replay=steps, kept=kept), printing.as_cpp(schedule, model)


def files_named_by(recipe: Recipe, tree: SourceTree) -> dict[str, str | None]:
    """Digests of the weights and other files that the autoscheduler opens by itself."""
    return {name: digest.of_file(Path(tree.root, name)) for name in recipe.files.values()}
