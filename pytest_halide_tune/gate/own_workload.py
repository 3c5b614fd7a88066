"""A workload for earlier code that can't be called with today's arguments: its own, at today's extents."""

from collections.abc import Mapping
from dataclasses import replace

from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Region, Signature, shape_of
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
        one.name: data[one.name]
        for one in shape.of_kind(ArgumentKind.INPUT)
        if one.name in data and getattr(data[one.name], "dtype", None) == dtypes.numpy_type(one.type)
        if data[one.name].shape == shape_of(one.region or ())
    }
    with context.executor.claiming():
        return workload_data.save(shape, workload_data.fill(shape, kept, 0), today.folder)


def at_the_extents_of(own: Signature, today: Signature, stored: Mapping[str, Region]) -> Signature | None:
    """A buffer takes the extents of today's of its name, or else of its place. With neither, it keeps its own."""

    def fitted(one: Argument) -> Argument:
        alike, place = today.of_kind(one.kind), own.of_kind(one.kind).index(one)
        counterpart = next((other for other in alike if other.name == one.name), None)
        if one.kind is ArgumentKind.SCALAR:
            return replace(one, value=counterpart.value) if counterpart and counterpart.type == one.type else one
        before = stored.get(one.name, one.region) or ()
        spare = [other for other in alike[place : place + 1] if all(other.name != each.name for each in own.arguments)]
        now = next((other.region or () for other in (counterpart, *spare) if other), ())
        # There is no telling which dimension was added or taken away.
        is_known = len(now) == one.dimensions or len(before) != one.dimensions
        region = now[: one.dimensions] if is_known else before
        return replace(one, region=region if len(region) == one.dimensions else None)

    shape = Signature(tuple(map(fitted, own.arguments)))
    return shape if shape.estimated else None
