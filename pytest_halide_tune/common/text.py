"""Keeps users' text as text, in logs and in generated code."""

import re


def c_string(text: str) -> str:
    """A literal for C or C++. Octal escapes have a fixed length, and no trigraph or comment can form."""
    plain = re.compile(r"[\w$ /,.=:\[\]+-]", re.ASCII)
    escaped = (c if plain.match(c) else "".join(f"\\{b:03o}" for b in c.encode(errors="replace")) for c in text)
    return f'"{"".join(escaped)}"'
