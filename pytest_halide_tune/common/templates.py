"""Fills in the package's Jinja templates."""

from functools import cache
from typing import Any

import jinja2

from pytest_halide_tune.common.text import c_string


def render(folder: str, name: str, /, **values: Any) -> str:
    """HTML is escaped by itself. In code, users' text must go through the filter c_string."""
    return _template(folder, name).render(values)


@cache
def _template(folder: str, name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_halide_tune", f"{folder}/templates"),
        autoescape=name.endswith(".html"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["c_string"] = c_string
    return environment.get_template(f"{name}.jinja")
