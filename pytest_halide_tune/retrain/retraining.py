"""The whole of --halide-retrain: sample, train several, try each, and promote one only if it wins a fresh race."""

import math
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pytest_halide_tune.common import dates
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.gate.statistics import Ratio
from pytest_halide_tune.retrain import promotion, trainer
from pytest_halide_tune.retrain.importing import import_folder
from pytest_halide_tune.retrain.ledger import Ledgers, Promotion
from pytest_halide_tune.retrain.predictions import PredictJob, held_out_correlation
from pytest_halide_tune.retrain.promotion import WeightsRace
from pytest_halide_tune.retrain.sample_file import Sample, SampleFile
from pytest_halide_tune.retrain.samples import Samples
from pytest_halide_tune.retrain.sampling import TrainingVariant
from pytest_halide_tune.retrain.settings import TrainingSettings
from pytest_halide_tune.store.predictions import Prediction, Predictions, save_predictions
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import Verified

# A repeat trains on this share of the samples. Adams2019's trainer would otherwise give the same weights again.
_REPEAT_SHARE = 0.8
_TRAINING_SECONDS = 24 * 3600


@dataclass
class Retraining:
    """What came of it. With a problem, the weights are as they were."""

    autoscheduler: str
    # The store's weights, and the best of the new ones. Empty for the built-in ones.
    before: str
    after: str = ""
    # Candidates of this run: new, repeated, failed; and imported.
    counts: Counter[str] = field(default_factory=Counter)
    samples: int = 0
    pipelines: int = 0
    trained: int = 0
    correlations: tuple[float | None, float | None] = (None, None)
    duels: list[WeightsRace] = field(default_factory=list)
    speedup: Ratio | None = None
    # Where a user's own build finds them, if they were promoted.
    promoted_to: Path | None = None
    notes: list[str] = field(default_factory=list)
    problem: str = ""


def retrain(
    context: RunContext,
    autoscheduler: str,
    training_variants: Sequence[TrainingVariant],
    settings: TrainingSettings,
    start: str,
) -> Retraining:
    """`start` names the weights to go on from."""
    result = Retraining(autoscheduler, "")
    try:
        result.before = Ledgers(context.store).current(context.device_kind)
        _Retrainer(context, settings, result, start).run(training_variants)
    except TuneError as error:
        result.problem = str(error)
    result.notes = list(dict.fromkeys([*result.notes, *context.news()]))
    return result


