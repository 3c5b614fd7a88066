"""Declares the command-line and ini options. `settings` reads them."""

import argparse
from typing import Literal

import pytest

# For each heading of --help: names, metavars and help. An option with no metavar is a switch.
GROUPS = {
    "what most runs need": (
        ("tune", "", "Collect every variant; search, verify, race and gate it."),
        ("build", "DIR", "Collect the Halide libraries of a CMake build folder. It implies --halide-tune."),
        (
            "device",
            "NAME",
            "cuda, opencl, cpu, or auto: the first of those that works. Default: a real GPU, or the CPU.",
        ),
        ("update", "", "Accept this run as the baseline."),
        ("baseline", "REF", "Take the earlier code from a git revision, not the store."),
    ),
    "variants and their workloads": (
        ("args", "SETS", "Sets of generator parameters, each a variant: 'a=1;b=2 a=3'."),
        ("input", "NAME=FILE", "An input's data, from a PNG, JPEG, TIFF, PGM, .npy or .mat file."),
        ("estimates", "NAME=VALUE", "A buffer's shape in numpy's order, or a scalar's value: 'image=(1080,1920)'."),
        ("seed", "N", "Chooses the random schedules and the workload's data. Default: 0."),
    ),
    "where and how to build and run": (
        ("devices", "0,1", "Which GPUs race, or 'all'. Default: the first; on a cluster, all that are like it."),
        ("target", "TARGET", "The Halide target, in place of the one detected for the device."),
        ("root", "DIR", "The Halide for C++ generators. Default: the wheel, or what an executable loads."),
        ("ray", "ADDRESS", "Build and race on the Ray cluster at HOST:PORT. 'local' starts a private one."),
        ("jobs", "N", "Builds at a time. Default: one for each core, of this machine or of the cluster."),
        ("compile-only", "", "Build the candidates, and run none. With --halide-target it needs no device."),
        ("store", "DIR", "The folder of baselines, weights and the cache. Default: .halide-tune in the rootdir."),
    ),
    "the search": (
        ("budget", "SECONDS", "Time to search for each variant, in all. Raise it to go on searching. Default: 40."),
        ("autoschedulers", "A,B", "Those to try. Default: all that suit the device. 'none' gates manual alone."),
        ("autoscheduler-params", "PARAMS", "Their parameters: 'Adams2019.beam_size=8;parallelism=4'."),
        ("candidates", "N", "Random schedules from the learned autoscheduler, for each variant. Default: 8."),
        ("edits", "N", "Edited schedules for each variant. Default: all that the budget allows."),
        ("from-scratch", "", "Learn nothing from the manual schedule. It is still raced and gated."),
        ("knobs", "VALUES", "Generator parameters that only choose a schedule, to search: 'tile=16,32;vec=4,8'."),
    ),
    "the cost model": (
        ("retrain", "", "As --halide-tune, and then retrain the cost model."),
        ("weights", "FILE", "A file, a name in the store, or 'builtin'. Default: the store's."),
        (
            "training",
            "SETTINGS",
            "How to retrain. Default: 'batches=2; batch_size=32; epochs=200; rates=0.001,0.01; repeats=2'.",
        ),
        ("import-samples", "DIR", "Also retrain on the .sample files under this folder."),
    ),
    "what fails": (
        ("threshold", "PERCENT", "The slowdown that is a regression. Default: 3."),
        ("memory-threshold", "PERCENT", "The growth in peak memory that fails. Default: none."),
        ("size-threshold", "PERCENT", "The growth in code size that fails. Default: none."),
        ("compile-threshold", "PERCENT", "The growth in compile time that fails. Default: none."),
        ("min-speedup", "RATIO", "Fail unless tuned is this many times as fast as manual. Default: none."),
        ("strict", "", "Also fail when a verdict is new or inconclusive, or when nothing was gated."),
        ("same-outputs", "", "Fail when the outputs differ from the earlier code's, beyond the tolerances."),
        ("rtol", "NUMBER", "Relative tolerance of outputs. Default: by their type."),
        ("atol", "NUMBER", "Absolute tolerance of outputs. Default: by their type and size."),
    ),
    "what a time includes": (
        ("transfers", "", "Time the copies to and from the device as part of each call."),
        ("cold", "", "Flush a CUDA device's L2 cache before each call."),
    ),
    "reports and shipping": (
        ("profile", "", "Show each stage's time, threads, allocations and peak memory."),
        ("report", "FILE.html", "Write a report that needs no network."),
        ("markdown", "FILE.md", "Write the summary, short enough for a comment on a pull request."),
        ("track", "FILE.json", "Write only the manual and tuned rows, for github-action-benchmark or Bencher."),
        ("usage", "FILE.csv", "Each variant's calls or share of time. It weighs the budget and the time saved."),
        ("export", "DIR", "Ship each variant's fastest candidate in one library, and as a schedule file."),
    ),
    "limits": (
        ("race-time", "SECONDS", "A race this long is inconclusive. Default: 30, and up to 90 for a likely slowdown."),
        ("build-timeout", "SECONDS", "Limit on building one candidate. Default: 120."),
        ("run-timeout", "SECONDS", "Limit on verifying one candidate. Default: 60."),
        ("memory-limit", "GIB", "Limit on building or running one candidate. Default: a share of the memory."),
        ("cache-limit", "GIB", "Limit on what the store keeps of candidates that no baseline needs. Default: 5."),
    ),
}
OPTIONS = tuple(option for group in GROUPS.values() for option in group)
REPEATABLE = ("args", "input", "estimates", "knobs", "autoscheduler-params", "import-samples")
# The others are ini options too, with underscores: halide_device.
_FOR_ONE_RUN = ("tune", "retrain", "compile-only", "update", "baseline", "export", *REPEATABLE)
_INI_LISTS = (
    ("autoscheduler_params", "Autoscheduler parameters, one on a line: Adams2019.beam_size=8."),
    ("cxx", "Extra sources and compiler arguments for C++ files: blur_generator.cpp = taps.cpp -Iinclude."),
    ("estimates", "Estimates for generators that lack them, one on a line: blur.image = (1080, 1920)."),
    ("externs", "What defines the functions that a pipeline calls: blur = src/median.c -Iinclude."),
    ("features", "Target features for one generator or variant: blur[sigma=2] = no_asserts strict_float."),
    ("input", "Inputs' data, one on a line: blur.image = photo.png."),
    ("params", "The sets of parameters that a generator is tuned with: blur = sigma=1 sigma=2;radius=6."),
    ("knobs", "Knobs, one on a line, for every generator that has it or for one: tile = 16,32 or blur.tile = 16,32."),
    ("sizes", "Other sizes that must work, one on a line: blur = {'image': (33, 47)}."),
)


