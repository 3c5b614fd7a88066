"""The installed Halide's files and version, found without importing it."""

from functools import cache
from pathlib import Path

from pytest_halide_tune.common import installed
from pytest_halide_tune.common.failure import TuneError


@cache
def folder() -> Path:
    if (found := installed.location("halide")) is None:
        raise TuneError("Halide is not installed. Run: pip install 'halide>=21,<22'")
    return found


@cache
def version() -> str:
    if (wheel := installed.distribution("halide", "halide")) is None:
        raise TuneError(
            f"The module halide in {folder()} is not the wheel's. Take it off the import path, and run: "
            "pip install 'halide>=21,<22'"
        )
    return wheel.version


def library(name: str) -> Path:
    for subfolder in ("lib64", "lib"):
        if (path := folder() / subfolder / name).exists():
            return path
    raise TuneError(f"{name} is missing from {folder()}. Reinstall the halide wheel.")


def autoscheduler_library(autoscheduler: str) -> Path:
    return library(f"libautoschedule_{autoscheduler.lower()}.so")
