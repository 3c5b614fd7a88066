"""What it costs to let an export allocate a call's output, beside passing it a new tensor from `torch.empty`."""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable

import torch

ROUNDS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", help="the folder that the tutorial's Python path ships")
    sys.path.insert(0, parser.parse_args().export)
    loader, image = importlib.import_module("halide_tuned"), torch.rand(1502, 2002)
    calls: dict[str, Callable[[], object]] = {
        "given torch.empty": lambda: loader.call("edges", image=image, out=torch.empty(1500, 2000)),
        "the loader allocates": lambda: loader.call("edges", image=image),
        "the operator allocates": lambda: torch.ops.halide_tuned.edges(image),
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    given = statistics.median(seconds["given torch.empty"])
    for name, samples in seconds.items():
        print(f"{name}: {1e3 * statistics.median(samples):.2f} ms, {statistics.median(samples) / given:.2f}x")


if __name__ == "__main__":
    main()
