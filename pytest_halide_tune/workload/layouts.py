"""Chooses a workload's strides: the user's where the generator allows them, and otherwise what it demands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pytest_halide_tune.ir.constraints import Constraints, allowed
from pytest_halide_tune.ir.expressions import evaluate, names_in
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature, Strides
from pytest_halide_tune.workload.dense_layout import dense_strides, strides_for
from pytest_halide_tune.workload.dtypes import Array


def strides_of(array: Array) -> Strides | None:
    """None for one that is dense, and for a view that is reversed or broadcast."""
    if array.flags.c_contiguous or any(stride <= 0 or stride % array.itemsize for stride in array.strides):
        return None
    return tuple(stride // array.itemsize for stride in reversed(array.strides))


def complete(shape: Signature, constraints: Constraints) -> Signature:
    """With strides for every buffer that has a region. Those that it has are the user's wish."""
    wishes = [buffer.strides for buffer in shape.inputs if buffer.strides]
    arguments = [replace(argument, strides=None) for argument in shape.arguments]
    # Twice, since a constraint may name the strides of a later buffer.
    for position, arg in [*enumerate(shape.arguments)] * 2:
        if arg.region is None:
            continue
        # A packed specialization mostly asks for a packed output too.
        alike = (wish for wish in wishes if arg.kind is ArgumentKind.OUTPUT and len(wish) == arg.dimensions)
        wish, so_far = arg.strides or next(alike, None), Signature(tuple(arguments))
        choices = [arg] if arg.strides and not overlaps(arg) else []
        # Only the order of a wish is of use, and one whose innermost dimension can't be so is given up whole.
        if wish:
            order = sorted(range(arg.dimensions), key=wish.__getitem__)
            solved = _solve(arg, order, so_far, constraints)
            choices += [replace(arg, strides=solved)] * (solved[order[0]] == min(solved))
        suitable = (choice for choice in choices if constraints.admits(choice, so_far) and not overlaps(choice))
        plain = replace(arg, strides=_solve(arg, range(arg.dimensions), so_far, constraints))
        arguments[position] = next(suitable, plain)
    return Signature(tuple(arguments))


def choose(shape: Signature, constraints: Constraints, *, can_be_asked: bool) -> Signature:
    """Leaves to a bounds query what that gets right, so that earlier code with another layout can still be raced."""
    unwished = complete(Signature(tuple(replace(argument, strides=None) for argument in shape.arguments)), constraints)

    def chosen(argument: Argument, plain: Argument) -> Argument:
        region, is_fixed = argument.region or (), not any(names_in(rule.stride) for rule in constraints.on(argument))
        is_simple = (
            is_fixed
            and argument.strides == strides_for(region, region, argument.strides or ())
            and not overlaps(argument)
        )
        is_found = argument.strides == dense_strides(region) or (can_be_asked and is_simple and argument == plain)
        return replace(argument, strides=None) if is_found else argument

    return Signature(tuple(map(chosen, complete(shape, constraints).arguments, unwished.arguments)))


def overlaps(argument: Argument) -> bool:
    """Whether two coordinates may share an element, as the windows of one signal do."""
    reach = 1
    for stride, span in sorted(zip(argument.strides or (), argument.region or (), strict=False)):
        if span.extent > 1 and stride < reach:
            return True
        reach += stride * (span.extent - 1)
    return False


def as_stored(argument: Argument, values: Array) -> Array:
    """What is read back after writing them to overlapping strides."""
    steps, shape = (argument.strides or ())[::-1], argument.array_shape
    memory = np.zeros(1 + sum(step * (extent - 1) for step, extent in zip(steps, shape, strict=True)), values.dtype)
    view: Array = np.ndarray(shape, values.dtype, memory, 0, [step * values.itemsize for step in steps])
    view[...] = values
    return view.copy()


def _solve(argument: Argument, order: Sequence[int], shape: Signature, constraints: Constraints) -> Strides:
    """Free dimensions go in `order`, each as tightly as it can, and beneath a fixed stride if there is room."""
    extents, rules = [span.extent for span in argument.region or ()], [rule.stride for rule in constraints.on(argument)]
    names = [constraints.variable(argument, "stride", index) for index in range(argument.dimensions)]
    values = {name: value for name, value in constraints.values(shape).items() if name not in names}
    fixed = {index: int(value) for index in order if (value := evaluate(rules[index], values)) is not None}
    values |= {names[index]: stride for index, stride in fixed.items()}
    pending, used = sorted(fixed, key=fixed.__getitem__), 1
    for index in (axis for axis in order if axis not in fixed):
        while pending and used * max(2, extents[index]) > fixed[pending[0]]:
            below = pending.pop(0)
            used = max(used, fixed[below] * extents[below])
        values[names[index]] = stride = allowed(rules[index], names[index], values | {names[index]: used})
        used = max(used, stride * extents[index])
    return tuple(allowed(rule, name, values) for rule, name in zip(rules, names, strict=True))
