"""Sets up the product's own machinery for a benchmark, in a store that is thrown away."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_halide_tune.build.recipe import MANUAL
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.rig import Rig, plain_executor, plain_rig
from pytest_halide_tune.search.subject import Subject, Verified
from pytest_halide_tune.search.trials import Trials
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.task import Given

REPOSITORY = Path(__file__).parents[1]
CALIBRATION = "benchmarks/pipelines/calibration_generator.py"


@contextmanager
def temporary_rig(backend: Backend) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder, plain_executor(store := Store(Path(folder))) as executor:
        yield plain_rig(store, executor, SourceTree(REPOSITORY), select(executor, backend, None))


def manual(rig: Rig, variant: Variant) -> tuple[Subject, Verified]:
    subject = Trials.of(rig, rig.tree, variant, rig.executor.scratch, seed=0).subject(Given())
    verified = subject.attempt(MANUAL)
    if not isinstance(verified, Verified):
        raise SystemExit(f"{variant}: {verified.failure}")
    return subject, verified
