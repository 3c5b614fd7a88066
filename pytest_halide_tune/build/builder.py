"""Builds candidates in children, unless the cache already has them."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.build.candidate import Algorithm, Candidate
from pytest_halide_tune.build.externs import Externs
from pytest_halide_tune.build.pipelines import Pipelines
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.generators.front_end import (
    Applied,
    BuildRequest,
    Compiled,
    Refusal,
)
from pytest_halide_tune.generators.jobs import BuildJob, RuntimeJob
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.jobs.executor import Executor, never, usable_memory
from pytest_halide_tune.jobs.process import Limits
from pytest_halide_tune.pipeline import directives, reductions, source
from pytest_halide_tune.pipeline.directives import Directive, UnreplayableError
from pytest_halide_tune.pipeline.lifting import lift
from pytest_halide_tune.pipeline.model import Model
from pytest_halide_tune.pipeline.signature import Estimates
from pytest_halide_tune.pipeline.tree import Tree
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store

# These say nothing about the runtime, which does not even compile under strict_float.
_PIPELINE_FEATURES = ("strict_float", "no_asserts", "no_bounds_query", "no_runtime", "user_context")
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


@dataclass(frozen=True)
class Runtime:
    name: str


class Builder:
    def __init__(self, store: Store, executor: Executor, limits: Limits) -> None:
        self.limits = limits
        self._store = store
        self._executor = executor
        self.shared_limits = Limits(max(_SHARED_JOB_SECONDS, limits.seconds), usable_memory())
        self._runtime_lock = threading.Lock()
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
        profiled: bool = False,
    ) -> Build | Failure:
        """A schedule whose featurization is among the `known` need not be compiled.

        A generator with no schedule gets little time for its manual build, unless that is to be `patient`. A `wide`
        build computes in float64. It needs the reader, as a `profiled` one does.
        """
        request = self.request_for(tree, variant, recipe, target, estimates)
        request = replace(request, wide=wide, perturbation=perturbation, profiled=profiled)
        built = self._build(tree, request, recipe, give_up, known, patient=patient)
        if isinstance(built, Failure):
            return built
        return replace(built, candidate=self._with_externs(tree, variant, built.candidate))

    def algorithm(self, tree: SourceTree, variant: Variant, target: str) -> Algorithm | None:
        """None without the reader."""
        if self.pipelines.reader(tree, variant) is None:
            return None
        may_call_others = tree.library(variant) or tree.extras_of(variant).externs
        # Linking finds out which it calls.
        if may_call_others and isinstance(self.build(tree, variant, MANUAL, target), Failure):
            self.build(tree, variant, self.breadth_first(tree, variant, target) or MANUAL, target)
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
        if request.autoscheduler or recipe.edited:
            key.append(self.pipelines.reader(tree, variant) is None)
        key += ["wide", request.perturbation] * request.wide + ["profiled"] * request.profiled
        cached = self._store.cache.get(Build, key)
        if cached and self.has(cached.candidate.code) and self._store.objects.intact(*filter(None, [cached.features])):
            return cached
        if not patient and (refusal := self._store.cache.get(Refusal, key)):
            return refusal.failure
        if isinstance(completed := self._complete(tree, request, recipe), Failure):
            return completed
        job = self._job(tree, replace(completed[0], known=tuple(known)), fingerprint)
        is_unscheduled = recipe == MANUAL and self.is_unscheduled(tree, variant, target)
        start = self._executor.own_clock()
        if is_unscheduled:
            compiled = self._build_unscheduled(job, give_up, patient=patient)
        else:
            compiled = self._executor.run(job, self.limits, give_up=give_up)
        if isinstance(compiled, Failure):
            return compiled
        seconds = self._executor.own_clock() - start
        made: Build | Refusal = (
            compiled
            if isinstance(compiled, Refusal)
            else replace(self._keep(job, recipe, compiled, completed[1]), seconds=seconds)
        )
        # Otherwise the generator gives another pipeline each time, or was edited just now.
        if compiled.fingerprint == fingerprint:
            self._store.cache.put(key, made)
        return made.failure if isinstance(made, Refusal) else made

    def apply(
        self, tree: SourceTree, request: BuildRequest, recipe: Recipe, applied: Applied, kept: tuple[str, ...]
    ) -> Candidate | Failure:
        """Build with an exported schedule file in place of the autoscheduler. It is never cached."""
        if isinstance(fingerprint := self.pipelines.fingerprint(tree, request), Failure):
            return fingerprint
        request = replace(request, applied=applied, remove_schedule=self._is_scheduled(tree, request), kept=kept)
        job = self._job(tree, request, fingerprint)
        compiled = self._executor.run(job, self.limits, environment={"HALIDE_TUNE_SCHEDULE": applied.name})
        if not isinstance(compiled, Compiled):
            return compiled.failure if isinstance(compiled, Refusal) else compiled
        return self._with_externs(tree, request.variant, self._keep(job, recipe, compiled, []).candidate)

    def compile_seconds(self, tree: SourceTree, request: BuildRequest, recipe: Recipe) -> float | Failure:
        """Builds it once more, and keeps nothing."""
        if isinstance(fingerprint := self.pipelines.fingerprint(tree, request), Failure):
            return fingerprint
        if isinstance(completed := self._complete(tree, request, recipe), Failure):
            return completed
        compiled = self._executor.run(self._job(tree, completed[0], fingerprint), self.limits)
        if isinstance(compiled, Compiled):
            return compiled.seconds
        return compiled.failure if isinstance(compiled, Refusal) else compiled

    def request_for(
        self, tree: SourceTree, variant: Variant, recipe: Recipe, target: str, estimates: Estimates | None = None
    ) -> BuildRequest:
        if not recipe.is_manual:
            return BuildRequest(variant, target, recipe.scheduler, recipe.params, estimates or {})
        if recipe.knobs:
            offered = self.pipelines.generator(tree, variant).parameters
            knobs = {name: value for name, value in recipe.knobs.items() if name in offered}
            variant = replace(variant, params=variant.params | knobs)
        if recipe.edited and self.pipelines.reader(tree, variant) is None:
            # Nothing can take the manual schedule off, so the generator is asked to leave it out.
            return BuildRequest(variant, target, "Mullapudi2016")
        return BuildRequest(variant, target)

    def has(self, code: Code) -> bool:
        return self._store.objects.intact(code.pipeline, code.runtime)

    def is_unscheduled(self, tree: SourceTree, variant: Variant, target: str) -> bool:
        """Whether the generator leaves everything inline, for this target."""
        manual = BuildRequest(variant, target)
        if isinstance(model := self.pipelines.model(tree, manual), Failure):
            return False
        if model.is_whole:
            return not model.is_scheduled
        # Without the reader: it does nothing else under an autoscheduler, and one that refuses any schedule takes it.
        strict = Recipe("Mullapudi2016")
        same = self.pipelines.key(tree, manual) == self.pipelines.key(
            tree, BuildRequest(variant, target, strict.scheduler)
        )
        return same and isinstance(self.build(tree, variant, strict, target), Build)

    def breadth_first(
        self, tree: SourceTree, variant: Variant, target: str, *, of_manual: bool = False
    ) -> Recipe | None:
        """Each Func whole, in plain loops: quick to build, and as easy to trust as no schedule at all."""
        blank = MANUAL if of_manual else Recipe("Mullapudi2016")
        model = self.pipelines.model(tree, self.request_for(tree, variant, blank, target))
        if isinstance(model, Failure) or not model.is_whole:
            return None
        calls = tuple(Directive(func.name, 0, "compute_root") for func in model.funcs if not func.is_input)
        return Recipe(blank.scheduler, edited=directives.to_lines(calls, model))

    def _job(self, tree: SourceTree, request: BuildRequest, fingerprint: str) -> BuildJob:
        reader = self.pipelines.reader(tree, request.variant)
        return BuildJob(tree, request, self.pipelines.cpp_generator(tree, request.variant), reader, fingerprint)

    def _build_unscheduled(
        self, job: BuildJob, give_up: Callable[[], bool], *, patient: bool
    ) -> Compiled | Refusal | Failure:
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
        return Refusal(Failure(FailureKind.UNSCHEDULED, f"fully inlined, it {why}"), job.fingerprint)

    def _keep(self, job: BuildJob, recipe: Recipe, compiled: Compiled, edited: list[str]) -> Build:
        objects = self._store.objects
        code = Code(objects.add(compiled.object_code), self.runtime(job.tree, job.request.variant, job.request.target))
        candidate = Candidate(recipe, code, tuple(edited or compiled.schedule.strip().splitlines()))
        lifted, reordering = None, ""
        if compiled.model:
            blank = self.pipelines.model(job.tree, replace(job.request.for_reading, estimates=job.request.estimates))
            if isinstance(blank, Model):
                lifted = lift(compiled.model, blank)
                reordering = reductions.reordering(blank, compiled.model, directives.from_lines(recipe.edited, blank))
        features = objects.add(compiled.featurization) if compiled.featurization else ""
        model = compiled.model if job.request.profiled else None
        return Build(candidate, features, lifted, compile_seconds=compiled.seconds, model=model, reordering=reordering)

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
        return replace(request, replay=steps, kept=kept), source.as_cpp(schedule, model)

    def runtime(self, tree: SourceTree, variant: Variant, target: str) -> str:
        """The name of its object, from the variant's Halide."""
        target = "-".join(feature for feature in target.split("-") if feature not in _PIPELINE_FEATURES)
        halide = self.pipelines.halide(tree, variant)
        key = [halide.version, halide.digest, target]
        with self._runtime_lock:
            runtime = self._store.cache.get(Runtime, key)
            if runtime is None or not self._store.objects.intact(runtime.name):
                program = None if halide.is_wheel else self.pipelines.program(tree, variant)
                code = self._executor.run(RuntimeJob(target, program), self.shared_limits)
                if isinstance(code, Failure):
                    raise TuneError(f"Halide's runtime does not build for {target}: {code}")
                runtime = Runtime(self._store.objects.add(code))
                self._store.cache.put(key, runtime)
            return runtime.name


def files_named_by(recipe: Recipe, tree: SourceTree) -> dict[str, str | None]:
    """Digests of the weights and other files that the autoscheduler opens by itself."""
    return {name: digest.of_file(Path(tree.root, name)) for name in recipe.files.values()}
