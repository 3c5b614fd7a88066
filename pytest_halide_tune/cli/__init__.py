"""The `halide-tune` command. It exits with 0, with 1 for a regression or a broken set-up, or with 2 for an error."""

import sys
from collections.abc import Sequence

from pytest_halide_tune.cli.output import complain
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.installed import require_a_fit_python


def main(argv: Sequence[str] | None = None) -> int:
    try:
        require_a_fit_python()
        from pytest_halide_tune.cli import commands

        return commands.run(argv)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.stdout = None
        return 0
    except (TuneError, OSError) as error:
        complain(error)
        return 2
