"""Tells whether an algorithm has changed. Exported schedules compute the same in C++ and in Python."""

import re

# What depends on how many Funcs, variables and temporaries the process had made before; and white space.
COUNTERS = r"\$[0-9]+|\b[frtvp][0-9]+\b|\s"
_OFFSET = 0xCBF29CE484222325
_PRIME = 0x100000001B3


def of(text: str) -> str:
    """FNV-1a, which needs no library in either language. `text` is each Func's name, coordinates and values."""
    mixed = _OFFSET
    for byte in re.sub(COUNTERS, "", text, flags=re.ASCII).encode():
        mixed = (mixed ^ byte) * _PRIME % 2**64
    return f"{mixed:016x}"
