"""Reads the command line, and runs the command that it names."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pytest_halide_tune.cli import bisect, compare, doctor, export, listing, prune, training
from pytest_halide_tune.cli.output import say
from pytest_halide_tune.common.text import one_line
from pytest_halide_tune.gate.verdict import STORED_SAMPLES_THRESHOLD
from pytest_halide_tune.report import page
from pytest_halide_tune.report.last_run import LAST_RUNS, Run
from pytest_halide_tune.store.store import DEFAULT_FOLDER, Store


def run(argv: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # Python's versions differ in what argparse makes of options after a --.
    end = words.index("--") if words[:1] == ["bisect"] and "--" in words else len(words)
    options = _parser().parse_args(words[:end])
    if options.command == "bisect":
        return bisect.bisect(options.good, options.bad, words[end + 1 :])
    if options.command == "compare":
        return compare.compare(options.earlier, options.later, options.threshold)
    if options.command == "doctor":
        return doctor.doctor()
    store = Store.find(options.store)
    if options.command == "export":
        export.export_store(store, options.folder, options.device, options.name)
    elif options.command == "report":
        page.write(options.file, store, list(store.cache.entries(Run, LAST_RUNS)), with_other_baselines=True)
        say(f"The report is {options.file}")
    elif options.command == "weights":
        training.weights(store, options.device, options.restore)
    elif options.command == "samples":
        training.samples(store, options.name, every=options.all)
    elif options.command == "show":
        listing.show(store, options.name, schedules=options.schedules)
    elif options.command == "history":
        listing.history(store, options.name)
    elif options.history:
        prune.forget_history(store, dry_run=options.dry_run)
    else:
        prune.prune(store, options.rootdir, dry_run=options.dry_run)
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(one_line(message))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="halide-tune", description="Look after what `pytest --halide-tune` stores.")
    commands = parser.add_subparsers(dest="command", required=True)
    show = commands.add_parser("show", help="list the baselines")
    show.add_argument("--schedules", action="store_true", help="print each schedule too")
    history = commands.add_parser("history", help="list every schedule that was ever accepted")
    samples = commands.add_parser("samples", help="list the training samples, with each pipeline's best")
    samples.add_argument("--all", action="store_true", help="every sample, not only the best")
    weights = commands.add_parser("weights", help="list the retrained weights, or go back to earlier ones")
    weights.add_argument("device", nargs="?", default="", help="only kinds of device whose line contains this")
    weights.add_argument("--restore", metavar="NAME", help="use these from now on; 'builtin' for Halide's own")
    commands.add_parser("doctor", help="check compilers, libraries and devices, and say how to get what is missing")
    exporting = commands.add_parser("export", help="merge the accepted winners into one library")
    exporting.add_argument("folder", type=Path)
    exporting.add_argument(
        "--device", action="append", default=[], help="cpu, cuda, opencl or a part of a name; repeatable. default: all"
    )
    report = commands.add_parser("report", help="write the last runs and the baselines as one HTML page")
    report.add_argument("file", type=Path, nargs="?", default=Path("halide-report.html"), help="default: %(default)s")
    for command in (show, history, samples, exporting):
        command.add_argument("name", nargs="?", default="", help="only variants whose name or path contains this")

    comparing = commands.add_parser("compare", help="compare two pytest-benchmark JSON files; weaker than a race")
    comparing.add_argument("earlier", type=Path)
    comparing.add_argument("later", type=Path)
    comparing.add_argument(
        "--threshold", type=_percent, default=STORED_SAMPLES_THRESHOLD, metavar="PERCENT", help="default: %(default)g"
    )

    bisecting = commands.add_parser(
        "bisect", help="find the commit that made it slower", usage="halide-tune bisect GOOD BAD -- PYTEST_ARGUMENTS"
    )
    bisecting.add_argument("good", metavar="GOOD", help="a revision that is fast")
    bisecting.add_argument("bad", metavar="BAD", help="a later one that is slow")

    pruning = commands.add_parser("prune", help="remove obsolete baselines")
    pruning.add_argument("--dry-run", action="store_true", help="only say what would go")
    pruning.add_argument("--history", action="store_true", help="instead, forget all but each baseline's last entry")
    pruning.add_argument("--rootdir", type=Path, help=f"pytest's rootdir; default: the folder of {DEFAULT_FOLDER}")
    for command in (show, history, samples, weights, exporting, report, pruning):
        command.add_argument(
            "--store", "--halide-store", type=Path, metavar="DIR", help=f"default: the nearest {DEFAULT_FOLDER}"
        )
    return parser


def _percent(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number, 0 or more, not {text!r}")
    return value
