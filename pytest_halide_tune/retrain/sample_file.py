"""Halide's .sample format: each stage's features, then milliseconds, a pipeline's id and a schedule's id."""

import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pytest_halide_tune.common import digest
from pytest_halide_tune.compile.weights_file import SCHEDULE_FEATURES
from pytest_halide_tune.workload.dtypes import Array

_TAIL = struct.Struct("<fii")
# Each stage's schedule features are followed by this table of what it computes. The cost model skips its first row.
_PIPELINE_FEATURES = (41, 7)
# The trainers drop samples past these.
_MOST_MILLISECONDS = 1e5
_LARGEST_FEATURE = 1e14


@dataclass(frozen=True)
class Sample:
    autoscheduler: str
    featurization: bytes
    seconds: float

    @classmethod
    def decode(cls, content: bytes, autoscheduler: str) -> "Sample":
        """Raises ValueError with the rest of a sentence about the file."""
        size = len(content) - _TAIL.size
        if size <= 0 or size % _stage_bytes(autoscheduler):
            owners = [name for name in SCHEDULE_FEATURES if size > 0 and not size % _stage_bytes(name)]
            raise ValueError(f"is a sample for {owners[0]}, not for {autoscheduler}" if owners else "is truncated")
        sample = cls(autoscheduler, content[:size], _TAIL.unpack_from(content, size)[0] / 1000)
        if not 0 < 1000 * sample.seconds < _MOST_MILLISECONDS:
            raise ValueError(f"has a time of {sample.seconds:g} s, which can't be trained on")
        if not (
            np.isfinite(sample._stages).all() and 0 <= sample._stages.min() <= sample._stages.max() <= _LARGEST_FEATURE
        ):
            raise ValueError("has features that are out of range")
        return sample

    def encode(self, pipeline_id: int, schedule_id: int) -> bytes:
        return self.featurization + _TAIL.pack(1000 * self.seconds, pipeline_id, schedule_id)

    @property
    def name(self) -> str:
        return digest.short(digest.of_bytes(self.featurization))

    @property
    def schedule_features(self) -> Array:
        """By stage and feature."""
        return self._stages[:, : SCHEDULE_FEATURES[self.autoscheduler]]

    @property
    def pipeline_features(self) -> Array:
        """By stage, kind of operation and type. They are the same for every schedule of a pipeline."""
        return self._stages[:, SCHEDULE_FEATURES[self.autoscheduler] :].reshape(-1, *_PIPELINE_FEATURES)[:, 1:]

    @property
    def pipeline_digest(self) -> str:
        return digest.of_bytes(self.pipeline_features.tobytes())

    @cached_property
    def held_out(self) -> bool:
        """One schedule in four, for good. It is Halide's own hash, so that they include the one in eight that
        Anderson2021's trainer would set aside, and it trains on all that it is given."""
        mixed = 0
        for bits in np.ascontiguousarray(self.schedule_features).view(np.uint32).reshape(-1).tolist():
            mixed ^= ((bits + 0x9E3779B9) % 2**32 + (mixed << 6) + (mixed >> 2)) % 2**64
        return mixed % 4 == 0

    @property
    def _stages(self) -> Array:
        return np.frombuffer(self.featurization, "<f4").reshape(-1, _stage_bytes(self.autoscheduler) // 4)


@dataclass(frozen=True)
class SampleFile:
    """What pytest's process keeps of a sound sample. Only the children that need its features read them."""

    path: Path
    seconds: float
    held_out: bool

    def read(self, autoscheduler: str) -> Sample:
        return Sample.decode(self.path.read_bytes(), autoscheduler)


def pipeline_id_in(content: bytes) -> int:
    return int(_TAIL.unpack_from(content, len(content) - _TAIL.size)[1])


def _stage_bytes(autoscheduler: str) -> int:
    return 4 * (SCHEDULE_FEATURES[autoscheduler] + _PIPELINE_FEATURES[0] * _PIPELINE_FEATURES[1])
