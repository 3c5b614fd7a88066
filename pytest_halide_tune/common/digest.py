"""Content hashes, which name objects and key the cache."""

import dataclasses
import hashlib
import json
from enum import Enum
from pathlib import Path
from typing import Any


def of_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def of_file(path: Path) -> str | None:
    """None when there is no such file to read, which is a state worth recording too."""
    try:
        return of_bytes(path.read_bytes())
    except OSError:
        return None


def of_values(*values: Any) -> str:
    """A hash of dataclasses, enums and JSON values that is the same in every process."""
    return of_bytes(json.dumps(values, sort_keys=True, default=_plain).encode())


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.name
    if hasattr(value, "__struct_fields__"):  # msgspec's, which a race's process must not spend time importing.
        return {name: getattr(value, name) for name in value.__struct_fields__}
    return dataclasses.asdict(value)


def short(full: str) -> str:
    """Enough to tell the schedules of one pipeline apart."""
    return full[:16]
