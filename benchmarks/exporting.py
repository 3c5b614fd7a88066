"""Exports the multi-scale loss's full matrix as one library: how long that takes, and a second export."""

import argparse
import shutil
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


def seconds(command: list[str], folder: Path) -> float:
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout[-4000:] + done.stderr)
    return time.monotonic() - start


if __name__ == "__main__":
    main()
