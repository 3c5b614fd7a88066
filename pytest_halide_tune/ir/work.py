"""The least that any schedule of a pipeline must do: each value that is needed, made once."""

import math
from collections import Counter
from dataclasses import dataclass

from pytest_halide_tune.ir.model import Model

_BITS = 32


@dataclass(frozen=True)
class MinimumWork:
    # On 32 bits. One on 8 bits counts a quarter, since a vector holds four times as many.
    operations: float
    # By buffer, how many loads it serves. That may be more than it has values.
    loads: dict[str, float]


def minimum_work(model: Model) -> MinimumWork:
    """At the model's estimates. What depends on the data counts for nothing, so the sum errs low."""
    wanted: Counter[str] = Counter()
    loads: Counter[str] = Counter()
    bits = 0
    for func in reversed(model.funcs):
        for stage in func.stages:
            extents = [func.args[position].extent for position in stage.pure]
            points = math.prod(extent or 1 for extent in extents)
            if not func.is_output and len(stage.pure) == len(func.args):
                # A table over all 16-bit numbers need only be made where it is looked up.
                points = min(points, wanted[func.name]) if all(extents) else wanted[func.name] * func.is_input
            points *= math.prod(loop.extent or 1 for loop in stage.reduction) * (not stage.predicate)
            bits += points * stage.arithmetic_bits
            for access in dict.fromkeys(access for access in stage.accesses if access.source != func.name):
                (wanted if access.is_func else loads)[access.source] += points
        for name in func.extern_inputs:
            wanted[name] += math.prod(loop.extent or 1 for loop in func.args)
    return MinimumWork(bits / _BITS, dict(loads))
