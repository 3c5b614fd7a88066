"""Races whole calls of PyTorch functions: tuned, Inductor's own Halide schedules, its C++ backend, and eager."""

import argparse
import importlib
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn, randn
from torch.nn import functional

Case = tuple[Callable[..., Any], tuple[Any, ...]]
_HALIDE = {"cpu_backend": "halide"}
_ROUNDS = 40
_CALLS_IN_A_TURN = 4


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1, bias=False) for _ in range(2))
        self.body = nn.Sequential(first, nn.BatchNorm2d(channels), nn.ReLU(), second, nn.BatchNorm2d(channels))

    def forward(self, x: Any) -> Any:
        return functional.relu(self.body(x) + x)


def cases() -> dict[str, Case]:
    torch.manual_seed(0)
    future = torch.ones(256, 256).triu(1).bool()
    return {
        "layer_norm_gelu": (
            lambda x, gain, bias: functional.gelu(functional.layer_norm(x, (1024,), gain, bias)),
            (randn(2048, 1024), randn(1024), randn(1024)),
        ),
        "softmax": (lambda x: x.softmax(-1), (randn(2048, 1024),)),
        "max_pool": (lambda x: functional.max_pool2d(x, 3, 2, 1, return_indices=True), (randn(4, 64, 112, 112),)),
        # Inductor's Halide code gives NaN for exp(-inf), whatever its schedule.
        "attention_scores": (
            lambda q, k, mask: (q @ k.transpose(-1, -2) / 8).masked_fill(mask, -1e4).softmax(-1),
            (randn(4, 8, 256, 64), randn(4, 8, 256, 64), future),
        ),
        "column_sums": (lambda x: (x * x).sum(0), (randn(4096, 1024),)),
        "residual_block": (ResidualBlock(64).eval(), (randn(4, 64, 56, 56),)),
    }


def compiled(case: Case, options: dict[str, str]) -> Callable[[], Any]:
    """Through Inductor itself, since torch.compile keeps one compilation of a function for each set of options."""
    function, inputs = case
    graph = torch.fx.experimental.proxy_tensor.make_fx(function)(*inputs)
    made = torch._inductor.compile(graph, list(inputs), options)
    torch.testing.assert_close(made(*inputs), function(*inputs), rtol=1e-3, atol=1e-4)
    return lambda: made(*inputs)


def autoschedules_within(name: str, seconds: float) -> bool:
    """In a child, which leaves the kernels in Inductor's cache."""
    with subprocess.Popen([sys.executable, __file__, "--only-compile", name], start_new_session=True) as child:
        with suppress(subprocess.TimeoutExpired):
            return not child.wait(seconds)
        os.killpg(child.pid, signal.SIGKILL)
    return False


def race(rivals: dict[str, Callable[[], Any]]) -> dict[str, list[float]]:
    """A turn's first call is not timed: the last rival's threads are still spinning."""
    times: dict[str, list[float]] = {label: [] for label in rivals}
    for _ in range(_ROUNDS):
        for label in random.sample(list(rivals), len(rivals)):
            rivals[label]()
            start = time.perf_counter()
            for _ in range(_CALLS_IN_A_TURN):
                rivals[label]()
            times[label].append((time.perf_counter() - start) / _CALLS_IN_A_TURN)
    return times


def main(folder: Path, options: argparse.Namespace) -> None:
    from pytest_halide_tune.export.standalone.halide_tuned_inductor import providers
    from pytest_halide_tune.inductor import use_rules

    chosen = {name: case for name, case in cases().items() if name in (options.names or cases())}
    rivals: dict[str, dict[str, Callable[[], Any]]] = {
        name: {"C++": compiled(case, {}), "eager": partial(case[0], *case[1])} for name, case in chosen.items()
    }
    for name in (name for name in chosen if autoschedules_within(name, options.patience)):
        rivals[name]["Adams2019"] = compiled(chosen[name], _HALIDE)
    use_rules(folder / "kernels")
    for name, case in chosen.items():
        torch._inductor.codecache.PyCodeCache.cache_clear()
        start = time.monotonic()
        rivals[name]["rules"] = compiled(case, _HALIDE)
        print(f"{name}: compiled and verified on the rules' schedules in {time.monotonic() - start:.1f} s", flush=True)
    tune = ["--halide-tune", "kernels", "--halide-device=cpu", f"--halide-budget={options.budget}", "--benchmark-quiet"]
    subprocess.run([sys.executable, "-m", "pytest", *tune, "--halide-export=shipped"], cwd=folder, check=True)
    providers().clear()
    sys.path.insert(0, str(folder / "shipped"))
    used, speedups = importlib.import_module("halide_tuned").use_in_inductor(), dict[str, list[float]]()
    for name, case in chosen.items():
        torch._inductor.codecache.PyCodeCache.cache_clear()
        used.clear()
        times = race(rivals[name] | {"tuned": compiled(case, _HALIDE)})
        assert used, f"{name} used no tuned kernel"
        print(f"{name}: tuned takes {1e3 * statistics.median(times['tuned']):.2f} ms", end="")
        for label in rivals[name]:
            speedup = statistics.median(
                theirs / ours for theirs, ours in zip(times[label], times["tuned"], strict=True)
            )
            speedups.setdefault(label, []).append(speedup)
            print(f"; {speedup:.2f}x {label}", end="")
        print(flush=True)
    for label, some in speedups.items():
        print(f"over {label}: {statistics.geometric_mean(some):.2f}x in {len(some)} cases, the least {min(some):.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(cases())}; default: all")
    parser.add_argument("--budget", type=float, default=40, help="seconds for each kernel")
    parser.add_argument("--patience", type=float, default=60, help="seconds for Inductor's own compilation of a case")
    parser.add_argument("--only-compile", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with torch.no_grad(), tempfile.TemporaryDirectory() as temporary:
        if arguments.only_compile:
            compiled(cases()[arguments.only_compile], _HALIDE)
        else:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{temporary}/cache"
            main(Path(temporary), arguments)
