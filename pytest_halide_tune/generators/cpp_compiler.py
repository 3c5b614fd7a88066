"""Compiles C++ against the wheel's Halide."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.compilers import cxx_compiler
from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.generators import wheel
from pytest_halide_tune.generators.sources import Sources, SourceTree

SUFFIXES = (".cpp", ".cc", ".cxx")
PLUGIN_SOURCE = Path(__file__).with_name("cpp_plugin.cpp")


@dataclass(frozen=True)
class Binary:
    code: bytes
    sources: Sources


def compile_program(tree: SourceTree, path: str) -> Binary:
    """A generator file, with the extra sources and flags that are configured for it, as a program."""
    words = tree.cxx_words(path)
    units = list(dict.fromkeys([path, *(os.path.normpath(word) for word in words if _is_source(word))]))
    flags = [word for word in words if not _is_source(word)]
    folder, read = Path(tempfile.gettempdir()), set()
    for index, unit in enumerate(units):
        # The "./" keeps a file called -x from being an option.
        source = unit if os.path.isabs(unit) else f"./{unit}"  # noqa: PTH117
        _run(
            tree, "-c", source, "-MMD", "-MF", f"{folder}/{index}.d", "-MT", "unit", "-o", f"{folder}/{index}.o", *flags
        )
        read |= _prerequisites((folder / f"{index}.d").read_text(errors="surrogateescape"))
    objects = [f"{folder}/{index}.o" for index in range(len(units))]
    _run(tree, *objects, *flags, str(wheel.library("libHalide_GenGen.a")), *_halide(), "-o", f"{folder}/program")
    read |= {word for word in flags if word.endswith((".a", ".o", ".so"))}
    files = {tree.name(tree.locate(name)): digest.of_file(tree.locate(name)) for name in sorted(read)}
    return Binary((folder / "program").read_bytes(), Sources(files))


def compile_plugin(tree: SourceTree, source: Path = PLUGIN_SOURCE, *flags: str) -> Binary:
    output = Path(tempfile.gettempdir(), "plugin.so")
    # Without flags it is not linked to libHalide: it must use the one that the generator program has loaded.
    _run(tree, "-shared", "-fPIC", "-fno-access-control", str(source), "-o", str(output), *flags)
    return Binary(output.read_bytes(), Sources())


def compile_files(files: dict[str, str], main: str) -> bytes:
    """As a plugin that Python can load too, where libHalide's symbols are not global."""
    folder = Path(tempfile.gettempdir())
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return compile_plugin(SourceTree(folder), folder / main, *_halide()).code


def _is_source(word: str) -> bool:
    return word.endswith(SUFFIXES) and not word.startswith("-")


def _halide() -> list[str]:
    return [f"-L{wheel.library('libHalide.so').parent}", "-lHalide", "-lpthread", "-ldl"]


def _run(tree: SourceTree, *arguments: str) -> None:
    includes = [word for name in ("include", "share/tools") for word in ("-isystem", str(wheel.folder() / name))]
    # Unoptimised, since a generator's own code runs for milliseconds and compiles for seconds.
    command = [*cxx_compiler(), "-std=c++17", "-O0", *includes, *arguments]
    done = subprocess.run(command, cwd=tree.root, capture_output=True, text=True, errors="replace")
    if done.returncode:
        advice = ""
        if re.search("undefined reference|undefined symbol|No such file|file not found", done.stderr):
            advice = "\nExtra sources, include paths and flags go in halide_cxx, in pytest's configuration."
        raise JobError(FailureKind.GENERATOR, f"the C++ compiler says:\n{done.stderr.rstrip()}{advice}")


def _prerequisites(rule: str) -> set[str]:
    """The files of a Makefile rule, as the compiler escapes them."""
    words = re.findall(r"(?:\\.|\S)+", rule.replace("\\\n", " "))[1:]
    return {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words}
