"""Declares the command-line and ini options. `settings` reads them."""

import argparse

import pytest

# Name, metavar, help. Each is also an ini option, with underscores: halide_device.
VALUES = (
    ("device", "NAME", "cpu (the default), cuda, opencl, or auto for the first of cuda, opencl and cpu that works."),
    ("devices", "0,1", "Which GPUs, or 'all'. Each runs races of its own. Default: the first."),
    ("target", "TARGET", "The Halide target, in place of the one detected for the device."),
    ("autoschedulers", "A,B", "Those to try. Default: all that suit the device. 'none' gates manual alone."),
    ("candidates", "N", "Probes for each variant. Default: 8, and 32 in a batch of retraining."),
    ("edits", "N", "Edited schedules for each variant. Default: twice the probes; no limit if only a budget is given."),
    ("budget", "SECONDS", "Time to search for each variant, in all. Raise it to go on searching. Default: 40."),
    ("weights", "FILE", "The cost model's weights: a file, a name in the store, or 'builtin'. Default: the store's."),
    ("training", "SETTINGS", "For --halide-retrain: 'batches=2;epochs=200;rates=0.001,0.01;repeats=2;train=each'."),
    ("seed", "N", "Chooses the probes and the input data. Default: 0."),
    ("threshold", "PERCENT", "The slowdown that is a regression. Default: 3."),
    ("min-speedup", "RATIO", "Fail unless tuned is this many times as fast as manual. Default: no floor."),
    ("rtol", "NUMBER", "Relative tolerance of outputs. Default: by their type."),
    ("atol", "NUMBER", "Absolute tolerance of outputs. Default: by their type and size."),
    ("race-time", "SECONDS", "How long a variant may race before it is inconclusive. Default: 30."),
    ("build-timeout", "SECONDS", "Limit on building one candidate. Default: 120."),
    ("run-timeout", "SECONDS", "Limit on verifying one candidate. Default: 60."),
    ("memory-limit", "GIB", "Limit on each child process. Default: a share of the machine's memory."),
    ("jobs", "N", "Builds at a time. Default: one for each core."),
    ("ray", "ADDRESS", "Build and race on this Ray cluster. 'local' starts a private one. Default: no cluster."),
    ("usage", "FILE.csv", "Each variant's calls or share of time. It weighs the budget and the time saved."),
    ("report", "FILE.html", "Write a report that needs no network."),
    ("store", "DIR", "The folder of baselines and caches. Default: .halide-tune in the rootdir."),
    ("cache-limit", "GIB", "What the store may keep of builds that no baseline needs. Default: 5."),
)
SWITCHES = (
    ("strict", "Also fail when a verdict is new, inconclusive or incomparable, or when nothing was gated."),
    ("cold", "Flush a CUDA device's L2 cache before each call."),
    ("transfers", "Time the copies to and from the device as part of each call."),
)
_INI_LISTS = (
    ("autoscheduler_params", "Autoscheduler parameters, one on a line: Adams2019.beam_size=8."),
    ("cxx", "Extra sources and compiler arguments for C++ files: blur_generator.cpp = taps.cpp -Iinclude."),
    ("estimates", "Estimates for generators that lack them, one on a line: blur.image = (1080, 1920)."),
    ("sizes", "Other sizes that must work, one on a line: blur = {'image': (33, 47)}."),
)


def add(parser: pytest.Parser) -> None:
    option = parser.getgroup("halide-tune", "tuning and gating Halide generators").addoption
    option("--halide-tune", action="store_true", help="Collect generators; search, verify, race and gate them.")
    option("--halide-retrain", action="store_true", help="As --halide-tune, and then retrain the cost model.")
    option("--halide-compile-only", action="store_true", help="Only build. With --halide-target it needs no device.")
    option("--halide-import-samples", action="append", metavar="DIR", help="Also retrain on this folder's samples.")
    option("--halide-export", metavar="DIR", help="Ship the winners as one library, and as schedule files.")
    option("--halide-update", action="store_true", help="Accept this run as the baseline.")
    option("--halide-baseline", metavar="REF", help="Take the earlier code from a git revision, not the store.")
    option("--halide-args", action="append", metavar="SETS", help="Sets of generator parameters: 'a=1;b=2 a=3'.")
    option(
        "--halide-autoscheduler-params",
        action="append",
        metavar="PARAMS",
        help="Autoscheduler parameters: 'Adams2019.beam_size=8;parallelism=4'.",
    )
    # How `halide-tune prune` asks what is obsolete.
    option("--halide-list-obsolete", help=argparse.SUPPRESS)
    for name, metavar, text in VALUES:
        option(f"--halide-{name}", metavar=metavar, help=text)
        parser.addini(key(name), f"As --halide-{name}.")
    for name, text in SWITCHES:
        option(f"--halide-{name}", action="store_true", help=text)
        parser.addini(key(name), f"As --halide-{name}.", type="bool", default=False)
    for name, text in _INI_LISTS:
        parser.addini(key(name), text, type="linelist")


def key(name: str) -> str:
    return f"halide_{name.replace('-', '_')}"


def starts_a_run(config: pytest.Config) -> bool:
    return any(config.getoption(key(name)) for name in ("tune", "retrain", "compile-only"))


def needing_a_run(config: pytest.Config) -> str | None:
    """An option that makes its user believe that something was gated or recorded. Others may sit in addopts."""
    return next(
        (
            f"--halide-{name}"
            for name in ("update", "baseline", "strict", "import-samples", "export")
            if config.getoption(key(name))
        ),
        None,
    )
