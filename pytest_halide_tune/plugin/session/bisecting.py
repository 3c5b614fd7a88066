"""pytest's side of `halide-tune bisect`: a file holds the order on its first line, and gains one for each finding."""

import tempfile
from pathlib import Path

import msgspec

from pytest_halide_tune.tune.bisecting import CommitRange, bisect
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.context import RunContext


def bisect_into(file: Path, context: RunContext, task: Task, name: str) -> None:
    order = msgspec.json.decode(file.read_bytes().partition(b"\n")[0], type=CommitRange)
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
        found = bisect(context, task, name, order, Path(folder))
    with file.open("ab", buffering=0) as findings:  # One write, since xdist's workers share the file.
        findings.write(b"".join(msgspec.json.encode(bisection) + b"\n" for bisection in found))
