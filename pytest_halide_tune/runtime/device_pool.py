"""Shares jobs out among a device's like GPUs, and keeps count of those that have stopped working."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pytest_halide_tune.devices.device import Hardware


class DeviceLostError(Exception):
    """The device that a race was pinned to has been retired. The race must start again on another."""


class DevicePool:
    def __init__(self, pool: Sequence[Hardware]) -> None:
        # Processes that share the GPUs, as xdist's do, start with different ones.
        start = os.getpid() % len(pool)
        self._live = [*pool[start:], *pool[:start]]
        self._jobs: Counter[int] = Counter()
        self._lock = threading.Lock()
        self._news: list[str] = []

    def pick(self) -> Hardware:
        """The least busy, and of those the one that has waited longest."""
        with self._lock:
            return self._pick()

    @contextmanager
    def take(self, pinned: Hardware | None = None) -> Iterator[Hardware]:
        with self._lock:
            if pinned and pinned not in self._live:
                raise DeviceLostError
            hardware = pinned or self._pick()
            self._jobs[hardware.index] += 1
        try:
            yield hardware
        finally:
            with self._lock:
                self._jobs[hardware.index] -= 1

    def retire(self, hardware: Hardware, why: str) -> bool:
        """False for the last one, which stays in case it recovers."""
        with self._lock:
            if self._live == [hardware]:
                return False
            if hardware in self._live:
                self._live.remove(hardware)
                self._news.append(f"Device {hardware.index} was retired, and the others took over its work: {why}")
            return True

    def news(self) -> list[str]:
        """What has happened since this was last asked."""
        with self._lock:
            news, self._news = self._news, []
            return news

    def _pick(self) -> Hardware:
        hardware = min(self._live, key=lambda hardware: self._jobs[hardware.index])
        self._live.remove(hardware)
        self._live.append(hardware)
        return hardware
