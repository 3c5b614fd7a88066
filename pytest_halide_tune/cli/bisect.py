"""`halide-tune bisect`. A run of pytest does the racing, since only that knows the variants and their workloads."""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from pytest_halide_tune.cli.output import say
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.units import counted
from pytest_halide_tune.frontend.git.commands import git
from pytest_halide_tune.frontend.git.revisions import Revisions
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.report import explanation
from pytest_halide_tune.tune.bisecting import Bisection, CommitRange, Culprit


def bisect(good: str, bad: str, arguments: Sequence[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        revisions = Revisions(Path.cwd(), Path(folder))
        first, last = revisions.resolve(good), revisions.resolve(bad)
        if first == last or revisions.line(last, first):
            raise TuneError(f"{good} must be an earlier commit in the history of {bad}. The fast one goes first.")
        status, found = _run_pytest(CommitRange(first, last), arguments, Path(folder))
    for bisection in found:
        say("", *_describe(bisection, good, bad))
    steps = dict.fromkeys(culprit.step for bisection in found for culprit in bisection.culprits)
    if not steps and (status or not any(bisection.verdict for bisection in found)):
        raise TuneError("No commit was found, since a variant could not be raced." if found else "Nothing was raced.")
    if not steps:
        is_unsure = any(bisection.verdict is Verdict.INCONCLUSIVE for bisection in found)
        say("", f"No commit was found: {bad} {'was not shown to be' if is_unsure else 'is not'} slower than {good}.")
        return 1
    names = [
        " or ".join([*step.between, step.after]) if not step.is_gradual else f"{step.before}..{step.after}"
        for step in steps
    ]
    say("", f"{'The commit is' if len(names) == 1 else 'The commits are'} {', '.join(names)}")
    return 0


def _run_pytest(order: CommitRange, arguments: Sequence[str], folder: Path) -> tuple[int, list[Bisection]]:
    """All that it would write goes in `folder`, unless the arguments name a store."""
    (file := folder / "bisect.jsonl").write_bytes(msgspec.json.encode(order) + b"\n")
    own = ["--halide-tune", f"--halide-bisect={file}", f"--halide-store={folder / 'store'}", "-q"]
    own += [f"--benchmark-storage={folder / 'benchmarks'}", "-o", f"cache_dir={folder / 'pytest'}"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    status = subprocess.run([sys.executable, "-m", "pytest", *own, *arguments], env=environment).returncode
    return status, [msgspec.json.decode(line, type=Bisection) for line in file.read_bytes().splitlines()[1:]]


def _describe(bisection: Bisection, good: str, bad: str) -> Iterator[str]:
    if bisection.verdict is None:
        yield f"{bisection.name} can't be bisected: {bisection.obstacle}"
        return
    label = f"{bisection.name}, {bisection.role.value}"
    yield f"{label}: {bisection.verdict.value} from {good} to {bad}, {interval(bisection.ratio)}."
    for culprit in bisection.culprits:
        yield f"  {_title(culprit.step.after)}"
        yield textwrap.indent("\n".join(_of_a_step(culprit)), "    ")
    for commit, why in bisection.skipped.items():
        yield f"  Skipped {_title(commit)}: {_gist(why)}"


def _gist(why: str) -> str:
    """Python's or the compiler's own line on the error, without the source lines around it."""
    lines = why.strip().splitlines()
    return next((line for line in lines if re.search(r"\w(Error|Exception): |\berror: ", line)), lines[0]).strip()


def _of_a_step(culprit: Culprit) -> Iterator[str]:
    step = culprit.step
    yield f"It takes {interval(culprit.ratio)} as long as {step.before[:10]}."
    if step.is_gradual:
        yield (
            f"Neither half of these {len(step.between) + 1} commits was shown to be slower by itself. A lower "
            "--halide-threshold or a longer --halide-race-time may place it."
        )
    elif step.between:
        yield f"The cause may also be in the {counted(len(step.between), 'skipped commit')} before it."
    yield explanation.explain(culprit.profile)


def _title(commit: str) -> str:
    return f"{commit[:10]} {git(Path.cwd(), 'log', '-1', '--no-show-signature', '--format=%s', commit)}"
