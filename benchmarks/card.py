"""All that is worth knowing from an NVIDIA card, in under nine minutes and with no network.

Each step is a command with a time limit. Its output goes to a file of the output folder as it is printed, and
results.json is written again after each. The exit status is 1 if a step failed or ran out of time.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench import EXAMPLES, REPOSITORY, example

from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import duration
from pytest_halide_tune.devices.device import EMULATED

# Of the whole time, for each step but the searches, which share what the others leave.
_SHARE_FOR_A_STEP = 1 / 6
# Of an example's time: its search, and the wait for one-shot Anderson2021. The rest is for building manual and racing.
_SHARE_FOR_SEARCHING = 0.35
_SHARE_FOR_THE_ONE_SHOT = 0.25
_BENCHMARKS = REPOSITORY / "benchmarks"
# The example that is tuned, and then given more work in its Func of this name.
_GATED = "downsample"
_SLOWED_FUNC = "downsampled"
_PLANTED_STEPS = 60
# Emulating is too slow for them all, and its times say nothing of a card.
_EXAMPLES_IF_EMULATED = 3


class Session:
    def __init__(self, output: Path, work: Path, seconds: float) -> None:
        self.output = output
        self.work = work
        self.results: dict[str, Any] = {"device": None, "emulated": None, "steps": {}, "kernels": []}
        self._deadline = time.monotonic() + seconds
        self._seconds_for_a_step = _SHARE_FOR_A_STEP * seconds

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def step(
        self,
        name: str,
        command: Sequence[object],
        seconds: float = 0,
        status: int = 0,
        says: str = "",
    ) -> str:
        """Gives what it printed. It is ok if it ends with that status, and says that."""
        print(f"\n== {name}", flush=True)
        log, start = self.output / f"{name}.txt", time.monotonic()
        with log.open("w") as file:
            try:
                ended = subprocess.call(
                    list(map(str, command)),
                    stdout=file,
                    stderr=file,
                    cwd=self.work,
                    timeout=min(seconds or self._seconds_for_a_step, self.seconds_left),
                )
                outcome = "ok" if ended == status and says in log.read_text(errors="replace") else "failed"
            except subprocess.TimeoutExpired:
                outcome = "out of time"
        self.results["steps"][name] = {"outcome": outcome, "seconds": round(time.monotonic() - start, 1)}
        self.save()
        print(text := log.read_text(errors="replace"), f"== {name}: {outcome}", sep="", flush=True)
        return text

    def save(self) -> None:
        (self.output / "results.json").write_text(json.dumps(self.results, indent=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("card-results"))
    parser.add_argument("--examples", nargs="+", choices=EXAMPLES, help="default: all, or fewer if emulated")
    parser.add_argument("--budget", type=float, help="seconds for each search. Default: what the time allows")
    parser.add_argument("--trials", type=int, help="of equal code and of slower. Default: 4, or 1 if emulated")
    parser.add_argument("--minutes", type=float, default=8.75, help="the limit on the whole run")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        session = Session(options.output.resolve(), Path(work), 60 * options.minutes)
        doctor = [sys.executable, "-c", "import sys, pytest_halide_tune.cli as cli; sys.exit(cli.main())", "doctor"]
        is_emulated = EMULATED in session.step("doctor", doctor, says="ok      cuda 0")
        options.examples = options.examples or (EXAMPLES[:_EXAMPLES_IF_EMULATED] if is_emulated else EXAMPLES)
        options.trials = options.trials or (1 if is_emulated else 4)
        tune_and_regress(session, options.budget or 10)
        trials = ["--same", options.trials, "--slower", options.trials, "--slowdown=10"]
        session.step("calibration", [*benchmark("calibrate"), "--device=cuda", "--kinds=arithmetic", *trials])
        compare_kernels(session, options.examples)
        for done, name in enumerate(options.examples):
            search(session, name, session.seconds_left / (len(options.examples) - done), options.budget)
    steps = session.results["steps"]
    print("", *as_text([["step", "outcome"], *([name, step["outcome"]] for name, step in steps.items())]), sep="\n")
    if session.results["emulated"]:
        print("This card is emulated. Every time above is modelled, and none is a GPU's.")
    print(f"The results are in {options.output}.")
    return int(any(step["outcome"] != "ok" for step in steps.values()))


def benchmark(name: str) -> list[object]:
    return [sys.executable, _BENCHMARKS / f"{name}.py"]


def generator(name: str) -> str:
    return f"{REPOSITORY / example(name).path}::{name}"


def tune_and_regress(session: Session, budget: float) -> None:
    """As a user would. Its store then serves the other steps."""
    shutil.copytree(REPOSITORY / "example_pipelines", session.work, dirs_exist_ok=True)
    shutil.copy(_BENCHMARKS / "pipelines" / "planting.py", session.work)
    file = session.work / f"{_GATED}_generator.py"
    pytest = [sys.executable, "-m", "pytest", "--halide-tune", "--halide-device=cuda", "--benchmark-quiet", file.name]
    session.step("tune", [*pytest, f"--halide-budget={budget}", f"--benchmark-json={session.output / 'tune.json'}"])
    planted = f"import os; os.environ['PLANTED'] = '{_SLOWED_FUNC} {_PLANTED_STEPS}'; import planting\n"
    file.write_text(planted + file.read_text())
    session.step("regression", [*pytest, "--halide-autoschedulers=none"], status=1, says="manual regressed in")


def compare_kernels(session: Session, examples: Sequence[str]) -> None:
    command = [*benchmark("kernel_times"), "--store=.halide-tune", *map(generator, examples)]

    def rows_of(name: str, *prefix: Path) -> list[dict[str, Any]]:
        lines = session.step(name, [*prefix, *command]).splitlines()
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]

    measured = rows_of("kernels-measured")
    modelled = rows_of("kernels-modelled", REPOSITORY / "scripts" / "emulated-cuda")
    models = {(row["pipeline"], row["kernel"]): row["seconds"] for row in modelled}
    table = [["pipeline", "kernel", "measured", "modelled", "measured over modelled"]]
    for row in measured:
        pipeline, kernel, seconds = row["pipeline"], row["kernel"], row["seconds"]
        session.results |= {"device": row["device"], "emulated": row["emulated"]}
        model = models.get((pipeline, kernel))
        session.results["kernels"].append(
            {"pipeline": pipeline, "kernel": kernel, "measured": seconds, "modelled": model}
        )
        if model:
            table.append([pipeline, kernel, duration(seconds), duration(model), f"{seconds / model:.2f}"])
    session.save()
    if session.results["emulated"]:
        table[0][2:] = "by the emulated card's events", "modelled", "ratio"
    print(*as_text(table), sep="\n")


def search(session: Session, name: str, seconds: float, budget: float | None) -> None:
    options = ["--device=cuda", "--store=.halide-tune", "--rival=Anderson2021"]
    options += [
        f"--budget={budget or _SHARE_FOR_SEARCHING * seconds}",
        f"--patience={_SHARE_FOR_THE_ONE_SHOT * seconds}",
    ]
    # One that overruns may take some of the next ones' time.
    session.step(f"search-{name}", [*benchmark("search"), *options, generator(name)], 2 * seconds)


if __name__ == "__main__":
    sys.exit(main())
