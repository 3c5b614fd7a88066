"""Keeps the builders and the devices busy with what a strategy proposes. Nothing waits for a round to end."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.executor.local.executor import Executor, Pool
from pytest_halide_tune.search.engine.evaluator import Evaluator
from pytest_halide_tune.search.strategy.batches import Batch, Times
from pytest_halide_tune.search.strategy.proposal import Built, Member, Proposal
from pytest_halide_tune.search.strategy.strategy import Strategy

# Timing on the cores pauses every build, and each batch times its anchor again. So it waits at least these seconds,
# and this many times as long as the last batch took.
_LEAST_WAIT = 0.7
_WAIT_RATIO = 3
# Nor are fewer edits than this timed, while more are coming.
_LEAST_EDITS = 3
# Of the time since the last batch: how long the next may take, past the rounds that every batch has.
_TIMING_SHARE = 0.15
# After verifying a leader, the next waits this many times as long as that took.
_VERIFYING_RATIO = 15
# For each builder. With more edits than this waiting to be timed, no more are built.
_MOST_WAITING = 6


class Engine:
    """The strategy is only ever asked and told from the thread that calls `run`."""

    def __init__(
        self, strategy: Strategy, evaluator: Evaluator, executor: Executor, spent: Callable[[], float]
    ) -> None:
        self._strategy, self._evaluator, self._executor, self._spent = strategy, evaluator, executor, spent
        # What to do with each result.
        self._building: dict[Future[Any], Callable[[Any], None]] = {}
        self._timing: dict[Future[Any], Callable[[Any], None]] = {}
        self._last_batch = self._next_batch = self._next_verification = spent()
        self._is_verifying = False

    def run(self, after_each_result: Callable[[], None], meanwhile: Callable[[], None]) -> None:
        """No builder waits for `meanwhile`."""
        with Pool(self._executor.workers + self._evaluator.devices) as self._pool:
            while self._start_work():
                meanwhile()
                for future in self._executor.finished([*self._building, *self._timing]):
                    (self._building.pop(future, None) or self._timing.pop(future))(future.result())
                    after_each_result()

    def _start_work(self) -> bool:
        """False once there is none left."""
        evaluator, strategy = self._evaluator, self._strategy
        is_due = (
            self._spent() >= self._next_batch and not self._is_verifying and not 0 < strategy.waiting < _LEAST_EDITS
        )
        if is_due or not evaluator.times_on_the_cores:
            self._start_batches()
        while len(self._building) < self._executor.workers and not (self._timing and evaluator.times_on_the_cores):
            if not self._is_verifying and self._spent() >= self._next_verification and (leader := strategy.to_verify()):
                self._is_verifying, told = True, partial(self._verified, leader, self._spent())
                self._building[self._pool.start(partial(evaluator.verify, leader))] = told
            elif strategy.waiting < _MOST_WAITING * self._executor.workers and (proposal := self._ask()):
                task = partial(evaluator.build, proposal, partial(self._is_overdue, proposal))
                self._building[self._pool.start(task)] = partial(self._built, proposal)
            else:
                # A builder is idle, and times are what may give it work.
                self._start_batches()
                break
        return bool(self._building or self._timing)

    def _ask(self) -> Proposal | None:
        with self._evaluator.spending("proposing"):
            return self._strategy.ask(self._spent())

    def _is_overdue(self, proposal: Proposal) -> bool:
        return self._strategy.is_overdue(proposal, self._spent())

    def _start_batches(self) -> None:
        while len(self._timing) < self._evaluator.devices and (batch := self._strategy.next_batch()):
            task = partial(self._evaluator.time, batch, _TIMING_SHARE * (self._spent() - self._last_batch))
            self._timing[self._pool.start(task)] = partial(self._timed, batch, self._spent())

    def _built(self, proposal: Proposal, result: Built | Failure) -> None:
        self._strategy.tell_built(proposal, result, self._spent())

    def _timed(self, batch: Batch, start: float, times: Times) -> None:
        if not batch.confirms:
            self._last_batch = self._spent()
            self._next_batch = self._last_batch + max(_LEAST_WAIT, _WAIT_RATIO * (self._last_batch - start))
        with self._evaluator.spending("proposing"):
            self._strategy.tell_timed(batch, times, is_on_a_part=self._evaluator.screener.part is not None)

    def _verified(self, leader: Member, start: float, failure: Failure | None) -> None:
        self._is_verifying, now = False, self._spent()
        self._next_verification = now + _VERIFYING_RATIO * (now - start)
        self._strategy.tell_verified(leader, failure)
