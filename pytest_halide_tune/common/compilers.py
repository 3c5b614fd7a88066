"""Finds the machine's C and C++ compilers."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError


def c_compiler() -> list[str]:
    return _find("Linking Halide's objects needs a C compiler", "CC", ("cc", "gcc", "clang"))


def cxx_compiler() -> list[str]:
    return _find("Reading a Halide pipeline needs a C++17 compiler", "CXX", ("c++", "g++", "clang++"))


def binary_tool(name: str) -> str:
    for command in (name, f"llvm-{name}"):
        if found := shutil.which(command):
            return found
    raise TuneError(
        f"Working on object files needs {name}, which is not on PATH (on Debian or Ubuntu: apt install binutils)."
    )


def libraries_for(code: bytes) -> list[str]:
    """What an object needs beside libm, for the extern functions in C++ that it may hold."""
    return ["-l:libstdc++.so.6"] if re.search(rb"\0(_Z(N?K?S|n|d|T)|__cxa_|__gxx_)", code) else []


def run_tool(command: Sequence[str | Path], folder: Path | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise TuneError(f"{Path(command[0]).name} failed: {shlex.join(map(str, command))}\n{done.stderr.strip()}")
    return done.stdout


def _find(need: str, variable: str, usual: tuple[str, str, str]) -> list[str]:
    chosen = shlex.split(os.environ.get(variable, ""))
    for command in [chosen] if chosen else [[name] for name in usual]:
        if found := shutil.which(command[0]):
            return [str(Path(found).absolute()), *command[1:]]
    missing = f"{variable}={chosen[0]} was not found" if chosen else f"none of {', '.join(usual)} is on PATH"
    raise TuneError(
        f"{need}, but {missing}. Install one (on Debian or Ubuntu: apt install {usual[1]}), or name it in {variable}."
    )
