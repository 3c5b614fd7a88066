"""How often the gate is wrong on this machine, beside pytest-benchmark's --benchmark-compare-fail.

Each case is a whole verdict, at the default settings, on code that differs in bytes from its baseline.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench import CALIBRATION, manual, temporary_context

from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.baselines import Conditions
from pytest_halide_tune.gate.decision import Origin, Role
from pytest_halide_tune.gate.earlier import EarlierCode
from pytest_halide_tune.gate.judging import RaceCandidates, judge
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.runtime.linking import Linker
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

ROWS = 1000
KINDS = ("memory", "arithmetic", "allocation", "short", "long")
SPELLINGS = ("b", "another", "a_much_longer_spelling")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=[backend.value for backend in Backend], default="cpu")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="of pipeline")
    parser.add_argument("--busy", action="store_true", help="keep one core busy")
    parser.add_argument(
        "--slowdown", type=int, choices=range(1, 11), metavar="1..10", default=5, help="percent more work"
    )
    parser.add_argument("--same", type=int, default=100, help="cases of equally fast code, for each kind")
    parser.add_argument("--slower", type=int, default=50, help="cases of slower code")
    parser.add_argument("--stored", type=int, default=0, help="cases of each for --benchmark-compare-fail")
    options = parser.parse_args()

    with temporary_context(Backend(options.device)) as context:
        print(f"{context.device.name} ({options.device}), {'one core busy' if options.busy else 'quiet'}")
        for kind in options.kinds:
            calibrate(context, kind, options)


def calibrate(context: RunContext, kind: str, options: argparse.Namespace) -> None:
    def build(rows: int, spelling: str) -> tuple[PreparedVariant, Verified]:
        return manual(context, Variant(CALIBRATION, "calibration", {"kind": kind, "rows": rows, "spelling": spelling}))

    _, earlier = build(ROWS, "a")
    same = [build(ROWS, spelling) for spelling in SPELLINGS]
    slower = [build(ROWS + ROWS * options.slowdown // 100, spelling) for spelling in SPELLINGS]
    print(kind)
    with busy_core(options.busy):
        race_trials("equally fast", same, earlier, options.same)
        race_trials(f"{options.slowdown}% more work", slower, earlier, options.slower)
        stored_number_trials(same, slower, options.stored)


@contextmanager
def busy_core(wanted: bool) -> Iterator[None]:
    spin = "import os; parent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"
    spinners = [subprocess.Popen([sys.executable, "-c", spin])] if wanted else []
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def race_trials(title: str, builds: list[tuple[PreparedVariant, Verified]], earlier: Verified, cases: int) -> None:
    verdicts: Counter[str] = Counter()
    durations, ratios, call_times = [], [], []
    for case in range(cases):
        prepared, today = builds[case % len(builds)]
        candidates = RaceCandidates(today, (), {Role.MANUAL: EarlierCode(Origin.STORE, earlier.candidate)})
        start = time.monotonic()
        outcome = judge(prepared, GateSettings(), Conditions("", 0, False), candidates)
        durations.append(time.monotonic() - start)
        judgement = outcome.judgements[Role.MANUAL]
        if judgement.same_code or judgement.ratio is None:
            raise SystemExit("The two were not raced as different code, so this would measure nothing.")
        verdicts[judgement.verdict.value] += 1
        ratios.append(judgement.ratio.value)
        call_times.append(outcome.rows[0].seconds)
    if cases:
        print(
            f"  race, {title}: {dict(verdicts)} of {cases}; measured {statistics.median(ratios):.3f}x on "
            f"{statistics.median(call_times) * 1e3:.3g} ms; a verdict takes {statistics.median(durations):.1f} s, at "
            f"most {max(durations):.1f} s, over 5 s {sum(duration > 5 for duration in durations)} times",
            flush=True,
        )


def stored_number_trials(
    same: list[tuple[PreparedVariant, Verified]], slower: list[tuple[PreparedVariant, Verified]], cases: int
) -> None:
    """Each run is compared with the one just before it, which is as fresh as a stored number can be."""
    if not cases:
        return
    fails_stored_number(*same[-1], "--benchmark-autosave")
    compare = ("--benchmark-compare", "--benchmark-compare-fail=median:3%")
    false_alarms = caught = 0
    for case in range(cases):
        false_alarms += fails_stored_number(*same[case % len(same)], "--benchmark-autosave", *compare)
        caught += fails_stored_number(*slower[case % len(slower)], *compare)
    print(f"  {compare[1]}: {false_alarms} false alarms in {cases}; caught the slower {caught} times in {cases}")


def fails_stored_number(prepared: PreparedVariant, verified: Verified, *options: str) -> bool:
    context = prepared.context
    folder = context.executor.scratch
    work = (
        Linker(context.store.objects, folder),
        context.device.backend,
        verified.candidate.code,
        prepared.raced.workload,
    )
    (folder / "work.pickle").write_bytes(pickle.dumps(work))
    test = Path(__file__).with_name("stored_number.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", test, *options],
        cwd=folder,
        env={**os.environ, **context.device.hardware.environment, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    regressed = "Performance has regressed" in done.stdout + done.stderr
    if done.returncode and not regressed:
        raise SystemExit(done.stdout + done.stderr)
    return regressed


if __name__ == "__main__":
    main()
