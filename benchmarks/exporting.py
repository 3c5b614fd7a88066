"""Exports the multi-scale loss's full matrix as one library: how long that takes, and a second export."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from grid import SETS, TUNE, project, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other arguments go to pytest.")
    parser.add_argument("--folder", type=Path, help="keep the store here, so that another run builds nothing")
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = project(options.folder or Path(name))
        shutil.rmtree(folder / "shipped", ignore_errors=True)
        gate = [*TUNE, "--halide-autoschedulers=none"]
        export = [str(Path(sys.executable).with_name("halide-tune")), "export", "shipped"]
        print(f"building and gating {len(SETS)} variants: {seconds([*gate, *for_pytest], folder):.0f} s", flush=True)
        first, second = seconds(export, folder), seconds(export, folder)
        print(f"the first export: {first:.1f} s; the second: {second:.2f} s, {second / first:.3f} of it")
        print(f"the shared library: {(folder / 'shipped/lib/libhalide_tuned.so').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