class _Retrainer:
    def __init__(self, context: RunContext, settings: TrainingSettings, result: Retraining, start: str) -> None:
        self._context = context
        self._settings = settings
        self._result = result
        self._program = trainer.program(result.autoscheduler, settings.programs)
        self._limits = Limits(_TRAINING_SECONDS, context.runner.limits.memory_bytes)
        self._start = start
        # What the one-shot search gives each variant with the store's weights.
        self._trainees: list[tuple[TrainingVariant, Verified]] = []
        # For each set of trained weights, the mean log of its schedules' times over those.
        self._scores: dict[str, float] = {}
        # By folder and name, each with the digest of its pipeline's features.
        self._filed: dict[Path, dict[str, tuple[str, SampleFile]]] = {}

    def run(self, training_variants: Sequence[TrainingVariant]) -> None:
        context, settings, result = self._context, self._settings, self._result
        Samples(context.store).prepare()
        for folder in settings.imports:
            new, errors = import_folder(Samples(context.store), context.device_kind, result.autoscheduler, folder)
            result.counts["imported"] += new
            result.notes += errors
        self._enrol(training_variants)
        for done in range(1, settings.batches + 1):
            for training_variant, _ in self._trainees:
                context.say(f"batch {done} of {settings.batches}, sampling {training_variant.name}")
                result.counts += training_variant.run_batch(
                    training_variant.next_batch(), self._working, settings.probes, beam=settings.beam
                )
            if settings.after_each_batch and done < settings.batches and _trainable(self._pipelines()):
                self._train_and_try()
        self._train_and_try()
        self._decide()

    @property
    def _working(self) -> str:
        """The best weights so far. Bad ones would only sample bad schedules."""
        best = min(self._scores, key=self._scores.__getitem__, default="")
        return best if best and self._scores[best] < 0 else self._start

    def _enrol(self, training_variants: Sequence[TrainingVariant]) -> None:
        result = self._result
        self._context.say("searching with the present weights")
        attempts = self._context.executor.map(
            lambda variant: variant.prepared.attempt(variant.one_shot(result.before)), training_variants
        )
        for training_variant, attempt in zip(training_variants, attempts, strict=True):
            if isinstance(attempt, Verified):
                self._trainees.append((training_variant, attempt))
            else:
                why = str(attempt.failure).splitlines()[0].rstrip(": .")
                result.notes.append(
                    f"{training_variant.name} was left out, since {result.autoscheduler} fails on it: {why}."
                )
        if not self._trainees:
            raise TuneError(
                f"No variant could take part, so there is nothing to race {result.autoscheduler}'s weights on."
            )

    def _pipelines(self) -> list[tuple[SampleFile, ...]]:
        """All the samples of this kind of device. Only those that are new are read."""
        store, notes = Samples(self._context.store), self._result.notes
        for folder in store.pipeline_folders(self._context.device_kind):
            known = self._filed.setdefault(folder, {})
            for stored in store.read(folder, notes, skipped=known):
                try:
                    sample = Sample.decode(stored.content, self._result.autoscheduler)
                except ValueError as error:
                    notes.append(f"The sample {stored.path} {error}, so it was left out.")
                else:
                    filed = SampleFile(stored.path, sample.seconds, sample.held_out)
                    known[stored.path.stem] = sample.pipeline_digest, filed
        # A generator's inputs can change a pipeline's stages, and the trainers would read past a short sample.
        pipelines: dict[object, list[SampleFile]] = defaultdict(list)
        for folder, known in sorted(self._filed.items()):
            for _, (stages, filed) in sorted(known.items()):
                pipelines[folder, stages].append(filed)
        return list(map(tuple, pipelines.values()))

    def _train_and_try(self) -> None:
        context, settings, result, pipelines = self._context, self._settings, self._result, self._pipelines()
        if not (training := _trainable(pipelines)):
            most = max((sum(not sample.held_out for sample in samples) for samples in pipelines), default=0)
            raise TuneError(
                f"There are too few samples. Halide's trainer needs {trainer.LEAST_SAMPLES} different schedules of one "
                f"pipeline, besides those held out, and the most that any has is {most}. Raise batch_size or "
                "batches in --halide-training. A pipeline of one or two Funcs may not have that many schedules."
            )
        context.say(f"training on {sum(map(len, training))} samples")
        weights, parallelism = self._content(self._working), context.device.hardware.parallelism
        train = partial(trainer.TrainJob, self._program, result.autoscheduler, weights)
        jobs = [
            train(_subset(training, repeat), parallelism, settings.epochs, rate)
            for rate in settings.rates
            for repeat in range(settings.repeats)
        ]
        trained = context.executor.map(lambda job: context.executor.run(job, self._limits), jobs)
        failures = [
            f"At a rate of {job.rate:g}, {result.message}."
            for job, result in zip(jobs, trained, strict=True)
            if isinstance(result, Failure)
        ]
        result.notes += failures
        if len(failures) == len(jobs) and not self._scores:
            raise TuneError(f"No training gave new weights. {failures[0]}")
        names = list(
            dict.fromkeys(context.store.weights.keep(weights) for weights in trained if isinstance(weights, bytes))
        )
        result.trained += len(names)
        self._try(names)

    def _try(self, names: list[str]) -> None:
        """Their schedules become samples too, which shows the next training where this one went wrong."""
        context = self._context
        log_ratios: dict[str, list[float]] = {name: [] for name in names}
        for training_variant, before in self._trainees:
            context.say(f"searching {training_variant.name} with the new weights")
            attempts = context.executor.map(
                training_variant.prepared.attempt, [training_variant.one_shot(name) for name in names]
            )
            verified = [before, *(result for result in attempts if isinstance(result, Verified))]
            times = training_variant.time(verified, training_variant.next_batch() - 1)
            for name, attempt in zip(names, attempts, strict=True):
                seconds = times.get(attempt.candidate.code) if isinstance(attempt, Verified) else None
                earlier = times.get(before.candidate.code)
                log_ratios[name].append(
                    math.log(seconds / earlier if seconds and earlier else promotion.FAILURE_PENALTY)
                )
        self._scores |= {name: statistics.fmean(values) for name, values in log_ratios.items()}

    def _decide(self) -> None:
        """The best of several noisy scores is biased low, so its schedules are raced again."""
        context, result = self._context, self._result
        result.after = min(self._scores, key=self._scores.__getitem__)
        for training_variant, before in self._trainees:
            context.say(f"racing {training_variant.name} before and after")
            after = training_variant.prepared.attempt(training_variant.one_shot(result.after))
            result.duels.append(
                promotion.race_weights(training_variant, before, after if isinstance(after, Verified) else None)
            )
        result.speedup = promotion.overall(result.duels)
        earned, now = promotion.should_promote(result.speedup), dates.now()
        predictions = self._predict()
        if earned:
            entry = Promotion(result.after, now, result.before, result.speedup, result.samples)
            result.promoted_to = Ledgers(context.store).promote(
                context.device_kind, result.autoscheduler, self._content(result.after), entry
            )
        save_predictions(context.store, Predictions(context.device_kind, now, earned, predictions))

    def _predict(self) -> tuple[Prediction, ...]:
        context, result, pipelines = self._context, self._result, tuple(self._pipelines())
        result.samples, result.pipelines = sum(map(len, pipelines)), len(pipelines)
        before, after = (
            context.executor.run(
                PredictJob(result.autoscheduler, self._content(name), pipelines, context.device.hardware.parallelism),
                self._limits,
            )
            for name in (result.before, result.after)
        )
        if isinstance(before, Failure) or isinstance(after, Failure):
            result.notes.append(
                f"The cost model gave no predictions: {before if isinstance(before, Failure) else after}"
            )
            return ()
        result.correlations = held_out_correlation(pipelines, before), held_out_correlation(pipelines, after)
        return tuple(
            Prediction(
                Samples(context.store).readable_name(sample.path.parent), sample.held_out, sample.seconds, *costs
            )
            for columns in zip(pipelines, before, after, strict=True)
            for sample, *costs in zip(*columns, strict=True)
            if all(map(math.isfinite, costs))
        )

    def _content(self, name: str) -> bytes:
        content = self._context.store.weights.find(name) if name else weights_file.built_in(self._result.autoscheduler)
        if content is None:
            raise TuneError(f"The weights {name} have gone from the store.")
        return content


def _trainable(pipelines: list[tuple[SampleFile, ...]]) -> tuple[tuple[SampleFile, ...], ...]:
    training = (tuple(sample for sample in samples if not sample.held_out) for samples in pipelines)
    return tuple(samples for samples in training if len(samples) >= trainer.LEAST_SAMPLES)


def _subset(pipelines: tuple[tuple[SampleFile, ...], ...], repeat: int) -> tuple[tuple[SampleFile, ...], ...]:
    rng, share = random.Random(repeat), _REPEAT_SHARE if repeat else 1
    return tuple(
        tuple(rng.sample(pipeline, max(trainer.LEAST_SAMPLES, round(share * len(pipeline))))) for pipeline in pipelines
    )
