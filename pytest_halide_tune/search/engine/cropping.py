"""The parts of its output that a slow pipeline may be screened on. Pure functions."""

import math
from collections.abc import Iterator

from pytest_halide_tune.ir.signature import Signature, Span, with_estimates

# A part keeps room for large tiles.
_LEAST_COLUMNS = 512
_LEAST_ROWS = 256
# Each core still has several tasks.
_ROWS_FOR_A_CORE = 128


def parts_of(shape: Signature, wanted: float, cores: int) -> Iterator[tuple[Signature, float]]:
    """The outputs cut short, with the share that is left. Shorter rows come last: they would fit a smaller cache."""
    outputs = shape.outputs
    region, *others = {output.region or () for output in outputs}
    steps = [_LEAST_COLUMNS, *[max(_LEAST_ROWS, _ROWS_FOR_A_CORE * cores)] * len(region)]
    axes = [axis for axis, span in enumerate(region) if span.extent >= 2 * steps[axis] and not others][::-1]
    seen = [region]
    for some in ([axis for axis in axes if axis], *([axis] for axis in axes)):
        cut, share = list(region), 1.0
        for axis in some:
            extent = steps[axis] * max(1, math.ceil(wanted / share * region[axis].extent / steps[axis]))
            if 2 * extent <= region[axis].extent:
                cut[axis], share = Span(region[axis].min, extent), share * extent / region[axis].extent
        if tuple(cut) not in seen:
            seen.append(tuple(cut))
            yield with_estimates(shape, {output.name: tuple(cut) for output in outputs}), share
