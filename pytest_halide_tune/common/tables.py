"""Tables for a terminal or a log."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pytest_halide_tune.common.text import one_line

_RIGHT_ALIGNED = {"time", "earlier", "first call"}
_NAMES = "variant"
_LONGEST_NAME = 28


def as_text(table_cells: Sequence[Sequence[str]]) -> list[str]:
    return [line for lines in lines_by_row(table_cells) for line in lines]


def lines_by_row(table_cells: Sequence[Sequence[str]]) -> list[list[str]]:
    """A long name gets a line of its own above its row, whole, so that it widens no column and can be searched for."""
    header, *body = table_cells
    names, rows = list[list[str]](), [list(row) for row in body]
    column = header.index(_NAMES) if _NAMES in header else None
    for row in rows:
        if column is None or len(row[column]) <= _LONGEST_NAME:
            names.append([])
        else:
            names.append([one_line(row[column])])
            row[column] = ""
    title, rule, *lines = _laid_out(header, rows)
    return [[title, rule], *([*name, line] for name, line in zip(names, lines, strict=True))]


def _laid_out(header: Sequence[str], body: Sequence[Sequence[str]]) -> list[str]:
    """As wide as it needs to be: a log can scroll, and a folded table can't be read or searched."""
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
