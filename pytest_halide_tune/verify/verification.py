"""Runs a candidate on poisoned outputs, to make a reference or to be checked against one."""

from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

import numpy as np

from pytest_halide_tune.common.failure import Failure, FailureKind, JobError
from pytest_halide_tune.executor.local.child import enter_stage
from pytest_halide_tune.ir.signature import Argument
from pytest_halide_tune.runtime.call import WorkloadJob
from pytest_halide_tune.verify.checked_call import CheckedCaller, poison, starting_data
from pytest_halide_tune.verify.comparison import Comparison, Tolerance, compare
from pytest_halide_tune.workload import dtypes
from pytest_halide_tune.workload.dtypes import Array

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
    # Whether that is beyond any rounding.
    is_gross: bool = False
    # Whether so few values are wrong that all may be at ties.
    is_sparse: bool = False
    # What it did to memory that is not its own.
    out_of_bounds: str = ""
    # What it was held to, and by output the slack for rounding that it needed.
    tolerance: Tolerance = field(default_factory=Tolerance)
    slack: dict[str, float] = field(default_factory=dict)
    # The outputs that it reads, or leaves partly as they were.
    in_place: tuple[str, ...] = ()
    # How its arguments were matched to the workload's, if they are not the same.
    adapted: str = ""


def expected_file(folder: Path, output: str) -> Path:
    return folder / f"{output}.expected.npy"


def _in_place_mark(folder: Path, output: str) -> Path:
    """It exists if the expected values depend on what the output held, and are those for `starting_data`."""
    return folder / f"{output}.in_place"


@dataclass(frozen=True)
class ReferenceJob(WorkloadJob):
    writes: Path
    # False makes one call, on `starting_data`.
    is_poisoned: bool = True

    def reads(self) -> list[Path]:
        return [*super().reads(), self.writes]

    def run(self) -> None:
        enter_stage(RUNNING)
        caller = CheckedCaller(self.linker, self._pipeline(), self.workload)
        outputs = in_place = self.workload.shape.outputs
        still_poisoned = []
        if self.is_poisoned:
            first, got = (
                caller.call({output.name: poison(output, byte) for output in outputs}).outputs for byte in _POISONS
            )
            in_place = [output for output in outputs if not _same_bits(first[output.name], got[output.name])]
            still_poisoned = [
                output.name for output in in_place if _unwritten(output, first[output.name], got[output.name]).all()
            ]
        if in_place:
            starts = {output.name: starting_data(self.workload, output) for output in outputs}
            got = caller.call(starts).outputs
            # Poison alone can't tell: adding to a NaN, or to a huge number, changes neither.
            for name in still_poisoned:
                if _same_bits(got[name], starts[name]):
                    message = f"it never writes {name}: all {got[name].size} values kept their poison"
                    raise JobError(FailureKind.WRONG, message)
        for output in outputs:
            np.save(expected_file(self.writes, output.name), dtypes.from_storage(got[output.name], output.type))
            if output in in_place:
                _in_place_mark(self.writes, output.name).touch()


@dataclass(frozen=True)
class VerifyJob(WorkloadJob):
    expected: Path
    tolerance: Tolerance
    # That which its buffers' addresses must have.
    alignment: int

    def reads(self) -> list[Path]:
        outputs = self.workload.shape.outputs
        expected = [file(self.expected, output.name) for output in outputs for file in (expected_file, _in_place_mark)]
        return [*super().reads(), *expected]

    def run(self) -> Verification:
        enter_stage(RUNNING)
        pipeline, outputs = self._pipeline(), self.workload.shape.outputs
        caller = CheckedCaller(self.linker, pipeline, self.workload)
        in_place = {
            output.name: starting_data(self.workload, output)
            for output in outputs
            if self.workload.has_data(output) or _in_place_mark(self.expected, output.name).exists()
        }
        starts = [{output.name: poison(output, byte) for output in outputs} | in_place for byte in _POISONS]
        first = caller.call(starts[0])
        try:
            second = caller.call(starts[1], self.alignment)
        except JobError as error:
            if "CUDA_ERROR_ILLEGAL_ADDRESS" not in str(error):
                raise
            # Only this call had the buffers' ends at guard pages. A write there would have shown in the first.
            names = " or ".join(argument.name for argument in pipeline.takes(self.workload.shape))
            raise JobError(FailureKind.WRONG, first.out_of_bounds or f"It reads past the end of {names}.") from None
        placement = Placement.CPU
        if f"halide_{self.backend.value}_run\0".encode() in self.linker.objects.read(self.code.pipeline):
            placement = Placement.MIXED if second.wrote_on_host else Placement.DEVICE
        found = {
            output.name: self._compare(output, first.outputs[output.name], second.outputs[output.name])
            for output in outputs
        }
        wrong = [comparison for comparison in found.values() if comparison.difference]
        differences = "\n".join(f"{comparison.difference} {comparison.advice}".strip() for comparison in wrong)
        return Verification(
            placement,
            second.seconds,
            Failure(FailureKind.WRONG, differences) if wrong else None,
            is_gross=any(comparison.is_gross for comparison in wrong),
            is_sparse=bool(wrong) and all(comparison.is_sparse for comparison in wrong),
            out_of_bounds=second.out_of_bounds or first.out_of_bounds,
            tolerance=self.tolerance,
            slack={name: comparison.slack for name, comparison in found.items() if comparison.slack},
            in_place=tuple(in_place),
            adapted=pipeline.signature.describe_counterparts(self.workload.shape),
        )

    def _compare(self, output: Argument, first: Array, second: Array) -> Comparison:
        expected, is_steady = np.load(expected_file(self.expected, output.name)), _same_bits(first, second)
        for stored in (first,) if is_steady else (first, second):
            got = dtypes.from_storage(stored, output.type)
            found = compare(output.name, output.type, got, expected, self.tolerance, self.workload.fan_in(output))
            if found.difference:
                break
        if found.difference and (unwritten := np.count_nonzero(_unwritten(output, first, second))):
            return Comparison(found.difference, f"{unwritten} were never written.", is_gross=True)
        if found.difference and not is_steady:
            hint = f"Two calls differ, so it has a data race, or it reads {output.name}, whose data can go in inputs=."
            return replace(found, advice=hint)
        return found


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _same_bits(a: Array, b: Array) -> bool:
    return np.array_equal(_bits(a), _bits(b))


def _unwritten(output: Argument, *runs: Array) -> Array:
    kept = [_bits(run) == _bits(poison(output, byte)) for run, byte in zip(runs, _POISONS, strict=True)]
    return np.asarray(kept[0] & kept[1])
