"""A workload for earlier code that can't be called with today's arguments: its own, at today's extents."""

from collections.abc import Mapping
from dataclasses import replace

from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Region, Signature
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.workload import dtypes, workload_data
from pytest_halide_tune.workload.workload import Workload


def own_workload(
    context: RunContext, code: Code, own: Signature, today: Workload, stored: Mapping[str, Region]
) -> Workload | None:
    """An input that today's workload has too keeps its data. None if there is no telling some argument's size."""
    if (shape := at_the_extents_of(own, today.shape, stored)) is None:
        return None
    shape, data = context.inspector.cover(code, shape), workload_data.load(today)
    kept = {
        buffer.name: data[buffer.name]
        for buffer in shape.inputs
        if buffer.name in data and getattr(data[buffer.name], "dtype", None) == dtypes.numpy_type(buffer.type)
        if data[buffer.name].shape == buffer.array_shape
    }
    with context.executor.claiming():
        return workload_data.save(shape, workload_data.fill(shape, kept, 0), today.folder)


def at_the_extents_of(own: Signature, today: Signature, stored: Mapping[str, Region]) -> Signature | None:
    """A buffer takes the extents of today's of its name, or else of its place. With neither, it keeps its own."""

    def fitted(argument: Argument) -> Argument:
        alike, place = today.of_kind(argument.kind), own.of_kind(argument.kind).index(argument)
        counterpart = next((other for other in alike if other.name == argument.name), None)
        if argument.kind is ArgumentKind.SCALAR:
            if counterpart and counterpart.type == argument.type:
                return replace(argument, value=counterpart.value)
            return argument
        before = stored.get(argument.name, argument.region) or ()
        spare = [
            other for other in alike[place : place + 1] if all(other.name != taken.name for taken in own.arguments)
        ]
        now = next((other.region or () for other in (counterpart, *spare) if other), ())
        # There is no telling which dimension was added or taken away.
        is_known = len(now) == argument.dimensions or len(before) != argument.dimensions
        region = now[: argument.dimensions] if is_known else before
        return replace(argument, region=region if len(region) == argument.dimensions else None)

    shape = Signature(tuple(map(fitted, own.arguments)))
    return shape if shape.estimated else None
