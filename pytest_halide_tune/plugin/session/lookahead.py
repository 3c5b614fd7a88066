"""Searches the next generators in the background, so that no builder or card waits while one variant is gated.

What a search finds reaches its item through the cache. So an item whose fixtures change its pipeline searches anew.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.devices.device import Device
from pytest_halide_tune.executor.local.executor import Executor, Pool
from pytest_halide_tune.executor.local.locks import CPU
from pytest_halide_tune.plugin.collection.generator_files import GeneratorFile
from pytest_halide_tune.plugin.output.progress import TerminalProgress
from pytest_halide_tune.plugin.session.tuner import Tuner

# With more, most of a search's edits would be made before the times of the last ones are known.
_BUILDERS_FOR_A_SEARCH = 4
_TICK_SECONDS = 0.25


def searches_at_once(device: Device, builders: int) -> int:
    """A GPU can race one variant while the cores compile for the next."""
    return max(builders // _BUILDERS_FOR_A_SEARCH, len(device.pool) + (device.hardware.lock != CPU))


class Lookahead:
    """Only for the items that are made of generator files: a written test gives its workload when it runs."""

    def __init__(
        self,
        items: Sequence[pytest.Item],
        tuner_of: Callable[[pytest.Item], Tuner],
        executor: Executor,
        progress: TerminalProgress,
        at_once: int,
    ) -> None:
        self.pool = Pool(at_once)
        self._items, self._tuner_of, self._executor, self._progress = items, tuner_of, executor, progress
        self._at_once = at_once
        self._places = {item: place for place, item in enumerate(items)}
        self._searches: dict[pytest.Item, Future[Sequence[str]]] = {}
        # The generators that have had an item.
        self._begun: set[object] = set()

    def reach(self, item: pytest.Item) -> Sequence[str]:
        """Starts the searches that follow, waits for the item's own if it has one, and gives that one's notes."""
        place, firsts = self._places.get(item, len(self._items)), set[object]()
        for other in self._items[place : place + self._at_once]:
            if not isinstance(other.parent, GeneratorFile):
                break
            try:
                tuner = self._tuner_of(other)
            except (TuneError, OSError):
                continue  # That item fails with this error when it runs.
            # A generator's other variants wait for its first, whose winner they start from.
            if other is not item and other not in self._searches and tuner.generator not in firsts:
                self._searches[other] = self.pool.start(partial(self._search, other.name, tuner))
            firsts |= {tuner.generator} - self._begun
        self._begun.add(self._tuner_of(item).generator)
        if (search := self._searches.pop(item, None)) is None:
            return ()
        with self._progress.following(item.name):
            while not wait([search], _TICK_SECONDS).done:
                self._progress.tick()
        # Whatever went wrong will go wrong again in the item itself, which reports it.
        return () if search.exception() else search.result()

    def _search(self, name: str, tuner: Tuner) -> Sequence[str]:
        with self._executor.clock.task(), self._progress.naming(name):
            return tuner.search_ahead()
