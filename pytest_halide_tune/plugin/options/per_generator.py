"""Settings that are for one generator, or for some of its variants: `blur.image`, or `blur[sigma=2].image`."""

import ast
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend import parameter_sets
from pytest_halide_tune.frontend.variant import Generator, Value
from pytest_halide_tune.plugin.options import parsers

# A library may have any name that CMake allows a target.
_SELECTOR = r"(?P<name>\w+(?:[-+.]\w+)*)(?:\[(?P<params>[^]]*)\])?"
_FOR_A_GENERATOR = re.compile(rf"{_SELECTOR}\s*=(?P<value>.*)", re.DOTALL)
_FOR_AN_ARGUMENT = re.compile(rf"(?:{_SELECTOR}\.)?(?P<argument>[^\W\d][\w$]*(?:\.\d+)?)\s*=(?P<value>.*)", re.DOTALL)


@dataclass(frozen=True)
class Line:
    # Empty for every generator that has the argument.
    generator: str
    params: dict[str, str]
    argument: str
    value: Any

    def is_for(self, generator: Generator, params: Mapping[str, Value]) -> bool:
        """What is said of a generator also holds for its presets and libraries."""
        if self.generator not in ("", generator.base, generator.name):
            return False
        defaults = {name: parameter.default for name, parameter in generator.parameters.items()}
        return generator.normalise(self.params).items() <= (defaults | generator.preset | dict(params)).items()

    def is_declared_by(self, generator: Generator) -> bool:
        name = self.argument.partition(".")[0]
        return not {name, re.sub(r"_\d+$", "", name)}.isdisjoint(generator.arguments)


@dataclass(frozen=True)
class PerGenerator:
    """Each is named as its setting is. Those from the command line come last."""

    estimates: list[Line] = field(default_factory=list)
    input: list[Line] = field(default_factory=list)
    sizes: list[Line] = field(default_factory=list)
    params: list[Line] = field(default_factory=list)
    features: list[Line] = field(default_factory=list)
    externs: list[Line] = field(default_factory=list)

    @property
    def names(self) -> dict[str, list[str]]:
        """The generators that each setting names."""
        lines = {f"halide_{setting.name}": getattr(self, setting.name) for setting in fields(self)}
        return {
            key: list(dict.fromkeys(line.generator for line in some if line.generator)) for key, some in lines.items()
        }


def select(lines: Iterable[Line], generator: Generator, params: Mapping[str, Value]) -> list[Line]:
    """The most particular last, and after those a bare name from the command line."""
    chosen = (line for line in lines if line.is_for(generator, params))
    return sorted(chosen, key=lambda line: (not line.generator, len(line.params), line.generator == generator.name))


def estimates(texts: Iterable[str], *, needs_a_generator: bool = True) -> list[Line]:
    example = "blur.image = (1080, 1920)" if needs_a_generator else "image=(1080,1920)"
    return list(_read(texts, _FOR_AN_ARGUMENT, example, _estimate, needs_a_generator=needs_a_generator))


def inputs(texts: Iterable[str], base: Path, *, needs_a_generator: bool = True) -> list[Line]:
    def file(text: str) -> Path:
        if not (path := base / Path(re.sub(r"""^(["'])(.*)\1$""", r"\2", text)).expanduser()).is_file():
            raise TuneError(f"there is no file {path}.")
        return path

    example = "blur.image = photo.png" if needs_a_generator else "image=photo.png"
    return list(_read(texts, _FOR_AN_ARGUMENT, example, file, needs_a_generator=needs_a_generator))


def sizes(texts: Iterable[str]) -> list[Line]:
    example = "blur = {'image': (33, 47)}"
    lines = list(_read(texts, _FOR_A_GENERATOR, example, ast.literal_eval))
    if wrong := [line for line in lines if not isinstance(line.value, dict)]:
        raise TuneError(f"the line for {wrong[0].generator} needs a dict of shapes, like: {example}")
    return lines


def params(texts: Iterable[str]) -> list[Line]:
    return list(_read(texts, _FOR_A_GENERATOR, "blur = sigma=1 sigma=2;radius=6", parameter_sets.parse))


def features(texts: Iterable[str]) -> list[Line]:
    def words(text: str) -> list[str]:
        if not re.fullmatch(r"[\w\s,-]+", text):
            raise ValueError(text)
        if devices := re.findall(r"\b(?:cuda|opencl)\b", text):
            raise TuneError(f"a run has one device. Choose it with --halide-device={devices[0]}.")
        return re.findall(r"\w+", text)

    return list(_read(texts, _FOR_A_GENERATOR, "blur = no_asserts strict_float", words))


def externs(texts: Iterable[str]) -> list[Line]:
    return list(_read(texts, _FOR_A_GENERATOR, "blur = src/median.c -Iinclude", shlex.split))


def _estimate(text: str) -> Any:
    return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))


def _read(
    texts: Iterable[str],
    pattern: re.Pattern[str],
    example: str,
    parse: Callable[[str], Any],
    *,
    needs_a_generator: bool = True,
) -> Iterator[Line]:
    for text in texts:
        try:
            if not ((match := pattern.fullmatch(text.strip())) and match["value"].strip()):
                raise ValueError(text)
            value = parse(match["value"].strip())
        except (SyntaxError, ValueError, TypeError, RecursionError):
            raise TuneError(f"can't read the line {text!r}. Write it like: {example}") from None
        if needs_a_generator and not match["name"]:
            raise TuneError(f"the line {text!r} needs a generator and an argument, like: {example}")
        # As an item's id joins them, or as --halide-args does.
        joined = re.sub(r"[-,]\s*(?=[^\W\d][\w.]*=)", ";", match["params"] or "")
        chosen = dict(parsers.assignments([joined])) if joined else {}
        yield Line(match["name"] or "", chosen, match.groupdict().get("argument", ""), value)
