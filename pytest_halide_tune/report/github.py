"""A job summary and annotations for GitHub Actions. Users' text in them stays text."""

import re
from collections.abc import Sequence

from pytest_halide_tune.common.text import inert
from pytest_halide_tune.report import summary
from pytest_halide_tune.report.summary import Entry


def job_summary(device: str, entries: Sequence[Entry], footer: Sequence[str]) -> str:
    lines = [f"### Halide schedules on {_inline(device)}", ""]
    if entries:
        header, *body = summary.cells(entries)
        lines += [_table_line(header), "|" + "---|" * len(header), *map(_table_line, body), ""]
    lines += [f"{_inline(text)}\n" for text in footer]
    for entry in entries:
        if remarks := [*entry.remarks.problems, *entry.remarks.warnings, *entry.remarks.notes]:
            lines += [f"#### {_inline(entry.name)}", "", _fenced("\n".join(remarks)), ""]
    return "\n".join(lines) + "\n"


def _table_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_inline, cells))} |"


def _inline(text: str) -> str:
    entities = " ".join(text.splitlines()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word starts no emphasis, and names are easier to search for without the backslash.
    return re.sub(r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", entities)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def annotations(entry: Entry, file: str) -> list[str]:
    """Workflow commands. `file` is the generator's, from the top of the repository."""
    where = f"file={_property(file)},line={entry.line},title={_property(f'halide-tune: {entry.name}')}"
    levels = {"error": entry.remarks.problems, "warning": entry.remarks.warnings}
    return [f"::{level} {where}::{_data(inert(chr(10).join(texts)))}" for level, texts in levels.items() if texts]


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
