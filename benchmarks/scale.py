"""How pytest's time and memory grow with the number of variants, and of stored samples.

Every figure is of a real pytest. To spare hours of racing, `replayed` hands each variant a copy of one real outcome,
which is then recorded and reported as any other; and the samples are real ones with one feature changed.
"""

import argparse
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from workbench import REPOSITORY

from pytest_halide_tune.common import digest
from pytest_halide_tune.retrain.sample_file import Sample
from pytest_halide_tune.retrain.samples import Samples
from pytest_halide_tune.store.store import Store

# Small inputs make short calls, and so as many samples as a race can take.
TEST = """
import os, pytest

@pytest.mark.halide("gaussian_generator.py", params={"sigma": [1 + n / 1e4 for n in range(int(os.environ["COUNT"]))]})
@pytest.mark.halide(estimates={"image": (64, 64)})
def test_gaussian(halide_tune):
    halide_tune()
"""
RETRAIN = ("--halide-retrain", "gaussian_pyramid_generator.py", "--halide-autoschedulers=none")
CHEAPLY = "--halide-autoscheduler-params=beam_size=1"
OUTPUTS = ("--halide-report=report.html", "--benchmark-json=rows.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("variants", "samples"))
    parser.add_argument("--counts", type=int, nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(REPOSITORY / "example_pipelines", Path(name, "project")))
        (folder / "pytest.ini").touch()
        if options.what == "variants":
            table(options.counts or (10, 100, 1000), with_variants(folder))
        else:
            table(options.counts or (100, 1000, 10_000), with_samples(folder))


def table(counts: Sequence[int], measure: Callable[[int], dict[str, float]]) -> None:
    """Growth is linear if one more costs no more between the last two counts than between the first two."""
    columns = list(map(measure, counts))
    print(f"{'':28}", *(f"{count:>9}" for count in counts), " thousandths for each one more")
    for figure in columns[0]:
        values = [column[figure] for column in columns]
        slopes = [1000 * (values[i + 1] - values[i]) / (counts[i + 1] - counts[i]) for i in range(len(counts) - 1)]
        print(f"{figure:28}", *(f"{value:9.2f}" for value in values), *(f"{slope:9.2f}" for slope in slopes))


def pytest(folder: Path, *arguments: str, **environment: str) -> dict[str, float]:
    variables = os.environ | environment | {"PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-m", "pytest", "-p", "replayed", "--halide-tune", *arguments]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout[-3000:] + done.stderr)
    return dict(json.loads((folder / "figures.json").read_text()))


def with_variants(folder: Path) -> Callable[[int], dict[str, float]]:
    (folder / "test_grid.py").write_text(TEST)
    pytest(folder, "test_grid.py", COUNT="1")
    # Other bytes, so that the race is a whole one, with earlier code.
    generator = folder / "gaussian_generator.py"
    generator.write_text(generator.read_text().replace('"clamped"', '"renamed"'))
    pytest(folder, "test_grid.py", "--halide-threshold=20", COUNT="1", OUTCOME="keep")

    def measure(count: int) -> dict[str, float]:
        shutil.rmtree(folder / ".halide-tune" / "baselines")
        run = pytest(folder, "test_grid.py", "--halide-update", *OUTPUTS, COUNT=str(count), OUTCOME="replay")
        listings = (pytest(folder, "test_grid.py", "--collect-only", COUNT=str(count)) for _ in range(5))
        listed = min(listings, key=lambda figures: figures["collection"])
        return {
            "collection, s": listed["collection"],
            "collection, MB": listed["MB"],
            "recording, s": run["tests"],
            "reports, s": run["reports"],
            "the whole run, MB": run["MB"],
        }

    return measure


def with_samples(folder: Path) -> Callable[[int], dict[str, float]]:
    pytest(folder, *RETRAIN, CHEAPLY, "--halide-training=batches=1;epochs=1;rates=0.001;repeats=1")
    samples = Samples(Store(folder / ".halide-tune"))
    (pipeline,) = samples.pipeline_folders()
    real = list(samples.read(pipeline, []))
    print(f"Copies of {len(real)} samples of {len(real[0].content)} bytes, all of one pipeline.")

    def measure(count: int) -> dict[str, float]:
        for number in range(len(list(pipeline.glob("*.sample"))), count):
            model = real[number % len(real)]
            content = struct.pack("<f", number) + model.content[4:]
            record = replace(model.provenance, digest=digest.of_bytes(content))
            samples.add(pipeline, Sample.decode(content, "Adams2019").name, content, record)
        run = pytest(folder, *RETRAIN, CHEAPLY, "--halide-training=batches=0;epochs=1", *OUTPUTS)
        return {"retraining, s": run["tests"], "reports, s": run["reports"], "the whole run, MB": run["MB"]}

    return measure


if __name__ == "__main__":
    main()
