"""The user's arrays: inputs on their way in, and what a reference function returns."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature
from pytest_halide_tune.workload import data_files, dtypes, sizing
from pytest_halide_tune.workload.advice import option_for
from pytest_halide_tune.workload.dtypes import Array


def read_inputs(generator: str, signature: Signature, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Arrays for buffers and numbers for scalars, each of the type that the generator declares; and notes on files."""
    inputs, notes = {}, list[str]()
    for name, value in given.items():
        is_output = any(output.name == name for output in signature.outputs)
        kinds = (ArgumentKind.OUTPUT,) if is_output else (ArgumentKind.SCALAR, ArgumentKind.INPUT)
        argument = sizing.named(signature, name, *kinds)[0]
        if isinstance(value, Path) and argument.kind is ArgumentKind.SCALAR:
            cure = option_for("estimates", generator, name, 1)
            raise TuneError(f"{name} is a scalar, so it takes a number, not a file: {cure}")
        if isinstance(value, Path):
            value, more = data_files.load(value, argument)
            notes += more
        read = sizing.scalar if argument.kind is ArgumentKind.SCALAR else _input_array
        inputs[argument.name] = read(argument, _on_host(value))
    return inputs, notes


def is_cupy(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "cupy"


def _on_host(value: Any) -> Any:
    """cupy refuses to be converted by numpy."""
    return value.get() if is_cupy(value) else value


def _input_array(argument: Argument, value: Any) -> Array:
    dtype = dtypes.numpy_type(argument.type)
    try:
        array = np.asarray(value, None if hasattr(value, "dtype") else dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise TuneError(f"The input {argument.name} is not an array of {argument.type}: {error}") from None
    if array.dtype != dtype:
        raise TuneError(
            f"The input {argument.name} is {argument.type}, but the array is {array.dtype}. "
            f"Convert it with .astype(np.{dtype})."
        )
    return dtypes.representable(array, argument.type)


def call_reference(reference: Callable[..., Any], inputs: Mapping[str, Any], signature: Signature) -> dict[str, Array]:
    """Pass it the inputs that it names. It returns an array, a tuple of them in order, or a dict by name."""
    if not callable(reference):
        raise TuneError(f"reference takes a function of the inputs, not {type(reference).__name__}.")
    # Copies, since the pipeline must get the inputs as they were even if the reference works in place.
    copies = {
        name: value.copy() if isinstance(value, np.ndarray) or is_cupy(value) else value
        for name, value in inputs.items()
    }
    positional, keywords = _arguments_for(reference, copies)
    returned = reference(*positional, **keywords)
    outputs = signature.outputs
    names = [output.name for output in outputs]
    if not isinstance(returned, Mapping):
        values = returned if isinstance(returned, tuple | list) and len(outputs) > 1 else [returned]
        if len(values) != len(outputs):
            raise TuneError(f"The reference returned {len(values)} arrays, but the outputs are {', '.join(names)}.")
        returned = dict(zip(names, values, strict=True))
    if set(returned) != set(names):
        raise TuneError(
            f"The reference returned {', '.join(map(str, returned))}, but the outputs are {', '.join(names)}."
        )
    return {output.name: _expected_array(output, returned[output.name]) for output in outputs}


def outputs_taken_by(reference: Callable[..., Any] | None, signature: Signature) -> list[str]:
    """Those whose starting data it asks for by name, beside an input's."""
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(reference).parameters  # type: ignore[arg-type]
        needed = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
        if len(needed) > 1 or not signature.of_kind(ArgumentKind.SCALAR, ArgumentKind.INPUT):
            return [output.name for output in signature.outputs if output.name in needed]
    return []


def _arguments_for(reference: Callable[..., Any], inputs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    try:
        parameters = list(inspect.signature(reference).parameters.values())
    except ValueError:  # A builtin that does not say what it takes.
        return list(inputs.values()), {}
    named = [
        parameter for parameter in parameters if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    strangers = [
        parameter.name for parameter in named if parameter.name not in inputs and parameter.default is parameter.empty
    ]
    known = [parameter for parameter in named if parameter.name in inputs]
    takes_all = not strangers and any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    if not (known or takes_all) and len(inputs) == 1 >= len(strangers) and parameters:
        return list(inputs.values()), {}  # With one input there is nothing to confuse: np.sqrt will do.
    if strangers:
        raise TuneError(f"The reference takes {', '.join(strangers)}, but the inputs are {', '.join(inputs)}.")
    given = dict(inputs) if takes_all else {parameter.name: inputs[parameter.name] for parameter in known}
    by_position = [given.pop(parameter.name) for parameter in known if parameter.kind is parameter.POSITIONAL_ONLY]
    return by_position, given


def _expected_array(output: Argument, value: Any) -> Array:
    array = np.asarray(_on_host(value))
    if array.dtype.kind not in "biuf":
        raise TuneError(f"The reference returned {type(value).__name__} for {output.name}, not an array of numbers.")
    if array.ndim != output.dimensions:
        raise TuneError(
            f"{output.name} has {output.dimensions} dimensions, but the reference's shape is {array.shape}."
        )
    dtype = dtypes.numpy_type(output.type)
    with np.errstate(over="ignore"):
        # Not for integers: a cast would wrap a wrong value round to a right one.
        return array.astype(dtype) if dtype.kind == "f" else array
