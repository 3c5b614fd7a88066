"""How the core tells whoever is watching what it is doing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """Reports nothing; subclasses show it. Its methods may be called from any thread."""

    @contextmanager
    def following(self, name: str) -> Iterator[None]:
        """What is said meanwhile is about `name`."""
        yield

    def say(self, activity: str) -> None:
        """The work has moved on to `activity`."""

    def tick(self) -> None:
        """Called a few times a second while waiting."""

    def queue(self, seconds: float) -> None:
        """A job has waited `seconds` for its turn at the cores or a device."""
