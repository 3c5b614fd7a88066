"""Keeps users' text as text, in logs and in generated code."""

import re
import shlex
from collections.abc import Iterable

# How a command to the runner starts: on GitHub at a line's start, and anywhere on GitHub, Azure and TeamCity.
_COMMAND = re.compile(r"^(\s*:)(?=:)|(#)(?=#(?:vso|teamcity)?\[)", re.IGNORECASE)


def one_line(text: str) -> str:
    """For a name or a value. Control characters are spelled out, and nothing in it is a command to a CI runner."""
    spelled = "".join(c if c.isprintable() or c == "\t" else c.encode("unicode_escape").decode() for c in text)
    return escape_ci_commands(spelled)


def escape_ci_commands(line: str) -> str:
    return _COMMAND.sub(r"\g<0>\\", line)


def escape_lines(text: str) -> str:
    """For a whole message, which keeps its lines."""
    return "\n".join(map(one_line, text.split("\n")))


def command_line(words: Iterable[str]) -> str:
    """For a shell. A word that `one_line` would alter is spelled with escapes that bash and zsh undo."""

    def quote(word: str) -> str:
        if one_line(word) == word:
            return shlex.quote(word)
        data = word.encode(errors="surrogateescape")
        return "$'" + re.sub(rb"[^\w ./=,;-]", lambda byte: b"\\x%02x" % byte[0][0], data).decode() + "'"

    return " ".join(map(quote, words))


def c_string(text: str) -> str:
    """A literal for C or C++. Octal escapes have a fixed length, and no trigraph or comment can form."""
    plain = re.compile(r"[\w$ /,.=:;'()\[\]+-]", re.ASCII)
    escaped = (c if plain.match(c) else "".join(f"\\{b:03o}" for b in c.encode(errors="replace")) for c in text)
    return f'"{"".join(escaped)}"'
