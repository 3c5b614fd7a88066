"""Asks an autoscheduler's own cost model what it predicts, and says how well that ranks the measured times."""

import ctypes
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.frontend import wheel
from pytest_halide_tune.retrain.sample_file import Sample, SampleFile
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.workload.dtypes import Array

_LEAST_TO_RANK = 3


@dataclass(frozen=True)
class PredictJob:
    autoscheduler: str
    weights: bytes
    pipelines: tuple[tuple[SampleFile, ...], ...]
    parallelism: int

    def run(self) -> list[list[float]]:
        ctypes.CDLL(str(wheel.library("libHalide.so")), ctypes.RTLD_GLOBAL)
        plugin = ctypes.CDLL(str(wheel.autoscheduler_library(self.autoscheduler)))
        return [self._predict(plugin, [sample.read(self.autoscheduler) for sample in some]) for some in self.pipelines]

    def _predict(self, plugin: ctypes.CDLL, samples: Sequence[Sample]) -> list[float]:
        """The arguments are those of Halide's cost_model_generator.cpp. numpy's axes are the reverse of Halide's."""
        stages, count, is_gpu = len(samples[0].schedule_features), len(samples), self.autoscheduler == "Anderson2021"
        costs = np.zeros(count, np.float32)
        arguments = [
            *map(ctypes.c_int, (stages, count, self.parallelism, *[0] * is_gpu)),
            samples[0].pipeline_features.transpose(0, 2, 1),
            np.stack([sample.schedule_features for sample in samples], axis=-1),
            *(
                np.frombuffer(buffer.floats, "<f4").reshape(buffer.extents[::-1])
                for buffer in weights_file.buffers(self.weights)
            ),
            # The learning rate, the step, the fastest sample and the measured times serve only training.
            *(ctypes.c_float(), ctypes.c_int(), ctypes.c_int(), np.ones(count, np.float32)),
            costs,
            *[np.zeros((stages, count), np.float32)] * is_gpu,
            np.zeros((), np.float32),
        ]
        dense = [
            np.asarray(argument, order="C") if isinstance(argument, np.ndarray) else argument for argument in arguments
        ]
        passed = [_buffer(argument) if isinstance(argument, np.ndarray) else argument for argument in dense]
        if status := plugin.cost_model_argv((ctypes.c_void_p * len(passed))(*map(ctypes.addressof, passed))):  # type: ignore[arg-type]
            raise JobError(FailureKind.RUN, f"the cost model returned error {status}")
        return costs.tolist()


def _buffer(array: Array) -> abi.Buffer:
    strides = [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
    dimensions = [abi.Dimension(0, *pair) for pair in zip(array.shape[::-1], strides[::-1], strict=True)]
    described = (abi.Dimension * array.ndim)(*dimensions)
    return abi.Buffer(host=array.ctypes.data, type=abi.Type(2, 32, 1), dimensions=array.ndim, dim=described)


def held_out_correlation(pipelines: Sequence[Sequence[SampleFile]], costs: Sequence[Sequence[float]]) -> float | None:
    """Spearman's, within each pipeline, averaged. Across pipelines it would only show that large ones take longer."""
    correlations = []
    for samples, predicted in zip(pipelines, costs, strict=True):
        pairs = [(sample.seconds, cost) for sample, cost in zip(samples, predicted, strict=True) if sample.held_out]
        if len(pairs) >= _LEAST_TO_RANK:
            measured, modelled = (_ranks(values) for values in zip(*pairs, strict=True))
            # A model that can't tell them apart has no correlation.
            varies = len(set(modelled)) > 1 and len(set(measured)) > 1
            correlations.append(statistics.correlation(measured, modelled) if varies else 0.0)
    return statistics.fmean(correlations) if correlations else None


def _ranks(values: Sequence[float]) -> list[float]:
    ordered = np.sort(values)
    return ((np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2).tolist()
