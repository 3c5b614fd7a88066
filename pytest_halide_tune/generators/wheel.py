"""The installed Halide's files and version, found without importing it."""

import importlib.metadata
import importlib.util
from functools import cache
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError


@cache
def folder() -> Path:
    spec = importlib.util.find_spec("halide")
    if spec is None or spec.origin is None:
        raise TuneError("Halide is not installed. Run: pip install 'halide>=21,<22'")
    return Path(spec.origin).parent


@cache
def version() -> str:
    try:
        return importlib.metadata.version("halide")
    except importlib.metadata.PackageNotFoundError:
        raise TuneError("The halide wheel is not installed. Run: pip install 'halide>=21,<22'") from None


def library(name: str) -> Path:
    for subfolder in ("lib64", "lib"):
        if (path := folder() / subfolder / name).exists():
            return path
    raise TuneError(f"{name} is missing from {folder()}. Reinstall the halide wheel.")


def autoscheduler_library(autoscheduler: str) -> Path:
    return library(f"libautoschedule_{autoscheduler.lower()}.so")
