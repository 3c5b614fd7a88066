"""Generators as their files declare them, and the variants made from them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.cmake.library import Library

Value = bool | int | float | str

_TRUTH = {"true": True, "1": True, "yes": True, "on": True, "false": False, "0": False, "no": False, "off": False}


@dataclass(frozen=True)
class Variant:
    """`params` holds only what the user set, so that editing a default or a preset is gated like any edit."""

    path: str
    generator: str
    params: dict[str, Value] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.generator}[{params_id(self.params)}]" if self.params else self.generator


class ParameterKind(Enum):
    BOOL = "true or false"
    INT = "a whole number"
    FLOAT = "a number"
    TEXT = "text"


@dataclass(frozen=True)
class Parameter:
    kind: ParameterKind
    default: Value | None

    def convert(self, value: Any) -> Value:
        """Halide's own conversion makes True of "false", and 0 of 0.5. Raises ValueError instead."""
        text = as_text(value)
        if self.kind is ParameterKind.TEXT:
            return text
        if self.kind is ParameterKind.BOOL:
            if text.lower() not in _TRUTH:
                raise ValueError(text)
            return _TRUTH[text.lower()]
        number = float(text)
        if not math.isfinite(number) or (self.kind is ParameterKind.INT and not number.is_integer()):
            raise ValueError(text)
        if self.kind is ParameterKind.FLOAT:
            return number
        return int(text) if text.lstrip("+-").isdigit() else int(number)


@dataclass(frozen=True)
class Function:
    """What a CMake library is called by."""

    # With its namespaces.
    name: str
    is_mangled: bool
    gpus: tuple[str, ...] = ()

    @classmethod
    def of(cls, library: Library) -> "Function":
        features = {word for target in library.targets for word in target.split("-")}
        return cls(
            library.function, "c_plus_plus_name_mangling" in features, tuple(sorted(features & {"cuda", "opencl"}))
        )


@dataclass(frozen=True)
class Configuration:
    """A variant as a dispatcher knows it: never a preset, and with every parameter that has a value."""

    generator: str
    # As text, with each one's kind, since JSON does not tell 2.0 from 2.
    values: dict[str, str]
    kinds: dict[str, str]
    defaults: dict[str, Value | None]
    # Set when it is just what a CMake library holds.
    function: Function | None = None

    @property
    def typed(self) -> dict[str, Value]:
        # A default may be infinite, though a value that a user sets may not.
        readers: dict[str, Callable[[str], Value]] = {"BOOL": "true".__eq__, "INT": int, "FLOAT": float, "TEXT": str}
        return {name: readers[self.kinds[name]](text) for name, text in self.values.items()}


@dataclass(frozen=True)
class Generator:
    """One registered name: a generator, or a preset of one."""

    name: str
    parameters: dict[str, Parameter]
    line: int = 1
    # False when the file only imports it.
    declared_here: bool = True
    # For a preset: the generator that it configures, and how.
    base: str | None = None
    preset: dict[str, Value] = field(default_factory=dict)
    # An autoscheduler that a preset names, with its parameters.
    autoscheduler: str | None = None
    autoscheduler_params: dict[str, str] = field(default_factory=dict)
    # Of a preset that a CMake build declares, and that ships under its own name.
    function: Function | None = None
    # A function that only a name would show to be a pipeline's.
    is_helper: bool = False
    # The inputs and outputs that can be known without running it.
    arguments: tuple[str, ...] = ()

    @property
    def is_library(self) -> bool:
        return self.function is not None

    @property
    def only_names_a_recipe(self) -> bool:
        return bool(self.autoscheduler and self.base) and not self.preset and not self.is_library

    @property
    def without_defaults(self) -> list[str]:
        return [
            name for name, parameter in self.parameters.items() if parameter.default is None and name not in self.preset
        ]

    def normalise(self, params: Mapping[str, Any]) -> dict[str, Value]:
        normalised = {}
        for name, value in sorted(params.items()):
            if name not in self.parameters:
                raise TuneError(f"{self.name} has no parameter {name!r}. {self.list_parameters()}")
            try:
                normalised[name] = self.parameters[name].convert(value)
            except ValueError:
                wanted = self.parameters[name].kind.value
                raise TuneError(f"Parameter {name} of {self.name} takes {wanted}, not {value!r}.") from None
        return normalised

    def configuration(self, params: Mapping[str, Value]) -> Configuration:
        # A dispatcher could never match NaN, so such a default counts as none.
        defaults = {
            name: None if parameter.default != parameter.default else parameter.default
            for name, parameter in self.parameters.items()
        }
        values = {
            name: as_text(value) for name, value in (defaults | self.preset | dict(params)).items() if value is not None
        }
        return Configuration(
            self.name if self.is_library else self.base or self.name,
            values,
            {name: self.parameters[name].kind.name for name in values},
            defaults,
            self.function if (defaults | self.preset).items() >= params.items() else None,
        )

    def list_parameters(self) -> str:
        return f"Its parameters: {', '.join(self.parameters) or 'none'}."


def with_preset(generator: Generator, preset: Mapping[str, Any]) -> Generator:
    """Sorts a preset's settings into the generator's parameters and the autoscheduler's."""
    own = {key: value for key, value in preset.items() if key.partition(".")[0] != "autoscheduler"}
    extra = {key.partition(".")[2]: as_text(value) for key, value in preset.items() if key.startswith("autoscheduler.")}
    return replace(
        generator,
        preset=generator.normalise(own),
        autoscheduler=preset.get("autoscheduler"),
        autoscheduler_params=extra,
    )


def as_library(generator: Generator, library: Library) -> Generator:
    """A build may set parameters that only appear once the generator is configured."""
    name, line, settings = library.name, library.line, dict(library.params)
    late = [key for key in settings if key.partition(".")[0] != "autoscheduler" and key not in generator.parameters]
    parameters = generator.parameters | dict.fromkeys(late, Parameter(ParameterKind.TEXT, None))
    base = replace(generator, name=name, line=line, base=generator.base or generator.name, parameters=parameters)
    return with_preset(replace(base, function=Function.of(library), declared_here=True), generator.preset | settings)


def as_text(value: Any) -> str:
    """A parameter's value as a generator's command line would spell it."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def params_id(params: Mapping[str, Any]) -> str:
    return "-".join(f"{name}={as_text(value)}" for name, value in params.items())
