"""Autoschedule Halide generators, check their output, and fail the build when they get slower.

The names here are the whole Python interface; docs/reference.md describes them.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_halide_tune.plugin.public import HalideDevice, HalideTuneWarning, HalideVariant, TuneResult

__all__ = ["HalideDevice", "HalideTuneWarning", "HalideVariant", "TuneResult"]


def __getattr__(name: str) -> Any:
    # On demand, since every start of pytest and of a child imports this module.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pytest_halide_tune.plugin import public

    return getattr(public, name)
