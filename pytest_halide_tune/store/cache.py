"""Results that can be made again. An entry that can't be read is a miss, never an error."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pytest_halide_tune.common import digest
from pytest_halide_tune.store.files import mark_used, write_atomically

Entry = TypeVar("Entry")

# Raise this when a change to our own code alters what a key should give.
VERSION = 14


@dataclass(frozen=True)
class Cache:
    """A key may hold several entries, such as one for each state of a C++ generator's libraries."""

    folder: Path

    def entries(self, kind: type[Entry], key: Any) -> Iterator[Entry]:
        for path in sorted(self._folder(kind, key).glob("*.entry")):
            with suppress(OSError, msgspec.MsgspecError):
                checksum, _, data = path.read_bytes().partition(b"\n")
                if checksum.decode("latin-1") == digest.of_bytes(data):
                    mark_used(path)
                    yield msgspec.json.decode(data, type=kind)

    def get(self, kind: type[Entry], key: Any) -> Entry | None:
        return next(self.entries(kind, key), None)

    def put(self, key: Any, entry: object, *, slot: Any = None) -> None:
        """Replaces the entry with the same type, key and slot."""
        data = msgspec.json.encode(entry)
        path = self._folder(type(entry), key) / f"{digest.of_values(slot)[:16]}.entry"
        write_atomically(path, digest.of_bytes(data).encode() + b"\n" + data)

    def _folder(self, kind: type, key: Any) -> Path:
        return self.folder / f"v{VERSION}" / kind.__name__.lower() / digest.of_values(key)[:32]
