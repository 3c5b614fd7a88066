"""The child's side of a job: load it, run it, write down what came of it."""

import os
import pickle
import traceback
from pathlib import Path
from types import MappingProxyType
from typing import NoReturn, Protocol, TypeVar

from pytest_halide_tune.common.failure import Failure, FailureKind, JobError, TuneError

Result_co = TypeVar("Result_co", covariant=True)

JOB_FILE = "job.pickle"
RESULT_FILE = "result.pickle"
STAGE_BYTES = 120
# What jobs that use numpy preload. Naming the same modules lets them share one forkserver.
WITH_NUMPY = "numpy.random " + " ".join(
    f"pytest_halide_tune.{name}"
    for name in ("verify.determinism", "runtime.inspector", "measure.screen", "measure.profiler")
)

_stage_descriptor: int | None = None
_folder = ""


class Job(Protocol[Result_co]):
    """A picklable description of work. `run` raises `JobError` when the work can't be done.

    A class may name modules in `PRELOAD`. Its jobs then run in forks of a process that has imported them. It
    may give environment variables in `DEFAULTS`. If one `keeps_its_worker`, its process waits for the next of its kind.

    One that may go to another machine has a method `reads`, which lists its files and folders, and may have a folder
    `writes`. Every `Path` in it is then changed to lead to that machine's copy.
    """

    def run(self) -> Result_co: ...


class WithHalide:
    """The base of the jobs that use Halide, so that they share one forkserver."""

    PRELOAD = "pytest_halide_tune.frontend.jobs pytest_halide_tune.frontend.python.front_end"
    # Halide and LLVM make millions of small allocations. This takes about a tenth off a build.
    DEFAULTS = MappingProxyType(
        {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=2000:glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"}
    )


def enter_stage(stage: str) -> None:
    """Leave word of what is about to happen, for the parent to read if this process dies of it."""
    if _stage_descriptor is not None:
        os.pwrite(_stage_descriptor, stage.encode().ljust(STAGE_BYTES)[:STAGE_BYTES], 0)


def main(folder: str, stage: str, channel: str) -> NoReturn:
    global _stage_descriptor, _folder
    _stage_descriptor, _folder = int(stage), folder
    result: object
    try:
        while True:
            result = (job := pickle.loads(Path(folder, JOB_FILE).read_bytes())).run()
            if not getattr(job, "keeps_its_worker", False):
                break
            Path(folder, RESULT_FILE).write_bytes(pickle.dumps(result))
            os.write(int(channel), b"!")
            os.read(int(channel), 1)
    except JobError as error:
        result = Failure(error.kind, str(error))
    except MemoryError as error:
        result = Failure(FailureKind.MEMORY, str(error) or "an allocation failed")
    except (TuneError, OSError) as error:
        # Trouble with the machine, such as a full disk, says nothing about the candidate.
        result = error
    except Exception:
        result = Failure(FailureKind.CRASH, traceback.format_exc())
    finish(result)


def finish(result: object) -> NoReturn:
    """End the job with this result. Any thread may, while another is stuck in a call."""
    try:
        Path(_folder, RESULT_FILE).write_bytes(pickle.dumps(result))
    except OSError as error:
        os._exit(error.errno or 1)
    # GPU drivers and Halide's runtime tear each other down in no fixed order at exit, and can crash or hang.
    os._exit(0)
