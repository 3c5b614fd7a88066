"""Compiles generator programs and plugins against a Halide installation."""

import itertools
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.compilers import cxx_compiler
from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.frontend.installation import Installation
from pytest_halide_tune.frontend.source_tree import SourceTree

SUFFIXES = (".cpp", ".cc", ".cxx")
_MAIN = """namespace Halide::Internal { int generate_filter_main(int, char **); }
__attribute__((weak)) int main(int argc, char **argv) { return Halide::Internal::generate_filter_main(argc, argv); }
"""


@dataclass(frozen=True)
class Linked:
    code: bytes
    # The digests of the files that went into it, named as the compiler named them. None for one that was absent.
    inputs: dict[str, str | None]


def preprocessed(tree: SourceTree, path: str, halide: Installation) -> str:
    """A digest of the text that would be compiled, wherever its headers are found today.

    Halide.h is taken as already included, since it alone would take half a second.
    """
    units, flags = _units_and_flags(tree, path)
    done = _call(tree, halide, "-E", "-P", "-w", "-DHALIDE_H", *units, *flags)
    return digest.of_values(done.stdout, done.returncode, cxx_compiler()[1:], os.environ.get("LIBRARY_PATH"))


def compile_program(tree: SourceTree, path: str, halide: Installation) -> Linked:
    """A generator file, with the extra sources and flags that are configured for it, as a program."""
    (units, flags), folder, read = _units_and_flags(tree, path), Path(tempfile.gettempdir()), set()
    for index, unit in enumerate(units):
        rule, output = f"{folder}/{index}.d", f"{folder}/{index}.o"
        _run(tree, halide, "-c", unit, "-MMD", "-MF", rule, "-MT", "unit", "-o", output, *flags)
        read |= _prerequisites(Path(rule).read_text(errors="surrogateescape"))
    (folder / "main.cpp").write_text(_MAIN)
    _run(tree, halide, "-c", f"{folder}/main.cpp", "-o", f"{folder}/main.o")

    library = halide.library_file
    # Plugins take all of Halide from the program.
    linking = ["-rdynamic", "-Wl,--whole-archive", str(library), "-Wl,--no-whole-archive"]
    if library.suffix != ".a":
        linking = [f"-L{library.parent}", "-Wl,--no-as-needed", "-lHalide"]
    objects = [f"{folder}/{name}.o" for name in (*range(len(units)), "main")]
    trace = _run(
        tree, halide, *objects, *linking, *flags, "-lpthread", "-ldl", "-Wl,--trace", "-o", f"{folder}/program"
    )
    # A shared library is loaded afresh by each run. Some linkers add a member's name to an archive's.
    linked = {re.sub(r"^-l\S+ \((.*)\)$|^\((.*)\).*|(.*\.a)\(.*\)$", r"\1\2\3", line) for line in trace.splitlines()}
    read |= {name for name in linked - {*objects, str(library)} if name.endswith((".a", ".o"))}
    read |= _places_for_libraries(flags) | {word[1:] for word in flags if word.startswith("@")}
    return Linked((folder / "program").read_bytes(), {name: digest.of_file(tree.root / name) for name in sorted(read)})


def compile_plugin(source: Path, halide: Installation) -> bytes:
    """It is linked to no libHalide: it must use the one that its host has loaded."""
    output = Path(tempfile.gettempdir(), "plugin.so")
    _run(SourceTree(source.parent), halide, "-shared", "-fPIC", "-fno-access-control", str(source), "-o", str(output))
    return output.read_bytes()


def _units_and_flags(tree: SourceTree, path: str) -> tuple[list[str], list[str]]:
    words = tree.cxx_words(path)
    units = dict.fromkeys([path, *(os.path.normpath(word) for word in words if _is_source(word))])
    # The "./" keeps a file called -x from being an option.
    return [os.path.join(".", unit) for unit in units], [word for word in words if not _is_source(word)]  # noqa: PTH118


def _is_source(word: str) -> bool:
    return word.endswith(SUFFIXES) and not word.startswith("-")


def _places_for_libraries(flags: list[str]) -> set[str]:
    """A library that appears in one of these would take the place of the one that was linked."""

    def values(option: str) -> list[str]:
        pairs = itertools.pairwise([*flags, ""])
        return [word.removeprefix(option) or after for word, after in pairs if word.startswith(option)]

    return {
        f"{folder}/lib{name}{suffix}" for folder in values("-L") for name in values("-l") for suffix in (".a", ".so")
    }


def _call(tree: SourceTree, halide: Installation, *arguments: str) -> "subprocess.CompletedProcess[str]":
    folders = [halide.headers, *(halide.headers.parent / name for name in ("share/tools", "share/Halide/tools"))]
    includes = [word for folder in folders for word in ("-isystem", str(folder))]
    # Unoptimised, since a generator's own code runs for milliseconds and compiles for seconds.
    command = [*cxx_compiler(), "-std=c++17", "-O0", *includes, *arguments]
    return subprocess.run(command, cwd=tree.root, capture_output=True, text=True, errors="surrogateescape")


def _run(tree: SourceTree, halide: Installation, *arguments: str) -> str:
    if (done := _call(tree, halide, *arguments)).returncode:
        said = os.fsencode(done.stderr).decode(errors="replace").rstrip()
        advice = ""
        if re.search("undefined reference|undefined symbol|No such file|file not found", said):
            advice = "\nExtra sources, include paths and flags go in halide_cxx, in pytest's configuration."
        raise JobError(FailureKind.GENERATOR, f"the C++ compiler says:\n{said}{advice}")
    return done.stdout


def _prerequisites(rule: str) -> set[str]:
    """The files of a Makefile rule, as the compiler escapes them."""
    words = re.findall(r"(?:\\.|\S)+", rule.replace("\\\n", " "))[1:]
    return {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words}
