"""Makes each exported generator a PyTorch operator. halide_tuned.py loads this when it is needed."""

import itertools
import keyword
import re
from collections.abc import Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch

_NAMESPACE = "halide_tuned"


@cache
def register(loader: ModuleType) -> str:
    """A second export in one process gets the namespace halide_tuned_2."""
    namespaces = itertools.chain([_NAMESPACE], (f"{_NAMESPACE}_{number}" for number in itertools.count(2)))
    namespace = next(name for name in namespaces if not hasattr(getattr(torch.ops, name), "_no_gradient"))
    refusal = torch.library.custom_op(f"{namespace}::_no_gradient", _no_gradient, mutates_args=())
    refusal.register_fake(lambda gradient, _: gradient.new_empty(()))
    for generator, described in loader._manifest()["generators"].items():
        _Operator(loader, generator, described).register(namespace, refusal)
    return namespace


def spelling(variant: Mapping[str, Any], generator: str, given: Sequence[str]) -> tuple[Any, ...]:
    """The operator's name, its names for the given arguments, the variant's parameters, and the outputs."""
    params = tuple(
        (_identifier(name), ",".join(map(str, value)) if isinstance(value, list) else value)
        for name, value in variant["params"].items()
    )
    outputs = tuple(argument["name"] for argument in variant["arguments"] if argument["kind"] == "output")
    return _identifier(generator), tuple(map(_identifier, given)), params, outputs


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) + "_" * keyword.iskeyword(name)


def _no_gradient(gradient: torch.Tensor, generator: str) -> torch.Tensor:
    """It fails when it is run, and not when it is traced, so that a model can be compiled for inference alone."""
    raise RuntimeError(f"{generator} is a Halide pipeline, and has no gradient. Detach its inputs")


class _Operator:
    """It takes the inputs, optional tensors that give the outputs' shapes and first values, and the parameters."""

    def __init__(self, loader: ModuleType, generator: str, described: Mapping[str, Any]) -> None:
        self._loader, self._generator, self._described = loader, generator, described
        self._each = [
            {argument["name"]: argument["kind"] for argument in variant["arguments"]}
            for variant in described["variants"]
        ]
        self._kinds = {name: kind for kinds in self._each for name, kind in kinds.items()}
        self._names = sorted(self._kinds, key=lambda name: (self._is_optional(name), self._kinds[name] == "output"))
        self._has_one_output = all([*kinds.values()].count("output") == 1 for kinds in self._each)

    def register(self, namespace: str, refusal: Any) -> None:
        name = f"{namespace}::{_identifier(self._generator)}"
        operator = torch.library.custom_op(name, self._run, mutates_args=(), schema=self._schema)
        operator.register_fake(lambda *values, **params: self._result(self._bind(values, params)[2]))

        def remember(ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None) -> None:
            ctx.likes = [torch.is_tensor(value) and (value.shape, value.dtype) for value in inputs]

        def backward(ctx: Any, gradients: Any) -> tuple[Any, ...]:
            first = gradients if self._has_one_output else next(found for found in gradients if found is not None)
            never = refusal(first, self._generator)
            needed = zip(ctx.needs_input_grad, ctx.likes, strict=False)
            return tuple(never.to(like[1]).expand(like[0]) if needs else None for needs, like in needed)

        operator.register_autograd(backward, setup_context=remember)

    def _is_optional(self, name: str) -> bool:
        return self._kinds[name] == "output" or any(name not in kinds for kinds in self._each)

    @property
    def _schema(self) -> str:
        def declared(kind: str, name: str, is_optional: bool) -> str:
            return f"{kind}? {_identifier(name)}=None" if is_optional else f"{kind} {_identifier(name)}"

        arguments = [
            declared("Scalar" if self._kinds[name] == "scalar" else "Tensor", name, self._is_optional(name))
            for name in self._names
        ]
        params = [
            declared(param["kind"] if param["kind"] in ("bool", "int", "float") else "str", param["name"], True)
            for param in self._described["parameters"]
        ]
        return (
            f"({', '.join([*arguments, *['*'] * bool(params), *params])}) -> Tensor{'[]' * (not self._has_one_output)}"
        )

    def _bind(self, values: Sequence[Any], spelled: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """The parameters, the arguments, and new tensors for the outputs."""
        names = (param["name"] for param in self._described["parameters"])
        params = {name: value for name in names if (value := spelled.get(_identifier(name))) is not None}
        given = {name: value for name, value in zip(self._names, values, strict=False) if value is not None}
        tensors = {name: value for name, value in given.items() if torch.is_tensor(value)}
        variant = self._loader._variant(self._generator, params, given)
        device, outputs = next((tensor.device for tensor in tensors.values()), "cpu"), {}
        for name, declared in self._loader._nearest_workload(variant, tensors).items():
            if declared["kind"] == "output":
                shape = given[name].shape if name in given else self._loader._shape(declared)
                outputs[name] = torch.empty(shape, dtype=getattr(torch, declared["type"]), device=device)
                if variant["reads_outputs"]:
                    outputs[name][...] = given.get(name, 0)
        return params, given, outputs

    def _run(self, *values: Any, **spelled: Any) -> Any:
        params, given, outputs = self._bind(values, spelled)
        self._loader._call(self._generator, params, given | outputs, waits=False)
        return self._result(outputs)

    def _result(self, outputs: Mapping[str, Any]) -> Any:
        return next(iter(outputs.values())) if self._has_one_output else list(outputs.values())
