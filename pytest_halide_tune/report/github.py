"""A job summary, a comment and annotations for GitHub, within its limits. Users' text in them stays text."""

import re
from collections.abc import Callable, Sequence

from pytest_halide_tune.common.text import escape_lines
from pytest_halide_tune.report import summary
from pytest_halide_tune.report.summary import Entry

# GitHub refuses a longer summary for a step.
SUMMARY_BYTES = 1 << 20
# GitHub refuses a longer comment, and the action adds a line to it.
COMMENT_BYTES = 65_000
# It drops the annotations of one kind that come after these, in a step.
_MOST_ANNOTATIONS = 10
_LONGEST_REMARKS = 6000
_CUT = "\nSome of the variants did not fit here. The job's log has them all.\n"


def markdown(device: str, entries: Sequence[Entry], footer: Sequence[str], most_bytes: int) -> str:
    """Failures come first, so they are the last to be left out."""
    entries = sorted(entries, key=lambda entry: (not entry.remarks.problems, not entry.remarks.warnings))
    header = summary.cells(entries)[0] if entries else []
    head = f"### Halide schedules on {_inline(device)}\n\n"
    head += f"{_table_line(header)}|{'---|' * len(header)}\n" * bool(entries)
    rows = [
        "".join(_table_line([line.get(column, "") for column in header]) for line in summary.lines_of(e))
        for e in entries
    ]
    remarks, closing = list(map(_remarks, entries)), [f"\n{_inline(text)}\n" for text in footer]

    failures = sum(bool(entry.remarks.problems) for entry in entries)
    paired = [(kind, index) for index in range(failures) for kind in (rows, remarks)]
    others = [(kind, index) for kind in (rows, remarks) for index in range(failures, len(entries))]
    room, is_cut = most_bytes - _length(head + _CUT), False
    for texts, index in [*paired, *((closing, index) for index in range(len(closing))), *others]:
        if (length := _length(texts[index])) > room:
            texts[index], is_cut = "", True
        else:
            room -= length
    return head + "".join([*rows, *closing, *remarks]) + _CUT * is_cut if room >= 0 else ""


def _length(text: str) -> int:
    return len(text.encode(errors="replace"))


def _remarks(entry: Entry) -> str:
    text = "\n".join([*entry.remarks.problems, *entry.remarks.warnings, *entry.remarks.notes])
    text = text[:_LONGEST_REMARKS] + "\n..." * (len(text) > _LONGEST_REMARKS)
    return f"\n#### {_inline(entry.name)}\n\n{_fenced(text)}\n" if text else ""


def _table_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_inline, cells))} |\n"


def _inline(text: str) -> str:
    entities = " ".join(text.splitlines()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word starts no emphasis, and names are easier to search for without the backslash.
    return re.sub(r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", entities)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def annotations(entries: Sequence[Entry], from_the_top: Callable[[str], str]) -> list[str]:
    """Workflow commands. `from_the_top` gives a file's path in the repository."""
    commands = []
    errors = [(entry, entry.remarks.problems) for entry in entries if entry.remarks.problems]
    warnings = [(entry, entry.remarks.warnings) for entry in entries if entry.remarks.warnings]
    for level, said in (("error", errors), ("warning", warnings)):
        alone = said if len(said) <= _MOST_ANNOTATIONS else said[: _MOST_ANNOTATIONS - 1]
        for entry, texts in alone:
            file, title = _property(from_the_top(entry.path)), _property(f"halide-tune: {entry.name}")
            commands.append(f"::{level} file={file},line={entry.line},title={title}::{_data(texts)}")
        if rest := said[len(alone) :]:
            firsts = [f"{entry.name}: {texts[0].partition(chr(10))[0]}" for entry, texts in rest]
            commands.append(f"::{level} title={_property(f'halide-tune: {len(rest)} more')}::{_data(firsts)}")
    return commands


def _data(texts: Sequence[str]) -> str:
    return _escaped(escape_lines("\n".join(texts)[:_LONGEST_REMARKS]))


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _escaped(text).replace(":", "%3A").replace(",", "%2C")
