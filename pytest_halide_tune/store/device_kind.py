"""The key that keeps one kind of device's records from another's."""

import re
from dataclasses import dataclass

from pytest_halide_tune.common import digest


@dataclass(frozen=True)
class DeviceKind:
    """Times from two kinds are never compared."""

    backend: str
    name: str
    target: str

    def __str__(self) -> str:
        return f"{self.name} ({self.backend}), {self.target}"

    @property
    def slug(self) -> str:
        return slug(f"{self.backend}-{self.name}", self)


def slug(readable: str, identity: object) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_.=]+', '-', readable).strip('-.')[:60]}-{digest.of_values(identity)[:8]}"
