"""Runs a C++ generator program, with the reader loaded into it or without. Only for use in a child."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.executor.local.child import enter_stage
from pytest_halide_tune.executor.local.process import describe_exit
from pytest_halide_tune.frontend import interface, reader
from pytest_halide_tune.frontend.installation import Installation
from pytest_halide_tune.frontend.reader import Command
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Generator

_STAGE_LINE = "halide-tune: "
_KINDS = {
    interface.GENERATING: FailureKind.GENERATOR,
    interface.AUTOSCHEDULING: FailureKind.AUTOSCHEDULER,
    interface.COMPILING: FailureKind.COMPILE,
}


@dataclass(frozen=True)
class Program:
    """A generator program, ours or the user's."""

    path: Path
    halide: Installation
    # False for the user's own, which finds the libHalide that it was linked to by itself.
    is_shown_halide: bool
    # The files that we compiled it from, as the compiler named them.
    inputs: tuple[str, ...] = ()
    # It finds no libHalide by itself, and none was named, so it is given the wheel's.
    is_guess: bool = False

    @property
    def environment(self) -> dict[str, str]:
        if not self.is_shown_halide:
            return dict(os.environ)
        folders = [str(self.halide.library_file.parent), os.environ.get("LD_LIBRARY_PATH")]
        return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}


@dataclass(frozen=True)
class Driver:
    """A program with the reader that is loaded into it."""

    tree: SourceTree
    program: Program
    reader: Path
    # The one to run. None for a job that runs none.
    generator: Generator | None = None


def drive(
    driver: Driver,
    commands: Sequence[Command],
    plugins: Sequence[Path] = (),
    before_compiling: Callable[[], None] = lambda: None,
) -> str:
    folder, links = Path(tempfile.gettempdir()), []
    for index, plugin in enumerate([*plugins, driver.reader]):
        # The list is split at commas, which a folder's name may hold.
        links.append(folder / f"plugin{index}.so")
        links[-1].symlink_to(plugin)
    arguments = ["-p", ",".join(map(str, links)), "-g", reader.NAME, "-e", "object", "-o", str(folder), "target=host"]
    try:
        return run(driver.program, driver.tree.root, arguments, reader.variables_for(commands), before_compiling)
    except JobError as error:
        if re.search("undefined symbol: _Z\\w*Halide", str(error)) and not driver.program.halide.library:
            advice = (
                "A program that holds a static Halide must export all of it to plugins, Halide's autoschedulers among "
                "them. Link it with -rdynamic, and with -Wl,--whole-archive around libHalide.a."
            )
            raise JobError(error.kind, f"{error}\n{advice}") from None
        raise


def run(
    program: Program,
    folder: Path,
    arguments: list[str],
    variables: dict[str, str],
    before_compiling: Callable[[], None] = lambda: None,
) -> str:
    """Gives what the program wrote to stderr."""
    stage, lines = interface.GENERATING, []
    enter_stage(stage)
    with subprocess.Popen(
        [program.path, *arguments],
        cwd=folder,
        env=program.environment | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stderr or ():
            if (announced := line.rpartition(_STAGE_LINE)[2].strip()) in _KINDS:
                enter_stage(stage := announced)
                if stage == interface.COMPILING:
                    with ExitStack() as on_error:
                        on_error.callback(process.kill)
                        before_compiling()
                        on_error.pop_all()
            else:
                lines.append(line)
    output = "".join(lines).strip()
    if process.returncode < 0:
        raise JobError(FailureKind.CRASH, f"{describe_exit(process.returncode)}\n{output}".strip())
    if process.returncode:
        raise JobError(_KINDS[stage], re.sub(r"Unhandled exception: (Error: ?)?", "", output).strip())
    return output
