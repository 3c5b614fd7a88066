"""One variant's part in retraining: it makes samples, and tries weights out."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import Autoscheduler, Recipe
from pytest_halide_tune.measure.screen import Entry, ScreenResult
from pytest_halide_tune.retrain.sample_file import Sample
from pytest_halide_tune.retrain.samples import Provenance, Samples
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.database import prebuilt
from pytest_halide_tune.search.database.database import Database
from pytest_halide_tune.search.engine.screening import THOROUGH, screen
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

# A probe gets this many times as long to verify as the typical one, and at least the seconds below.
_PATIENCE = (8, 10.0)


@dataclass(frozen=True)
class TrainingVariant:
    name: str
    prepared: PreparedVariant
    task: Task
    autoscheduler: Autoscheduler
    # Gives the command that builds and times a recipe again.
    repeat: Callable[[Recipe], str]
    # The key of its search in the database, if it had one.
    search: str
    _known: dict[str, Provenance] = field(default_factory=dict)

    def one_shot(self, weights: str) -> Recipe:
        """The search that a later run would make with these weights."""
        settings = replace(self.task.search, weights=weights)
        return plan.one_shot(self.autoscheduler, settings, self.prepared.context.device, self._inline)

    def next_batch(self) -> int:
        """From 1. A batch that was cut short has no samples, so it is taken up again, with its builds in the cache."""
        return 1 + max((known.batch or 0 for known in self._stored().values()), default=0)

    def run_batch(self, batch: int, weights: str, probes: int, *, beam: bool) -> Counter[str]:
        """Counts the candidates by what came of them."""
        prepared, context, recipe = self.prepared, self.prepared.context, self.one_shot(weights)
        # Batches may differ in size, so the seeds go on from the highest that gave a sample.
        first = max((plan.probe_number(sampled) + 1 for sampled in self._sampled() if sampled.is_probe), default=0)
        recipes = [recipe] * beam + plan.probes(recipe, self.task.search.seed, range(first, first + probes))
        recipes, _ = prebuilt.substitute(prepared.builder, context.device, self.task.search, recipes)
        recipes = plan.distinct([*self._searched(), *recipes])
        seen = set(self._stored())
        durations: list[float] = []

        def attempt(recipe: Recipe) -> Verified | str:
            build = prepared.builder.build(recipe, known=seen)
            if not isinstance(build, Build):
                return "repeated" if build.kind is FailureKind.REPEAT else "failed"
            if (name := digest.short(build.features)) in seen:
                return "repeated"
            seen.add(name)
            start = context.executor.own_clock()
            patience = max(_PATIENCE[0] * statistics.median(durations), _PATIENCE[1]) if durations else math.inf
            result = prepared.attempt(recipe, lambda: context.executor.own_clock() - start > patience)
            durations.append(context.executor.own_clock() - start)
            return "failed" if isinstance(result, FailedCandidate) else result

        results = context.executor.map(attempt, recipes)
        verified = [result for result in results if isinstance(result, Verified)]
        kept = len(self.time(verified, batch))
        rejected = Counter(result for result in results if isinstance(result, str))
        return rejected + Counter(new=kept, failed=len(verified) - kept)

    def _sampled(self) -> list[Recipe]:
        return [known.candidate.recipe for known in self._stored().values() if known.candidate]

    def _searched(self) -> list[Recipe]:
        """The autoscheduler's schedules that searches have built and found correct, and that are no samples yet."""
        sampled = self._sampled()
        measurements = Database(self.prepared.context.store.search_database).measurements(self.search)
        correct = (measured.recipe for measured in measurements if measured.seconds and not measured.recipe.edited)
        return [recipe for recipe in correct if recipe.scheduler == self.autoscheduler.name and recipe not in sampled]

    def time(self, verified: Sequence[Verified], batch: int) -> dict[Code, float]:
        """Seconds for each that ran, interleaved, on the scale of the samples there are. New ones become samples."""
        if not verified:
            return {}
        context, codes, stored = self.prepared.context, [other.candidate.code for other in verified], self._stored()
        # Machines drift between batches, so each batch is timed against a sample from an earlier one.
        earlier = sorted(stored.values(), key=lambda known: known.seconds)
        timed = ((known.candidate.code, known.seconds) for known in earlier if known.candidate)
        anchors = ((code, seconds) for code, seconds in timed if context.builder.has(code))
        fastest = min(verified, key=lambda verified: verified.verification.seconds)
        for anchor, anchor_seconds in [*itertools.islice(anchors, 1), (fastest.candidate.code, 0.0)]:
            screened = screen(
                self.prepared, list(map(Entry, (anchor, *codes))), self.task.gate.include_transfers, THOROUGH
            )
            if isinstance(own := screened[anchor], ScreenResult):
                scale = anchor_seconds or own.anchor_seconds
                break
        else:
            return {}
        times = {
            code: scale * math.exp(result.log_ratio)
            for code, result in screened.items()
            if not isinstance(result, Failure)
        }
        for number, candidate in enumerate(verified, len(stored)):
            if candidate.candidate.code in times:
                self._keep(candidate, times[candidate.candidate.code], batch, number)
        return {code: times[code] for code in codes if code in times}

    def _keep(self, verified: Verified, seconds: float, batch: int, number: int) -> None:
        context, candidate = self.prepared.context, verified.candidate
        sample = Sample(self.autoscheduler.name, context.store.objects.read(verified.features), seconds)
        if not (self._folder / f"{sample.name}.sample").exists():
            content = sample.encode(int(digest.of_values(self._folder.name)[:7], 16), number)
            label = f"{self.prepared.variant.path}::{self.prepared.variant} on {self.prepared.raced.workload}"
            checksum, command = digest.of_bytes(content), self.repeat(candidate.recipe)
            record = Provenance(context.device_kind, label, checksum, seconds, batch, candidate, command)
            Samples(context.store).add(self._folder, sample.name, content, record)

    def _stored(self) -> dict[str, Provenance]:
        for sample in Samples(self.prepared.context.store).read(self._folder, [], skipped=self._known):
            self._known[sample.path.stem] = sample.provenance
        return self._known

    @cached_property
    def _inline(self) -> bool:
        return plan.needs_inlining([self.autoscheduler.name], self.prepared.builder)

    @cached_property
    def _folder(self) -> Path:
        """An edit to the algorithm starts another, since the times of two algorithms can't be ranked together."""
        prepared, device = self.prepared, self.prepared.context.device
        model = prepared.builder.model(Recipe(self.autoscheduler.name), prepared.estimates)
        algorithm = None if isinstance(model, Failure) else model.algorithm
        conditions = [device.hardware.parallelism, device.timer_options, self.task.gate.include_transfers]
        identity = [prepared.variant, str(prepared.raced.workload), algorithm, conditions]
        return Samples(prepared.context.store).pipeline_folder(
            prepared.context.device_kind, str(prepared.variant), identity
        )
