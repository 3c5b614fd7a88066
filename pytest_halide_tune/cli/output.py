"""Everything that the command prints. Users' text passes through here, and stays text."""

import sys

from pytest_halide_tune.common.text import escape_lines


def say(*lines: object) -> None:
    print(*(escape_lines(str(line)) for line in lines), sep="\n", flush=True)


def complain(problem: object) -> None:
    print(escape_lines(f"halide-tune: {problem}"), file=sys.stderr)
