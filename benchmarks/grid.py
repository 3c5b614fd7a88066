"""Tunes the multi-scale loss's 105 variants at the default settings, and then runs them again unchanged."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workbench import REPOSITORY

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
TUNE = (sys.executable, "-m", "pytest", "--halide-tune", "test_matrix.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other arguments go to pytest.")
    parser.add_argument("--against", type=Path, help="a checkout of another version, which does the same afterwards")
    parser.add_argument("--every", type=int, default=1, help="take only each nth variant")
    options, for_pytest = parser.parse_known_args()
    for checkout in filter(None, (REPOSITORY, options.against)):
        with tempfile.TemporaryDirectory() as name:
            folder, command = project(Path(name), options.every), [*TUNE, "--benchmark-json=rows.json", *for_pytest]
            first = seconds(command, folder, checkout)
            rows = [row["extra_info"]["halide"] for row in json.loads((folder / "rows.json").read_text())["benchmarks"]]
            speedups = [row["speedup"]["value"] for row in rows if row["role"] == "tuned"]
            mean, least = statistics.geometric_mean(speedups), min(speedups)
            print(f"{checkout}: {len(speedups)} variants in {first:.0f} s, {mean:.2f}x manual, least {least:.2f}x")
            print(f"  again: {seconds(command, folder, checkout) / len(speedups):.2f} s for each", flush=True)


def project(folder: Path, every: int = 1) -> Path:
    shutil.copytree(REPOSITORY / "example_pipelines", folder, dirs_exist_ok=True)
    (folder / "pytest.ini").touch()
    (folder / "test_matrix.py").write_text(TEST.format(sets=SETS[::every]))
    return folder


def seconds(command: list[str], folder: Path, checkout: Path = REPOSITORY) -> float:
    start, environment = time.monotonic(), os.environ | {"PYTHONPATH": str(checkout.resolve())}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout[-4000:] + done.stderr)
    return time.monotonic() - start


if __name__ == "__main__":
    main()
