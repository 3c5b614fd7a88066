"""Plain functions that return a Func or a Pipeline, seen as generators. Only for use in a child."""

import ast
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import halide as hl

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.variant import Generator, Parameter, ParameterKind, Value

KINDS = {bool: ParameterKind.BOOL, int: ParameterKind.INT, float: ParameterKind.FLOAT}
_PLAIN = {**KINDS, str: ParameterKind.TEXT}
_CONTEXT = ("target", "using_autoscheduler")

# Every ImageParam and Param that this process has made. A pipeline tells only their names.
_made: list[Any] = []


def watch_inputs() -> None:
    def watched(initialise: Callable[..., None]) -> Callable[..., None]:
        def initialise_and_note(self: Any, *arguments: Any, **keywords: Any) -> None:
            initialise(self, *arguments, **keywords)
            _made.append(self)
            # The value that a Param is made with does not reach the compiled pipeline, as a generator's default does.
            if isinstance(self, hl.Param) and arguments and isinstance(arguments[-1], int | float):
                self.set_estimate(arguments[-1])

        return initialise_and_note

    for cls in (hl.ImageParam, hl.Param):
        cls.__init__ = watched(cls.__init__)


def in_module(module: ModuleType, file: Path, *, has_classes: bool) -> list[tuple[Generator, Callable[..., Any]]]:
    """Beside a generator class, a function is taken for its helper."""
    nodes = {node.name: node for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.FunctionDef)}
    images = {name for name, value in vars(module).items() if isinstance(value, hl.ImageParam)} | {"ImageParam"}
    functions = {name: found for name in nodes if callable(found := getattr(module, name, None))}
    likely = {name for name, function in functions.items() if _is_likely(nodes[name], function, images)}
    called = {word for name in likely for word in _words(nodes[name]) if word != name}
    found = []
    for name, function in functions.items():
        is_own = name in likely - called and not has_classes
        generator = Generator(name, _parameters(function), nodes[name].lineno, is_own, is_helper=not is_own)
        found.append((generator, function))
    return found


def run(
    function: Callable[..., Any], params: Mapping[str, Value], target: Any, autoscheduled: bool
) -> tuple[Any, list[Any]]:
    """Gives the pipeline, and its inputs in the order in which they were made."""
    keywords = dict[str, Any](zip(_CONTEXT, (target, autoscheduled), strict=True)) | dict(params)
    own = inspect.signature(function).parameters
    for name in (name for name, parameter in own.items() if _is_an_open_image(parameter)):
        if not (f"{name}.type" in params and f"{name}.dim" in params):
            raise TuneError(f"The input {name} needs the parameters {name}.type and {name}.dim.")
        keywords[name] = hl.ImageParam(_type(str(params[f"{name}.type"])), params[f"{name}.dim"], name)
    returned = function(**{name: value for name, value in keywords.items() if name in own})
    parts = returned if isinstance(returned, list | tuple) else [returned]
    funcs = [part for part in parts if isinstance(part, hl.Func)]
    pipeline = next((part for part in parts if isinstance(part, hl.Pipeline)), None)
    if pipeline is None and not funcs:
        raise TuneError(f"{function.__name__} returns {type(returned).__name__}, not an hl.Func or an hl.Pipeline.")
    pipeline = hl.Pipeline(funcs) if pipeline is None else pipeline
    read = {argument.name for argument in pipeline.infer_arguments()}
    return pipeline, list({param.name(): param for param in _made if param.name() in read}.values())


def _is_likely(node: ast.FunctionDef, function: Callable[..., Any], images: set[str]) -> bool:
    own = [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name not in _CONTEXT]
    is_callable = all(
        parameter.default is not parameter.empty or _kind(parameter) or _is_an_open_image(parameter)
        for parameter in own
    )
    if node.name.startswith(("_", "test")) or node.name == "main" or not is_callable:
        return False
    if node.returns:
        return bool(re.search(r"\b(Func|Pipeline)\b", ast.unparse(node.returns)))
    returns = any(isinstance(child, ast.Return) and child.value for child in ast.walk(node))
    words = _words(node)
    return returns and bool(words & images) and not words & {"realize", "compile_to_callable"}


def _words(node: ast.AST) -> set[str]:
    return {getattr(child, "id", None) or getattr(child, "attr", "") for child in ast.walk(node)}


def _parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if _is_an_open_image(parameter):
            found[f"{name}.type"] = Parameter(ParameterKind.TEXT, None)
            found[f"{name}.dim"] = Parameter(ParameterKind.INT, None)
        elif name not in _CONTEXT and (kind := _kind(parameter)):
            found[name] = Parameter(kind, parameter.default if type(parameter.default) in _PLAIN else None)
    return found


def _kind(parameter: inspect.Parameter) -> ParameterKind | None:
    annotated = (kind for cls, kind in _PLAIN.items() if parameter.annotation in (cls, cls.__name__))
    return next(annotated, _PLAIN.get(type(parameter.default)))


def _is_an_open_image(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and "ImageParam" in str(parameter.annotation)


def _type(text: str) -> Any:
    makers = {"uint": hl.UInt, "int": hl.Int, "float": hl.Float, "bfloat": hl.BFloat}
    if text == "bool":
        return hl.Bool()
    if not (match := re.fullmatch(rf"({'|'.join(makers)})(8|16|32|64)", text)):
        raise TuneError(f"{text!r} is not a type such as uint8 or float32.")
    return makers[match[1]](int(match[2]))
