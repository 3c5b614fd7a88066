"""Tells a generator file by its content, without loading it."""

import ast
import re
from pathlib import Path

from pytest_halide_tune.frontend.cpp.compiler import SUFFIXES

_DECLARES_A_GENERATOR = re.compile(r"^\s*@(\w+\.)?generator\b", re.MULTILINE)
_USES_HALIDE = re.compile(r"^\s*(import|from)\s+halide\b", re.MULTILINE)


def is_named_as_one(path: Path) -> bool:
    return path.stem.endswith(("_generator", "_generators")) and path.suffix in (".py", *SUFFIXES)


def registers_a_generator(path: Path) -> bool:
    """Stricter than `holds_generators`, for a file that nobody named."""
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    if path.suffix in SUFFIXES:
        return bool(re.search(r"^\s*HALIDE_REGISTER_GENERATOR\b", text, re.MULTILINE))
    # Inductor's module for a whole graph holds its kernels as strings.
    is_a_graph = "async_compile.halide(" in text
    return bool(_USES_HALIDE.search(text) and _DECLARES_A_GENERATOR.search(text)) and not (
        is_a_graph or _has_tests(text)
    )


def holds_generators(path: Path) -> bool:
    if path.suffix in SUFFIXES:
        return re.search(rb"\bHalide\b|HALIDE_REGISTER_GENERATOR", path.read_bytes()) is not None
    if path.suffix != ".py":
        content = path.read_bytes()
        return content.startswith(b"\x7fELF") and b"RegisterGenerator" in content
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    if is_named_as_one(path):
        return bool(_USES_HALIDE.search(text) or _DECLARES_A_GENERATOR.search(text))
    return bool(_USES_HALIDE.search(text) and re.search("generator|ImageParam", text)) and not _has_tests(text)


def _has_tests(source: str) -> bool:
    try:
        return any(getattr(node, "name", "").lower().startswith("test") for node in ast.parse(source).body)
    except SyntaxError:
        return True  # pytest explains those well.
