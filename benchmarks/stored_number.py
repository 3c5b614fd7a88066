"""The same work as an ordinary pytest-benchmark test, for calibrate.py to run."""

import pickle
from collections.abc import Callable
from pathlib import Path

from pytest_halide_tune.runtime.call import Loader


def test_pipeline(benchmark: Callable[..., object]) -> None:
    linker, backend, code, workload = pickle.loads(Path("work.pickle").read_bytes())
    call = Loader(linker, backend).call(code, workload)
    call.time(10)
    benchmark(call.time)
