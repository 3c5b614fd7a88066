"""Reads a usage file, as people and spreadsheets save it."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError

_NAMES = ("variant", "generator", "pipeline", "name")
_SHARES = re.compile(r"(time )?(share|percent|percentage|fraction|pct|%)( of)?( the)?( total)?( time)?( %)?|time %")
_CALLS = re.compile(r"(n|num |number of )?calls|(call )?counts?")
_TOTALS = ("total", "totals", "grand total", "sum")
# One mark before exactly three digits: a decimal point, or a separator of thousands?
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Shares that were each rounded may add up to a little over the whole.
_ROUNDING = 1.02


@dataclass(frozen=True)
class Row:
    line: int
    # A generator's name, perhaps with a path before it and parameters in brackets after it.
    name: str
    # The other cells that are filled, by their heading.
    cells: dict[str, str]
    # Calls, or a fraction of the total time.
    amount: float


@dataclass(frozen=True)
class Profile:
    rows: tuple[Row, ...]
    counts_calls: bool


def read(path: Path) -> Profile:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TuneError(f"{path} can't be read: {error.strerror}.") from None
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        for delimiter in ",;\t|":
            records = _records(text, delimiter)
            for _, cells in records:
                headings = [_heading(cell) for cell in cells]
                if (columns := _columns(headings)) is not None:
                    return _profile(records, cells, *columns, delimiter)
    except (ValueError, csv.Error) as error:
        raise TuneError(f"{path}, {error}") from None
    raise TuneError(f"{path} has no header with a column `variant` or `generator`, and a column `calls` or `share`.")


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text.replace("\0", "").rstrip("\x1a"), newline=None), delimiter=delimiter, skipinitialspace=True
    )
    for cells in reader:
        if any(stripped := [cell.replace("\u200b", "").strip() for cell in cells]):
            yield reader.line_num, stripped


def _heading(cell: str) -> str:
    return " ".join(re.findall(r"[a-z]+|%", cell.lower()))


def _columns(headings: list[str]) -> tuple[int, int, bool] | None:
    """Those of the name and of the amount, and whether that is calls. Shares win, since they need no timing."""
    names = [headings.index(name) for name in _NAMES if name in headings]
    amounts = [
        (index, kind is _CALLS)
        for kind in (_SHARES, _CALLS)
        for index, heading in enumerate(headings)
        if kind.fullmatch(heading)
    ]
    return (names[0], *amounts[0]) if names and amounts else None


def _profile(
    records: Iterator[tuple[int, list[str]]], header: list[str], name: int, amount: int, calls: bool, delimiter: str
) -> Profile:
    body = []
    for line, cells in records:
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {line}: it has {len(cells)} cells, and the header has {len(header)}. "
                f"Put quotes around a value that holds {delimiter!r}."
            )
        cells += [""] * (len(header) - len(cells))
        first = next(filter(None, cells))
        if cells[: len(header)] != header and not first.startswith("#") and first.lower().rstrip(":") not in _TOTALS:
            if not cells[name]:
                raise ValueError(f"line {line}: it has no {header[name]}.")
            if "\ufffd" in cells[name]:
                raise ValueError(f"line {line}: {cells[name]} is not in UTF-8 or UTF-16. Save the file as CSV UTF-8.")
            if cells[name].count("[") != cells[name].count("]"):
                raise ValueError(f"line {line}: the brackets of {cells[name]} don't match. Put quotes around it.")
            body.append((line, cells))
    if not body:
        raise ValueError("after the header: there are no rows.")
    # Excel's no-break space between groups of digits is not valid UTF-8, and arrives as U+FFFD.
    texts = {line: re.sub(r"[\s'\u2019_]|\ufffd(?=\d{3}|%)", "", cells[amount]) for line, cells in body}
    numbers = {line: _number(line, text, list(texts.values()), calls, delimiter) for line, text in texts.items()}
    if not calls:
        numbers = _as_fractions(numbers, texts, header[amount])
    if not sum(numbers.values()):
        raise ValueError(f"in the column {header[amount]}: every value is 0.")
    others = [index for index in range(len(header)) if index not in (name, amount)]
    rows = (
        Row(line, cells[name], {header[i]: cells[i] for i in others if cells[i]}, numbers[line]) for line, cells in body
    )
    return Profile(tuple(rows), calls)


def _number(line: int, text: str, column: list[str], calls: bool, delimiter: str) -> float:
    digits = text if calls else text.strip("%")
    if calls and _AMBIGUOUS.fullmatch(digits):
        mark = digits[-4]
        decimal_marks = {_decimal_mark(cell) for cell in column if not _AMBIGUOUS.fullmatch(cell)}
        if mark not in decimal_marks and (mark == ".") != (delimiter == ";"):
            raise ValueError(
                f"line {line}: {text} could be {digits.replace(mark, '')} or a fraction. Write it without the {mark!r}."
            )
        point = mark if mark in decimal_marks else ""
    else:
        point = _decimal_mark(digits)
    whole, _, fraction = digits.rpartition(point) if point else (digits, "", "")
    if re.fullmatch(r"\d{1,3}([.,]\d{3})+", whole):
        whole = re.sub("[.,]", "", whole)
    try:
        number = float(f"{whole}.{fraction}" if point else whole)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(
            f"line {line}: expected {'a number of calls' if calls else 'a share'}, 0 or more, not {text!r}."
        )
    return number


def _decimal_mark(digits: str) -> str:
    """The last mark, unless it is repeated, as only a separator of thousands is."""
    marks = re.findall("[.,]", digits)
    return marks[-1] if marks and marks.count(marks[-1]) == 1 else ""


def _as_fractions(numbers: dict[int, float], texts: dict[int, str], heading: str) -> dict[int, float]:
    bare = [line for line, text in texts.items() if "%" not in text and numbers[line]]
    in_percent = re.search("%|percent|pct", heading.lower()) or sum(numbers[line] for line in bare) > _ROUNDING
    if bare and not in_percent and any("%" in text for text in texts.values()):
        raise ValueError(f"line {bare[0]}: {texts[bare[0]]} has no percent sign, and other rows do. Write all alike.")
    fractions = {line: number / 100 if in_percent or "%" in texts[line] else number for line, number in numbers.items()}
    total = 0.0
    for line, fraction in fractions.items():
        if (total := total + fraction) > _ROUNDING:
            raise ValueError(
                f"line {line}: the shares add up to {total:.0%} by here. For numbers of calls, name the column `calls`."
            )
    return fractions
