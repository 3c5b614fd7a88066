"""The shapes, other than the tuned ones, at which an export is verified and timed. Pure functions.

Each is a wish. The fallback's bounds query then makes it the nearest call that the fallback takes.
"""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Region, Signature, Span, Strides

# Shorter axes are channels or taps, and stay as they are.
_SHORT = 7
# The smallest shape that is timed has this share of the elements of the tuned shape beside it.
BELOW = 1 / 16
# The largest has this many times as many.
ABOVE = 4
_MOST_BETWEEN = 3
# A timed shape keeps a tuned extent's alignment up to this, on which a winner may insist.
_ALIGNMENT = 32
_PADDING = 64


def buffers(shape: Signature) -> list[Argument]:
    return shape.of_kind(ArgumentKind.INPUT, ArgumentKind.OUTPUT)


def elements(argument: Argument) -> int:
    return math.prod(span.extent for span in argument.region or ())


def size(shape: Signature) -> int:
    return sum(map(elements, buffers(shape)))


def reference_buffer(shape: Signature) -> str:
    """The buffer whose elements tell how large a call is. An input may be far larger than the part that is read."""
    return max(
        buffers(shape),
        key=lambda argument: (_long_axes(argument) and argument.kind is ArgumentKind.OUTPUT, elements(argument)),
    ).name


def elements_of(shape: Signature, name: str) -> int:
    return next(elements(argument) for argument in shape.arguments if argument.name == name)


def layout(shape: Signature) -> tuple[tuple[str, int, int], ...]:
    """Each buffer's name, its innermost dimension, and the stride of that."""
    return tuple(
        (argument.name, index, argument.strides[index])
        for argument in buffers(shape)
        if argument.strides
        for index in _order(argument)[:1]
    )


def sweep(tuned: Signature, seed: str) -> list[Signature]:
    """One element, tiny, small and odd, nearly the tuned size, larger; and some that don't start at 0."""
    rng, dimensions = random.Random(seed), range(max(argument.dimensions for argument in buffers(tuned)))
    tiny, small, less, shift = (
        [rng.randrange(*limits) for _ in dimensions] for limits in ((2, 8), (17, 64, 2), (2, 8), (-37, 38, 2))
    )
    odd = _resized(tuned, lambda span, index: Span(span.min, (span.extent - less[index]) | 1))
    return [
        _resized(tuned, lambda span, _: Span(span.min, 1), short=0),
        _resized(tuned, lambda span, index: Span(span.min, tiny[index])),
        _resized(tuned, lambda span, index: Span(span.min + shift[index], min(span.extent, small[index]))),
        odd,
        _resized(tuned, lambda span, index: Span(span.min + shift[index], span.extent)),
        _resized(tuned, lambda span, _: Span(span.min, span.extent * 9 // 8 | 1)),
    ]


def crop(tuned: Signature) -> Signature:
    """Well within the tuned one, so that it can keep its strides."""
    return _resized(tuned, lambda span, _: Span(span.min, span.extent * 2 // 3))


def ladder(tuned: Sequence[Signature]) -> list[Signature]:
    """Below, between and above the tuned shapes, which are in order of size."""
    between = []
    for small, large in itertools.pairwise(tuned):
        count = min(_MOST_BETWEEN, round(math.log(size(large) / size(small), ABOVE)))
        between += [_between(small, large, step / (count + 1)) for step in range(1, count + 1)]
    return [_scaled(tuned[0], BELOW), *between, _scaled(tuned[-1], ABOVE)]


def laid_out_like(tuned: Signature, shape: Signature, *, padded: bool = False) -> Signature:
    """The dimensions keep their order in memory, and the strides below the first whose extent differs."""
    pairs = zip(tuned.arguments, shape.arguments, strict=True)
    return Signature(
        tuple(replace(argument, strides=_strides(old, argument.region or (), padded)) for old, argument in pairs)
    )


def _strides(tuned: Argument, region: Region, padded: bool) -> Strides | None:
    if not (tuned.strides and tuned.region):
        return tuned.strides
    strides, is_same = list(tuned.strides), True
    for inner, outer in itertools.pairwise(_order(tuned)):
        pads = padded and tuned.region[inner].extent > _SHORT
        if not (is_same := is_same and region[inner].extent == tuned.region[inner].extent and not pads):
            strides[outer] = strides[inner] * (region[inner].extent + _PADDING * pads)
        padded &= not pads
    return tuple(strides)


def _order(argument: Argument) -> list[int]:
    """Innermost first. An axis of one element shares its stride with the next."""
    strides, region = argument.strides or (), argument.region or ()
    return sorted(range(len(strides)), key=lambda index: (strides[index], region[index].extent > 1))


def _long_axes(argument: Argument) -> int:
    return sum(span.extent > _SHORT for span in argument.region or ())


def _scaled(shape: Signature, ratio: float) -> Signature:
    factor = ratio ** (1 / max(1, *map(_long_axes, buffers(shape))))
    return _resized(shape, lambda span, _: Span(span.min, _aligned(span.extent * factor, span.extent)))


def _between(small: Signature, large: Signature, share: float) -> Signature:
    def span(low: Span, high: Span) -> Span:
        extent = low.extent ** (1 - share) * high.extent**share
        return Span(low.min, _aligned(extent, math.gcd(low.extent, high.extent)))

    return Signature(
        tuple(
            replace(argument, region=tuple(map(span, argument.region, other.region or ())))
            if argument.region
            else argument
            for argument, other in zip(small.arguments, large.arguments, strict=True)
        )
    )


def _aligned(extent: float, like: int) -> int:
    step = math.gcd(like, _ALIGNMENT)
    while step > max(1, extent):
        step //= 2
    return max(1, round(extent / step)) * step


def _resized(shape: Signature, change: Callable[[Span, int], Span], short: int = _SHORT) -> Signature:
    def region(spans: Region) -> Region:
        return tuple(change(span, index) if span.extent > short else span for index, span in enumerate(spans))

    return Signature(
        tuple(replace(argument, region=argument.region and region(argument.region)) for argument in shape.arguments)
    )
