"""Runs a candidate on poisoned outputs, to make a reference or to be checked against one."""

import math
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

import numpy as np

from pytest_halide_tune.common.failure import Failure, FailureKind, JobError
from pytest_halide_tune.jobs.child import enter_stage
from pytest_halide_tune.pipeline.signature import ArgumentKind
from pytest_halide_tune.run import abi, elements
from pytest_halide_tune.run.call import Call, PipelineJob
from pytest_halide_tune.run.elements import Array
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.verify import comparison
from pytest_halide_tune.verify.comparison import Tolerance

# Two runs with two poisons: any one byte pattern could be the right answer somewhere. The first is a NaN.
_POISONS = (0xFF, 0x5A)
RUNNING = "running"


class Placement(Enum):
    """Where a candidate did its work."""

    DEVICE = "device"
    MIXED = "mixed"  # It launches kernels, but writes an output on the host.
    CPU = "cpu"


@dataclass(frozen=True)
class Verification:
    placement: Placement
    # Of one warm call, on a machine that may be busy. Only good for telling slow from hopeless.
    seconds: float
    wrong: Failure | None = None
    # What it needed to pass, from `Tolerance.slack`.
    slack: dict[str, int] = field(default_factory=dict)
    # How its arguments were matched to the workload's, if they are not the same.
    adapted: str = ""


def expected_file(folder: Path, output: str, poison: int = 0) -> Path:
    """An output that is left partly undefined on purpose has one expected value for each poison."""
    return folder / f"{output}.{poison}.npy"


@dataclass(frozen=True)
class ReferenceJob(PipelineJob):
    workload: Workload
    writes: Path

    def reads(self) -> list[Path]:
        return [*super().reads(), *self.workload.files, self.writes]

    def run(self) -> None:
        enter_stage(RUNNING)
        call = self._call(self.workload)
        first, second = (_run_poisoned(call, poison)[0] for poison in _POISONS)
        for bound, a, b in zip(call.outputs, first, second, strict=True):
            name, halide_type = bound.argument.name, bound.argument.type
            unwritten = _unwritten(a, b)
            if unwritten.all():
                raise JobError(FailureKind.WRONG, f"it never writes {name}: all {a.size} values kept their poison")
            np.save(expected_file(self.writes, name), elements.from_storage(a, halide_type))
            if unwritten.any():
                np.save(expected_file(self.writes, name, 1), elements.from_storage(b, halide_type))


@dataclass(frozen=True)
class VerifyJob(PipelineJob):
    workload: Workload
    expected: Path
    tolerance: Tolerance

    def reads(self) -> list[Path]:
        outputs = self.workload.shape.of_kind(ArgumentKind.OUTPUT)
        expected = [expected_file(self.expected, one.name, index) for one in outputs for index in range(len(_POISONS))]
        return [*super().reads(), *self.workload.files, *expected]

    def run(self) -> Verification:
        enter_stage(RUNNING)
        call = self._call(self.workload)
        first, _, _ = _run_poisoned(call, _POISONS[0])
        second, seconds, wrote_on_host = _run_poisoned(call, _POISONS[1])
        placement = Placement.CPU
        if f"halide_{self.backend.value}_run\0".encode() in self.linker.objects.read(self.code.pipeline):
            placement = Placement.MIXED if wrote_on_host else Placement.DEVICE
        input_values = max((bound.host.size for bound in call.inputs), default=0)
        differences = [
            difference
            for bound, a, b in zip(call.outputs, first, second, strict=True)
            if (difference := self._compare(bound.argument.name, bound.argument.type, (a, b), input_values))
        ]
        wrong = Failure(FailureKind.WRONG, "\n".join(differences)) if differences else None
        adapted = call.pipeline.signature.describe_counterparts(self.workload.shape)
        return Verification(placement, seconds, wrong, self.tolerance.slack, adapted)

    def _compare(self, name: str, halide_type: str, runs: tuple[Array, Array], input_values: int) -> str | None:
        expected = np.load(expected_file(self.expected, name))
        rtol, atol = self.tolerance.resolve(halide_type, expected, input_values / math.prod(expected.shape))
        for index, stored in enumerate(runs):
            if index and expected_file(self.expected, name, index).exists():
                expected = np.load(expected_file(self.expected, name, index))
            elif index and np.array_equal(*runs):
                break
            got = elements.from_storage(stored, halide_type)
            if name in self.tolerance.slack and comparison.mostly_equal(got, expected):
                atol = self.tolerance.slack[name]
            wrong = comparison.wrong_values(got, expected, rtol, atol)
            if wrong.any():
                difference = comparison.describe_difference(name, wrong, got, expected, rtol, atol)
                unwritten = np.count_nonzero(_unwritten(*runs))
                return f"{difference} {unwritten} were never written." if unwritten else difference
        return None


def _run_poisoned(call: Call, poison: int) -> tuple[list[Array], float, bool]:
    """The outputs, the seconds taken, and whether any output was written on the host."""
    for bound in call.outputs:
        bound.host[...] = _filled(bound.host, poison)
        call.runtime.upload(bound.buffer)
    seconds = call.time().seconds
    wrote_on_host = any(not bound.buffer.flags & abi.DEVICE_DIRTY for bound in call.outputs)
    for bound in call.outputs:
        call.runtime.download(bound.buffer)
    return [bound.host.copy() for bound in call.outputs], seconds, wrote_on_host


def _filled(like: Array, poison: int) -> Array:
    return np.frombuffer(bytes([poison]) * like.itemsize, like.dtype).reshape(())


def _unwritten(*runs: Array) -> Array:
    bits = f"u{runs[0].itemsize}"
    kept = [run.view(bits) == _filled(run, poison).view(bits) for run, poison in zip(runs, _POISONS, strict=True)]
    return np.asarray(kept[0] & kept[1])
