"""Tables for a terminal or a log."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pytest_halide_tune.common.text import one_line

_RIGHT_ALIGNED = {"time", "earlier", "first call"}


def as_text(table_cells: Sequence[Sequence[str]]) -> list[str]:
    """As wide as it needs to be: a log can scroll, and a folded table can't be read or searched."""
    header, *body = table_cells
    table = Table(
        box=box.Box("    \n    \n -  \n" + "    \n" * 5, ascii=True),
        show_edge=False,
        pad_edge=False,
        padding=(0, 1, 0, 0),
    )
    for name in header:
        table.add_column(Text(name), justify="right" if name in _RIGHT_ALIGNED else "left", no_wrap=True)
    for line in body:
        table.add_row(*(Text(one_line(cell)) for cell in line))
    output = io.StringIO()
    Console(file=output, width=10_000, color_system=None).print(table)
    return [line.rstrip() for line in output.getvalue().splitlines()]
