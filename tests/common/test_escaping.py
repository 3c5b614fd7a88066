import os
import re
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.text import command_line, escape_lines, one_line

PIECES = [
    "::",
    ":",
    "error",
    "\n",
    "\r",
    " ",
    "\t",
    "#",
    "##[",
    "##vso[",
    "\x1b",
    "\x85",
    "\u2028",
    "'",
    "$(x)",
    "\xe9",
]
NASTY = st.lists(st.sampled_from(PIECES)).map("".join)


@given(NASTY)
def test_no_line_is_a_command_to_a_runner(text):
    for line in escape_lines(text).splitlines():
        assert not line.lstrip().startswith("::")
        assert not re.search(r"##(vso)?\[|\x1b", line)
    assert len(one_line(f"a{text}b").splitlines()) == 1
    assert escape_lines(escape_lines(text)) == escape_lines(text)


def test_ordinary_text_is_left_alone():
    text = "a.py::blur[\xe9=1] #2\n\tHalide::Func f;"
    assert escape_lines(text) == text


@given(st.lists(NASTY, min_size=1, max_size=3))
def test_a_printed_command_gives_the_shell_its_words(words):
    printed = escape_lines(command_line(["printf", "%s/", *words]))
    assert subprocess.run(["bash", "-c", printed], capture_output=True).stdout == os.fsencode("/".join([*words, ""]))


def test_a_cell_keeps_to_its_line():
    assert as_text([["variant"], ["a\n::error::b"]])[2:] == [r"a\n::error::b"]
