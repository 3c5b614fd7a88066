"""The one timing loop: races, screenings and profiles all take their samples here. Only for use in a child."""

import gc
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pytest_halide_tune.executor.local.child import enter_stage
from pytest_halide_tune.measure.throttle import ThrottleGuard

Taken = TypeVar("Taken")


def rounds(
    contenders: Callable[[], Sequence[str]], sample: Callable[[str], Taken], throttle: ThrottleGuard, seed: int = 0
) -> Iterator[dict[str, Taken]]:
    """Samples each of the `contenders` once in a round, in a new order, until there are none.

    A round in which the GPU's clock fell is dropped whole, so that samples still pair up by their position.
    """
    gc.disable()
    rng = random.Random(seed)
    while labels := contenders():
        taken = {}
        for label in rng.sample(labels, len(labels)):
            enter_stage(label)
            taken[label] = sample(label)
        if throttle.keeps_round():
            yield taken
