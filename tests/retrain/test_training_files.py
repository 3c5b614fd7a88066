"""Halide's weights and samples, and the ways in which its trainers fail without a word."""

import math
import struct
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.measure.log_ratios import LogRatio
from pytest_halide_tune.retrain import promotion, trainer
from pytest_halide_tune.retrain.predictions import PredictJob, held_out_correlation
from pytest_halide_tune.retrain.promotion import WeightsRace
from pytest_halide_tune.retrain.sample_file import Sample, SampleFile
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.context import plain_executor

MODELS = ("Adams2019", "Anderson2021")
LIMITS = Limits(120, 2**32)


def samples(autoscheduler, count):
    rng, width = np.random.default_rng(0), weights_file.SCHEDULE_FEATURES[autoscheduler]
    stages = np.ones((2, width + 41 * 7), "<f4")
    made = []
    for _ in range(count):
        stages[:, :width] = rng.random((2, width)) * 9 + 1
        made.append(Sample(autoscheduler, stages.tobytes(), float(rng.uniform(1e-3, 1e-2))))
    return tuple(made)


@pytest.fixture
def executor(tmp_path):
    with plain_executor(Store(tmp_path / "a store")) as made:
        yield made


def test_bad_weights_are_named(tmp_path):
    adams, anderson = map(weights_file.built_in, MODELS)
    assert (len(adams), len(anderson)) == (17136, 20400)
    faults = {
        adams: "",
        adams[:-1]: "is truncated: it has 17135 bytes, and weights for Adams2019 have 17136",
        b"": "is truncated: it has 0 bytes, and weights for Adams2019 have 17136",
        anderson: "holds weights for Anderson2021, not for Adams2019",
        adams[:-400] + b"\xff" * 400: "is damaged: its buffers' sizes don't add up",
        b"PK" * 9000: "is not a weights file of this version of Halide",
        adams[:-4] + struct.pack("<f", math.nan): "holds weights that are not finite",
    }
    assert {content: weights_file.fault_in(content, "Adams2019") for content in faults} == faults
    with pytest.raises(TuneError, match="There is no file"):
        weights_file.read(tmp_path / "none.weights", "Adams2019")


def filed(autoscheduler, count, folder):
    made = []
    for index, sample in enumerate(samples(autoscheduler, count)):
        made.append(SampleFile(folder / f"{index}.sample", sample.seconds, sample.held_out))
        made[-1].path.write_bytes(sample.encode(0, index))
    return tuple(made)


def test_bad_samples_are_named():
    (sample,) = samples("Adams2019", 1)
    content = sample.encode(7, 9)
    assert struct.unpack("<fii", content[-12:]) == (pytest.approx(1000 * sample.seconds), 7, 9)
    assert Sample.decode(content, "Adams2019").featurization == sample.featurization
    for bad, autoscheduler, phrase in [
        (content[:-5], "Adams2019", "is truncated"),
        (b"", "Adams2019", "is truncated"),
        (content, "Anderson2021", "is a sample for Adams2019"),
        (replace(sample, seconds=0).encode(0, 0), "Adams2019", "has a time of 0 s"),
        (b"\xff" * 4 + content[4:], "Adams2019", "out of range"),
    ]:
        with pytest.raises(ValueError, match=phrase):
            Sample.decode(bad, autoscheduler)


@pytest.mark.parametrize("autoscheduler", MODELS)
def test_a_trainer_that_did_nothing_useful_is_a_failure(executor, autoscheduler, tmp_path):
    weights = weights_file.built_in(autoscheduler)
    kept = tuple(sample for sample in filed(autoscheduler, 30, tmp_path) if not sample.held_out)[
        : trainer.LEAST_SAMPLES
    ]
    job = trainer.TrainJob(trainer.program(autoscheduler, None), autoscheduler, weights, (kept,), 2, 20, 0.01)
    trained = executor.run(job, LIMITS)
    assert weights_file.fault_in(trained, autoscheduler) == "" and trained != weights

    for bad, phrase in [
        (replace(job, pipelines=(kept[:7],)), "unchanged"),
        (replace(job, weights=weights[:99]), "random"),
    ]:
        failure = executor.run(bad, LIMITS)
        assert isinstance(failure, Failure) and phrase in failure.message


def test_predictions_are_the_cost_models_own(executor, tmp_path):
    pipeline, weights = filed("Anderson2021", 40, tmp_path), weights_file.built_in("Anderson2021")
    # Its program takes --num_cores, and uses 32 whatever that says.
    (ours,) = executor.run(PredictJob("Anderson2021", weights, (pipeline,), 32), LIMITS)
    (tmp_path / "w.weights").write_bytes(weights)
    flags = "epochs=1 rates=0.1 num_cores=2 initial_weights=w.weights weights_out=x.weights best_benchmark= "
    flags += "best_schedule= predictions_file=p.csv verbose=0 partition_schedules=1 limit=0"
    command = [trainer.program("Anderson2021", None), *(f"--{flag}" for flag in flags.split())]
    names = " ".join(f"{index}.sample" for index in range(40))
    subprocess.run(command, input=names, text=True, cwd=tmp_path, check=True, capture_output=True)
    lines = [line.split(", ") for line in (tmp_path / "p.csv").read_text().splitlines()]
    theirs = {int(name.partition(".")[0]): float(cost) for name, cost, _ in lines}
    assert theirs == pytest.approx({index: ours[index] for index in theirs}, rel=1e-4)
    # What it sets aside, we hold out.
    assert len(theirs) < 40 and all(pipeline[index].held_out for index in set(range(40)) - set(theirs))

    held = [index for index, sample in enumerate(pipeline) if sample.held_out]
    expected = stats.spearmanr([pipeline[i].seconds for i in held], [ours[i] for i in held]).statistic
    assert held_out_correlation([pipeline], [ours]) == pytest.approx(expected)


def test_only_a_measurable_gain_over_all_variants_is_promoted():
    def duel(*speedups):
        return WeightsRace("", 1, 1, tuple(LogRatio(math.log(speedup), 0.001) for speedup in speedups))

    def earns(*duels):
        return promotion.should_promote(promotion.overall(duels))

    steady, same, slower = duel(*[1.3] * 5), duel(*[1] * 5), duel(*[0.7] * 5)
    assert earns(steady, same)
    assert not earns(same)
    assert not earns(duel(*[1.02] * 5))
    assert not earns(duel(0.7, 0.8, 1.2, 1.5, 1.6))
    assert not earns(steady, slower)
    assert not earns(steady, WeightsRace("fails", 1))
    assert [race.got_slower for race in (steady, same, slower, WeightsRace("fails", 1))] == [False, False, True, True]
