"""Exports the multi-scale loss's full matrix as one library: what dispatch costs, and what a second export does."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workbench import REPOSITORY

from pytest_halide_tune.common.compilers import c_compiler

SETS = [
    {"scales": scales, "smoothing": smoothing, "start_stage": start, "loss_only": loss_only}
    for scales in range(1, 7)
    for start in range(scales)
    for smoothing, loss_only in ((0.0, True), (0.0, False), (0.5, True), (0.5, False), (1.0, True))
]
TEST = """
import pytest

@pytest.mark.halide("multiscale_loss_generator.py", params={sets})
@pytest.mark.halide(estimates={{"prediction": (256, 384), "truth": (256, 384)}})
def test_loss(halide_tune):
    halide_tune()
"""
# A bounds query is the shortest call that a variant takes, so the dispatcher is as large a part of it as it can be.
TIMER = """
#include <stdio.h>
#include <time.h>
#include "halide_tuned.h"

{declarations}
#define NANOSECONDS(call) ({{ struct timespec a, b; clock_gettime(CLOCK_MONOTONIC, &a); \\
    for (int i = 0; i < 20000; i++) if (call) return 1; \\
    clock_gettime(CLOCK_MONOTONIC, &b); ((b.tv_sec - a.tv_sec) * 1e9 + (b.tv_nsec - a.tv_nsec)) / 20000; }})

int main(void) {{
    halide_dimension_t shapes[3][2] = {{{{{{0, 384, 1}}, {{0, 256, 384}}}}}};
    for (int i = 1; i < 3; i++) shapes[i][0] = shapes[0][0], shapes[i][1] = shapes[0][1];
    halide_buffer_t loss = {{.type = {{halide_type_float, 32, 1}}}}, prediction = loss, truth = loss, gradient = loss;
    prediction.dimensions = truth.dimensions = gradient.dimensions = 2;
    prediction.dim = shapes[0], truth.dim = shapes[1], gradient.dim = shapes[2];
{calls}
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other arguments go to pytest.")
    parser.add_argument("--folder", type=Path, help="keep the store here, so that another run builds nothing")
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(REPOSITORY / "example_pipelines", options.folder or name, dirs_exist_ok=True))
        shutil.rmtree(folder / "shipped", ignore_errors=True)
        (folder / "pytest.ini").touch()
        (folder / "test_matrix.py").write_text(TEST.format(sets=SETS))
        gate = [sys.executable, "-m", "pytest", "--halide-tune", "test_matrix.py", "--halide-autoschedulers=none"]
        export = [str(Path(sys.executable).with_name("halide-tune")), "export", "shipped"]
        print(f"building and gating {len(SETS)} variants: {seconds([*gate, *for_pytest], folder):.0f} s", flush=True)
        first, second = seconds(export, folder), seconds(export, folder)
        print(f"the first export: {first:.1f} s; the second: {second:.2f} s, {second / first:.3f} of it")
        print(f"the shared library: {(folder / 'shipped/lib/libhalide_tuned.so').stat().st_size / 1e6:.1f} MB")
        time_dispatch(folder / "shipped")


def seconds(command: list[str], folder: Path) -> float:
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout[-4000:] + done.stderr)
    return time.monotonic() - start


def time_dispatch(export: Path) -> None:
    generator = json.loads((export / "manifest.json").read_text())["generators"]["multiscale_loss"]
    declarations, calls = [], []
    for number, variant in enumerate(generator["variants"]):
        symbol, own = f"{generator['function']}_variant_{number}", [f"&{one['name']}" for one in variant["arguments"]]
        values = [json.dumps(value) for value in variant["params"].values()]
        every = [f"&{one['name']}" for one in generator["arguments"]]
        declarations.append(f"int {symbol}({', '.join(['halide_buffer_t *'] * len(own))});")
        direct, dispatched = f"{symbol}({', '.join(own)})", f"{generator['function']}({', '.join(values + every)})"
        calls.append(
            "    for (int n = 0; n < 5; n++)"
            f' printf("%f %f%c", NANOSECONDS({direct}), NANOSECONDS({dispatched}), n < 4 ? 32 : 10);'
        )
    (export / "timer.c").write_text(TIMER.format(declarations="\n".join(declarations), calls="\n".join(calls)))
    link = ["-O1", "timer.c", "-Iinclude", "lib/libhalide_tuned.a", "-lm", "-ldl", "-lpthread", "-o", "timer"]
    subprocess.run([*c_compiler(), *link], cwd=export, check=True)
    lines = subprocess.run([export / "timer"], capture_output=True, text=True, check=True).stdout.splitlines()
    rows = [list(map(float, line.split())) for line in lines]
    added = sorted(min(row[1::2]) - min(row[0::2]) for row in rows)
    print(f"dispatch adds {added[len(added) // 2]:.0f} ns for the median variant, and {added[-1]:.0f} ns at most")


if __name__ == "__main__":
    main()
