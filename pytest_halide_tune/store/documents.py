"""The JSON files that the store keeps for good: each names its format and version, and carries a checksum."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.store.files import write_atomically

Content = TypeVar("Content")


@dataclass(frozen=True)
class Format(Generic[Content]):
    """Every earlier version must decode as `kind` too, which holds while fields are only added, with defaults."""

    noun: str
    version: int
    kind: type[Content]
    remedy: str

    @property
    def name(self) -> str:
        return f"pytest-halide-tune {self.noun}"

    def read(self, path: Path) -> Content:
        try:
            return self.decode(path.read_bytes())
        except OSError as error:
            raise TuneError(f"The {self.noun} {path} can't be read: {error.strerror}.") from None
        except ValueError as error:
            raise TuneError(f"The {self.noun} {path} {error}") from None

    def write(self, path: Path, value: Content) -> None:
        write_atomically(path, self.encode(value), durable=True)

    def encode(self, value: Content) -> bytes:
        content = json.loads(msgspec.json.encode(value))
        head = {"format": self.name, "version": self.version, "checksum": _checksum(content)}
        text = json.dumps(head | content, indent=1)
        # A list of numbers on one line, so that a schedule's diff is not lost among the samples'.
        compact = re.sub(r"\[\n((?: *[-+.\de]+,?\n)+) *\]", lambda match: f"[{' '.join(match[1].split())}]", text)
        return f"{compact}\n".encode()

    def decode(self, data: bytes) -> Content:
        """Raises ValueError with the rest of a sentence that starts with the file's name."""
        remedy = f"It was left as it is. {self.remedy}"
        if re.search(rb"^(<{7}|>{7})", data, re.MULTILINE):
            raise ValueError("has a merge conflict. Take one side whole, with git checkout --ours or --theirs.")
        try:
            content = json.loads(data)  # Given bytes, it sees through a BOM and UTF-16.
        except ValueError as error:
            raise ValueError(f"is truncated or is not JSON ({error}). {remedy}") from None
        if not isinstance(content, dict) or content.pop("format", None) != self.name:
            raise ValueError(f"is not a {self.noun} file. {remedy}")
        version = content.pop("version", None)
        if isinstance(version, int) and version > self.version:
            raise ValueError(
                f"has format version {version}, and this release reads up to {self.version}. "
                "Upgrade pytest-halide-tune."
            )
        if version not in range(1, self.version + 1) or content.pop("checksum", None) != _checksum(content):
            raise ValueError(f"was edited: it does not match its checksum. {remedy}")
        try:
            return msgspec.convert(content, self.kind)
        except msgspec.ValidationError as error:
            raise ValueError(f"is damaged: {error}. {remedy}") from None


def _checksum(content: Any) -> str:
    """Of the values, not the text, so that a formatter may reorder keys and write 1.0 as 1."""
    return digest.of_values(json.loads(json.dumps(content), parse_int=float))[:32]
