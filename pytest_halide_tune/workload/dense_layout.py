"""Strides, in elements and in Halide's order."""

import math

from pytest_halide_tune.ir.signature import Region, Strides


def dense_strides(region: Region) -> Strides:
    return tuple(math.prod(span.extent for span in region[:index]) for index in range(len(region)))


def strides_for(region: Region, asked_region: Region, asked: Strides) -> Strides:
    """Lay `region` out as a bounds query asks.

    The query gives a constrained dimension its constraint and every other one its dense stride, even where
    the two overlap: an interleaved image comes back as (3, width, 1). So place the constrained ones first.
    """
    dense = dense_strides(asked_region)
    constrained = [index for index in range(len(region)) if index == 0 or asked[index] != dense[index]]
    free = [index for index in range(len(region)) if index not in constrained]
    strides = [0] * len(region)
    used = 1
    for index in [*sorted(constrained, key=asked.__getitem__), *free]:
        stride = max(used, asked[index]) if index in constrained else used
        # A fixed outer stride can leave room below it for a free dimension, as in a padded planar image.
        inner = [axis for axis in free if axis < index and not strides[axis]]
        if index in constrained and stride >= used * math.prod(region[axis].extent for axis in inner) > used:
            for axis in inner:
                strides[axis], used = used, used * region[axis].extent
        if not strides[index]:
            strides[index], used = stride, stride * region[index].extent
    return tuple(strides)
