"""An expression of a pipeline's arguments, given as Halide prints it: its value, and the same in C."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import Any

from pytest_halide_tune.ir.signature import Scalar

_TYPE = r"(?:u?int|b?float)\d+|bool"
_TOKEN = re.compile(
    rf"(?P<type>\((?:{_TYPE})\))|(?P<number>\d+(?:\.\d+)?(?:e[-+]?\d+)?)[fh]?|(?P<name>[^\W\d][\w$.]*)(?P<call>\()?"
    r"|&&|\|\||!(?!=)"
)
_WORDS = {"&&": " and ", "||": " or ", "!": " not ", "true": "True", "false": "False"}


def _divide(a: Scalar, b: Scalar) -> Scalar:
    """As Halide does: the remainder of integers is never negative, and dividing by 0 gives 0."""
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return (a - a % abs(b)) // b if b else 0


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Mod: lambda a, b: a % abs(b) if b else 0,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.And: lambda *parts: all(parts),
    ast.Or: lambda *parts: any(parts),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "select": lambda condition, a, b: a if condition else b,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_not": operator.invert,
    **dict.fromkeys(("int32", "int64"), int),
    **dict.fromkeys(("float32", "float64"), float),
}
# Every variable is a double there.
_IN_C: dict[type | str, str] = {
    ast.Add: "({} + {})",
    ast.Sub: "({} - {})",
    ast.Mult: "({} * {})",
    ast.Mod: "((int64_t){1} ? ((int64_t){0} % (int64_t){1} + (int64_t){1}) % (int64_t){1} : 0)",
    ast.Eq: "({} == {})",
    ast.NotEq: "({} != {})",
    ast.Lt: "({} < {})",
    ast.LtE: "({} <= {})",
    ast.Gt: "({} > {})",
    ast.GtE: "({} >= {})",
    ast.USub: "(-{})",
    ast.Not: "(!{})",
    ast.And: "({} && {})",
    ast.Or: "({} || {})",
    "min": "({0} < {1} ? {0} : {1})",
    "max": "({0} > {1} ? {0} : {1})",
    "abs": "({0} < 0 ? -{0} : {0})",
    **dict.fromkeys(("int32", "int64"), "((int64_t){})"),
    **dict.fromkeys(("float32", "float64"), "{}"),
}


def evaluate(text: str, values: Mapping[str, Scalar]) -> Scalar | None:
    """None if it is empty, or needs a value or a function that is not known."""
    try:
        result: Scalar = _value(_parse(text), values)
    except (LookupError, SyntaxError, TypeError, ValueError, ArithmeticError):
        return None
    return result


def as_c(text: str, variables: Mapping[str, str]) -> str | None:
    """None if it needs a variable or an operation that is not known. Its fractions are taken to be floats."""

    def written(node: ast.expr) -> str:
        match node:
            case ast.Constant(str(name)):
                return f"(double){variables[name]}"
            case ast.Constant(float(value)):
                return f"{value}f"
            case ast.Constant(int(value)):
                return f"{value:d}"
        operation, parts = _taken_apart(node)
        form, (first, *others) = _IN_C[operation], map(written, parts)
        return reduce(form.format, others, first) if others else form.format(first)

    try:
        return written(_parse(text))
    except (LookupError, SyntaxError):
        return None


def names_in(text: str) -> set[str]:
    return {match["name"] for match in _TOKEN.finditer(text) if match["name"] and not match["call"]} - set(_WORDS)


def numbers_in(text: str) -> list[Scalar]:
    return [ast.literal_eval(match["number"]) for match in _TOKEN.finditer(text) if match["number"]]


@cache
def _parse(text: str) -> ast.expr:
    """As Python, in which each variable is a string."""

    def translate(token: re.Match[str]) -> str:
        if token["type"] or token["number"]:
            return token["number"] or ""
        return token[0] if token["call"] else _WORDS.get(token[0], repr(token[0]))

    return ast.parse(_TOKEN.sub(translate, text).strip(), mode="eval").body


def _value(node: ast.expr, values: Mapping[str, Scalar]) -> Any:
    if isinstance(node, ast.Constant):
        return values[node.value] if isinstance(node.value, str) else node.value
    operation, parts = _taken_apart(node)
    function = _FUNCTIONS[operation] if isinstance(operation, str) else _OPERATORS[operation]
    return function(*(_value(part, values) for part in parts))


def _taken_apart(node: ast.expr) -> tuple[type | str, list[ast.expr]]:
    match node:
        case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
            return type(operation), [left, right]
        case ast.UnaryOp(sign, operand):
            return type(sign), [operand]
        case ast.BoolOp(joint, parts):
            return type(joint), parts
        case ast.Call(ast.Name(name), parts):
            return name, parts
    raise LookupError(node)