def add(parser: pytest.Parser) -> None:
    previous = None
    for heading, group in GROUPS.items():
        option = parser.getgroup(title := f"halide-tune, {heading}", after=previous).addoption
        previous = title
        for name, metavar, text in group:
            if metavar:
                action = "append" if name in REPEATABLE else "store"
                option(f"--halide-{name}", action=action, metavar=metavar, help=text)
            else:
                option(f"--halide-{name}", action="store_true", help=text)
            if name not in _FOR_ONE_RUN:
                kind: Literal["string", "bool"] = "string" if metavar else "bool"
                parser.addini(key(name), f"As --halide-{name}.", type=kind)
    # How `halide-tune prune` asks what is obsolete, and `halide-tune bisect` for its races.
    option("--halide-list-obsolete", help=argparse.SUPPRESS)
    option("--halide-bisect", help=argparse.SUPPRESS)
    for name, text in _INI_LISTS:
        parser.addini(key(name), text, type="linelist")


def key(name: str) -> str:
    return f"halide_{name.replace('-', '_')}"


def starts_a_run(config: pytest.Config) -> bool:
    return any(config.getoption(key(name)) for name in ("tune", "retrain", "compile-only", "build"))


def needing_a_run(config: pytest.Config) -> str | None:
    """An option that makes its user believe that something was gated or recorded. Others may sit in addopts."""
    names = ("update", "baseline", "strict", "same-outputs", "import-samples", "export")
    return next((f"--halide-{name}" for name in names if config.getoption(key(name))), None)
