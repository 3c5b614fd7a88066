"""Runs Halide's retraining programs, which exit with 0 whatever happens, and checks what they did."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common.failure import FailureKind, JobError, TuneError
from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.frontend import wheel
from pytest_halide_tune.retrain.sample_file import SampleFile

# Anderson2021's program passes over a pipeline with fewer, and Adams2019's over one with fewer than 8.
LEAST_SAMPLES = 9


def program(autoscheduler: str, folder: Path | None) -> Path:
    path = (folder or wheel.folder() / "bin") / f"{autoscheduler.lower()}_retrain_cost_model"
    if not path.is_file():
        raise TuneError(
            f"There is no {path}. Name the folder of Halide's programs with --halide-training=programs=DIR."
        )
    return path


@dataclass(frozen=True)
class TrainJob:
    PRELOAD = __name__

    program: Path
    autoscheduler: str
    weights: bytes
    pipelines: tuple[tuple[SampleFile, ...], ...]
    parallelism: int
    epochs: int
    rate: float

    def run(self) -> bytes:
        folder, names = Path(tempfile.gettempdir()), []
        # Under short names, since the programs split paths at spaces; and with ids that no two pipelines share.
        for pipeline_id, samples in enumerate(self.pipelines):
            for schedule_id, sample in enumerate(samples):
                names.append(f"{pipeline_id}_{schedule_id}.sample")
                (folder / names[-1]).write_bytes(sample.read(self.autoscheduler).encode(pipeline_id, schedule_id))
        (folder / "before.weights").write_bytes(self.weights)
        flags = {"epochs": self.epochs, "rates": self.rate, "num_cores": self.parallelism}
        texts = {"initial_weights": "before.weights", "weights_out": "after.weights"}
        texts |= {"best_benchmark": "", "best_schedule": ""}
        if self.autoscheduler == "Anderson2021":
            # Without partition_schedules it sets one pipeline in eight aside whole.
            texts |= {"predictions_file": "", "verbose": "0", "partition_schedules": "1", "limit": "0"}
        done = subprocess.run(
            [self.program, *(f"--{name}={value}" for name, value in (flags | texts).items())],
            input="\n".join(names),
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        after = (folder / "after.weights").read_bytes() if (folder / "after.weights").exists() else None
        if fault := self._fault(done, after):
            raise JobError(FailureKind.AUTOSCHEDULER, f"{self.program.name} {fault}")
        assert after
        return after

    def _fault(self, done: "subprocess.CompletedProcess[str]", after: bytes | None) -> str:
        if done.returncode or after is None:
            return f"wrote no weights (status {done.returncode}): {done.stdout.strip()[-300:]}"
        if re.search("[Rr]andomiz", done.stdout):
            return "did not load the starting weights, and trained random ones"
        if after == self.weights:
            return "left the weights unchanged"
        fault = weights_file.fault_in(after, self.autoscheduler)
        return fault and f"wrote a file that {fault}"
