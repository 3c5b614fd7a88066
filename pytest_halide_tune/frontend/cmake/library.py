"""One add_halide_library, as the generator's command line in the build's files tells of it."""

import itertools
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

LISTS = "CMakeLists.txt"
_COMMAND = re.compile(r"^(?:\t|  COMMAND = )(.* -n \S+ -d [01] -g .* -o \. \"?target=.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Library:
    name: str
    # The generator's executable or Python file.
    program: str
    generator: str
    function: str
    params: tuple[tuple[str, str], ...]
    targets: tuple[str, ...]
    # Where its object and header go.
    folder: str
    # Why it can't be gated on any device. Empty if it can.
    obstacle: str = ""
    # The CMakeLists.txt that declares it, from the rootdir.
    path: str = ""
    line: int = 1
    build: str = ""
    # The CMake target that makes the program. Empty for one that is imported, or in Python.
    program_target: str = ""
    # The program's, as absolute paths.
    sources: tuple[str, ...] = ()


def is_a_build(path: str | Path) -> bool:
    return Path(path).name == LISTS


def in_build_file(text: str, top: Path) -> list[Library]:
    """`text` is a build.ninja or a build.make, whose commands start in `top`."""
    return [_from_command(shlex.split(line.replace("$$", "$")), top) for line in _COMMAND.findall(text)]


def _from_command(words: list[str], top: Path) -> Library:
    commands = [list(some) for is_joint, some in itertools.groupby(words, "&&".__eq__) if not is_joint]
    folder = top / next((command[1] for command in commands if command[0] == "cd"), ".")
    command = next(command for command in commands if "-n" in command)
    start = command.index("-n")
    end = next(index for index in range(start, len(command), 2) if not command[index].startswith("-"))
    flags = dict(zip(command[start:end:2], command[start + 1 : end : 2], strict=True))
    settings = dict(word.partition("=")[::2] for word in command[end:])
    targets, outputs, obstacle = settings.pop("target").split(","), flags["-e"].split(","), ""
    if flags["-d"] == "1":
        obstacle = "it is a GRADIENT_DESCENT library. Call propagate_adjoints() in a generator, and that can be gated"
    elif not {"object", "static_library"} & set(outputs):
        obstacle = "it is C_BACKEND source, whose speed is your C++ compiler's. Add a library without C_BACKEND"
    program = os.path.normpath(folder / command[start - 1])
    return Library(
        flags["-n"], program, flags["-g"], flags["-f"], tuple(settings.items()), tuple(targets), str(folder), obstacle
    )
