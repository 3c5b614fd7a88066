"""How the core tells whoever is watching what it is doing."""


class Progress:
    """Reports nothing; subclasses show it. Its methods may be called from any thread."""

    def say(self, activity: str) -> None:
        """The work has moved on to `activity`."""

    def tick(self) -> None:
        """Called a few times a second while waiting."""

    def queue(self, seconds: float) -> None:
        """A job has waited `seconds` for its turn at the cores or a device."""
