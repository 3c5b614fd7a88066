"""Halide's weights files. Given a bad one, its autoschedulers and trainers go on with random weights."""

import math
import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend import wheel

# A signature, the versions of the two kinds of feature, and the number of buffers.
_HEADER = struct.pack("<4I", 0x68776631, 3, 3, 6)
# How many features of a stage's schedule each cost model reads. The third buffer has a column for each.
SCHEDULE_FEATURES = {"Adams2019": 39, "Anderson2021": 73}


@dataclass(frozen=True)
class Buffer:
    # In Halide's order.
    extents: tuple[int, ...]
    floats: bytes


def buffers(content: bytes) -> list[Buffer]:
    """Ignores what follows them. Raises `struct.error` if they are cut short."""
    found, offset = [], len(_HEADER)
    for _ in range(6):
        (rank,) = struct.unpack_from("<I", content, offset)
        extents = struct.unpack_from(f"<{rank}I", content, offset + 4)
        offset += 4 + 4 * rank
        found.append(Buffer(extents, *struct.unpack_from(f"{4 * math.prod(extents)}s", content, offset)))
        offset += len(found[-1].floats)
    return found


@cache
def built_in(autoscheduler: str) -> bytes:
    """The wheel has no weights files, but each plugin holds one."""
    library = wheel.autoscheduler_library(autoscheduler).read_bytes()
    if (start := library.find(_HEADER)) < 0:
        raise TuneError(f"This Halide's {autoscheduler} holds no weights in a known format.")
    size = len(_HEADER) + sum(4 + 4 * len(buffer.extents) + len(buffer.floats) for buffer in buffers(library[start:]))
    return library[start : start + size]


def read(path: Path, autoscheduler: str) -> bytes:
    if not path.is_file():
        raise TuneError(f"There is no file {path}. Halide would go on with random weights and not say so.")
    if fault := fault_in(content := path.read_bytes(), autoscheduler):
        raise TuneError(f"{path} {fault}. Halide would go on with random weights and not say so.")
    return content


def fault_in(content: bytes, autoscheduler: str) -> str:
    """The rest of a sentence about the file. Empty if it is sound."""
    expected = built_in(autoscheduler)
    if not content.startswith(_HEADER) and not _HEADER.startswith(content):
        return "is not a weights file of this version of Halide"
    try:
        found = buffers(content)
    except struct.error:
        if len(content) >= len(expected):
            return "is damaged: its buffers' sizes don't add up"
        return f"is truncated: it has {len(content)} bytes, and weights for {autoscheduler} have {len(expected)}"
    if [buffer.extents for buffer in found] != [buffer.extents for buffer in buffers(expected)]:
        owners = [name for name, count in SCHEDULE_FEATURES.items() if found[2].extents[-1:] == (count,)]
        return f"holds weights for {owners[0] if owners else 'another cost model'}, not for {autoscheduler}"
    if not all(math.isfinite(value) for buffer in found for (value,) in struct.iter_unpack("<f", buffer.floats)):
        return "holds weights that are not finite"
    return ""
