"""What a generator demands of its buffers' mins, extents and strides, held against a workload."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from pytest_halide_tune.ir.expressions import evaluate, names_in
from pytest_halide_tune.ir.model import Buffer, Constraint, Model
from pytest_halide_tune.ir.signature import Argument, Scalar, Signature, Span, with_estimates

FREE = Constraint("", "", "")
# How far a value is raised to reach one that an alignment allows.
_MOST_PADDING = 4096
# A constraint may rest on another buffer's, which may rest on a third.
_ROUNDS = 4


@dataclass(frozen=True)
class Constraints:
    # By the argument's name. An output's own may differ, and is what the expressions use.
    buffers: dict[str, Buffer] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, signature: Signature) -> "Constraints":
        outputs = [output.name for output in signature.outputs]
        count = len(model.buffers) - len(outputs)
        inputs = {buffer.name: buffer for buffer in model.buffers[:count]}
        return cls(inputs | dict(zip(outputs, model.buffers[count:], strict=True))) if count >= 0 else cls()

    def on(self, argument: Argument) -> tuple[Constraint, ...]:
        known = self.buffers[argument.name].dimensions if argument.name in self.buffers else ()
        return known if len(known) == argument.dimensions else (FREE,) * argument.dimensions

    def variable(self, argument: Argument, what: str, dimension: int) -> str:
        name = self.buffers[argument.name].name if argument.name in self.buffers else argument.name
        return f"{name}.{what}.{dimension}"

    def values(self, shape: Signature) -> dict[str, Scalar]:
        """Under the names that Halide's expressions have for them."""
        values = {argument.name: argument.value for argument in shape.arguments if argument.value is not None}
        return values | {name: value for argument in shape.arguments for name, value, _ in self._facts(argument)}

    def conform(self, shape: Signature, free: Collection[str]) -> Signature:
        """Moves the mins and extents of the `free` buffers to the nearest that are allowed."""
        for argument in [
            argument for argument in shape.arguments if argument.name in free and argument.region
        ] * _ROUNDS:
            values, spans = self.values(shape), []
            for index, rule in enumerate(self.on(argument)):
                low, size = self.variable(argument, "min", index), self.variable(argument, "extent", index)
                start = allowed(rule.min, low, values, step=-1)
                values |= {low: start, size: values[size] + (values[low] - start) * (low in names_in(rule.min))}
                values[size] = max(1, allowed(rule.extent, size, values))
                spans.append(Span(start, int(values[size])))
            shape = with_estimates(shape, {argument.name: tuple(spans)})
        return shape

    def breaches(self, shape: Signature) -> list[str]:
        values = self.values(shape)
        return [
            f"{name} is {value}, and must be {wanted}{f', which is {rule}' if names_in(rule) else ''}"
            for argument in shape.arguments
            for name, value, rule in self._facts(argument)
            if (wanted := evaluate(rule, values)) not in (None, value)
        ]

    def admits(self, argument: Argument, shape: Signature) -> bool:
        """Whether `argument`, in place of its namesake, has strides that are allowed."""
        values = self.values(Signature((*shape.arguments, argument)))
        facts = self._facts(replace(argument, region=None))
        return all(evaluate(rule, values) in (None, value) for _, value, rule in facts)

    def _facts(self, argument: Argument) -> Iterator[tuple[str, int, str]]:
        """Each variable that has a value, with that and with its constraint."""
        for index, rule in enumerate(self.on(argument)):
            if argument.region:
                yield self.variable(argument, "min", index), argument.region[index].min, rule.min
                yield self.variable(argument, "extent", index), argument.region[index].extent, rule.extent
            if argument.strides:
                yield self.variable(argument, "stride", index), argument.strides[index], rule.stride


def allowed(rule: str, variable: str, values: dict[str, Scalar], step: int = 1) -> int:
    """The nearest to its present value that the rule gives back. One like `stride / 32 * 32` allows many."""
    present = int(values[variable])
    if (wanted := evaluate(rule, values)) is None:
        return present
    tried = range(present, present + step * _MOST_PADDING, step) if variable in names_in(rule) else ()
    return next((value for value in tried if evaluate(rule, values | {variable: value}) == value), int(wanted))
