"""Finds the line of a Func in a generator's source. Halide keeps no such thing, so this goes by the text."""

import re


def line_of(func: str, source: str, start: int = 1, *, in_its_schedule: bool = False) -> int | None:
    """`start` is the generator's line. Another generator in the file may have a Func of the same name."""
    name = re.escape(re.split(r"[.$]", func.rpartition(" in ")[2])[0])
    # It may be called one thing in the source and another in Halide.
    aliases = re.findall(rf"""(\w+)\s*(?:=\s*(?:\w+(?:\.|::))?Func\s*)?[({{]\s*f?["']{name}["']""", source)
    variable = rf"(?<![\w\"'])(?:{'|'.join(alias for alias in (*aliases, name) if alias != 'Func')})"
    defined = rf"{variable}(?:\[\w+\])?\s*(?:\[[^=]*\]|\([^=]*\))\s*[-+*/]?=(?!=)"
    scheduled = rf"{variable}\s*\.(?:compute|store|split|tile|vectorize|parallel|unroll|reorder|fuse|gpu|update|hoist)"
    lines = [re.split(r"#|//", line)[0] for line in source.split("\n")]
    if registration := re.search(r"HALIDE_REGISTER_GENERATOR\(\s*(?:\w+::)*(\w+)", "".join(lines[start - 1 : start])):
        declared = rf"\b(class|struct)\s+{registration[1]}\b"
        start = next((number for number, line in enumerate(lines, 1) if re.search(declared, line)), 1)
    for pattern in (*[scheduled] * in_its_schedule, defined, rf"[\"']{name}[\"']"):
        if found := [number for number, line in enumerate(lines, 1) if re.search(pattern, line)]:
            return next((number for number in found if number >= start), found[0])
    return None
