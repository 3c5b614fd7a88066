"""The reader's C++ sources, and how it is told what to do. plugin.cpp lists the commands."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from pytest_halide_tune.ir.model import Model

NAME = "halide_tune_reader"
MAIN = Path(__file__).with_name("plugin.cpp")
SOURCES = (MAIN, *sorted(MAIN.parent.glob("*.h")))

Command = Sequence[object]


def variables_for(commands: Iterable[Command]) -> dict[str, str]:
    file = Path(tempfile.gettempdir(), "commands")
    file.write_bytes(b"".join(os.fsencode(f"{word}\0") for words in commands for word in (len(words), *words)))
    return {"HALIDE_TUNE_COMMANDS": str(file)}


def read_model(file: Path) -> Model:
    return msgspec.json.decode(file.read_text(encoding="utf-8", errors="replace"), type=Model)
