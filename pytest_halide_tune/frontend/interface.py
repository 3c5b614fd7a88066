"""What every language's front end takes and gives. Nothing downstream knows which one was used."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, JobError, TuneError
from pytest_halide_tune.frontend.reader import Command
from pytest_halide_tune.frontend.variant import Generator, Variant
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import Estimates
from pytest_halide_tune.schedule.directives import Step

# Halide's compiler and autoschedulers read these behind our back.
COMPILER_VARIABLES = ("HL_LLVM_ARGS", "HL_NUM_PASSES", "HL_RANDOMIZE_WEIGHTS", "HL_PERMIT_FAILED_UNROLL")

# The autoscheduler that an exported header poses as, to be checked.
EXPORTED = "halide_tune_export"
# In place of an autoscheduler's name: the pipeline as the generator makes it for one, so without its manual schedule.
NO_SCHEDULE = "no schedule"
SEED = "random_dropout_seed"

GENERATING = "running the generator"
AUTOSCHEDULING = "autoscheduling"
COMPILING = "compiling"
# What a build tells runtime/profiler.c: nothing, when each root stage starts, or which Func each thread is in.
Profiled = Literal["", "roots", "funcs"]


@dataclass(frozen=True)
class Catalog:
    """The generators of one file."""

    path: str
    generators: tuple[Generator, ...]

    @property
    def own(self) -> list[Generator]:
        """Those that are items when no test is written."""
        return [
            generator for generator in self.generators if generator.declared_here and not generator.only_names_a_recipe
        ]

    def find(self, name: str | None) -> Generator:
        """With no name, the file must declare exactly one generator."""
        if name is None:
            matches = [generator for generator in self.own if generator.base is None]
        else:
            matches = [generator for generator in self.generators if generator.name == name]
        if len(matches) == 1:
            return matches[0]
        names = ", ".join(generator.name for generator in self.generators if not generator.is_helper) or "none"
        problem = f"has no generator {name!r}" if name else f"needs a name, as in {Path(self.path).name}::name"
        raise TuneError(f"{self.path} {problem}. Its generators: {names}.")


@dataclass(frozen=True)
class ScheduleFile:
    """An exported schedule file: Python source, or the path of a plugin that holds a header, and its name."""

    python: str = ""
    plugin: Path | None = None
    name: str = ""


@dataclass(frozen=True)
class BuildRequest:
    """With the pipeline that the generator gives, it decides what a build gives."""

    variant: Variant
    target: str
    autoscheduler: str | None = None
    autoscheduler_params: dict[str, str] = field(default_factory=dict)
    # Set after the generator has run, in place of its own.
    estimates: Estimates = field(default_factory=dict)
    # The content of a weights file.
    weights: bytes = b""
    # Before the autoscheduler runs: take the generator's own schedule off all but the kept Funcs, and inline some.
    remove_schedule: bool = False
    kept: tuple[str, ...] = ()
    inline: tuple[str, ...] = ()
    # Compute in float64, and give that.
    wide: bool = False
    # With that, the seed of errors that stand for float32's rounding. Its negative gives the opposite ones; 0 none.
    perturbation: int = 0
    profiled: Profiled = ""
    # A schedule to apply in place of running the autoscheduler.
    replay: tuple[Step, ...] | None = None
    applied: ScheduleFile = ScheduleFile()
    # The names of featurizations that are not worth compiling again.
    known: tuple[str, ...] = ()
    # The files that the autoscheduler's parameters name, by parameter.
    files: dict[str, Path] = field(default_factory=dict)

    @property
    def for_reading(self) -> "BuildRequest":
        """As much as the generator itself is shown. Probes differ only in their seed, and share one reading."""
        params = {name: value for name, value in self.autoscheduler_params.items() if name != SEED}
        return BuildRequest(self.variant, self.target, self.autoscheduler, params)

    @property
    def shown_autoscheduler(self) -> str:
        """The name that the generator sees. It may look that up, so it is always one of Halide's."""
        return "Mullapudi2016" if self.autoscheduler == NO_SCHEDULE else self.autoscheduler or ""

    @property
    def is_rescheduled(self) -> bool:
        return bool(self.autoscheduler) or self.replay is not None or self.applied != ScheduleFile()

    @property
    def preparation(self) -> list[Command]:
        asked = [["remove_schedule", *self.kept]] * self.remove_schedule + [["widen"]] * self.wide
        asked += [["perturb", str(self.perturbation)]] * bool(self.perturbation)
        return [
            *asked,
            *[["profile", self.profiled]] * bool(self.profiled),
            *(["inline", name] for name in self.inline),
        ]

    def stop_if_known(self, featurization: bytes) -> None:
        if featurization and digest.short(digest.of_bytes(featurization)) in self.known:
            raise JobError(FailureKind.REPEAT, "the cost model can't tell it from one that was already built")

    def params_in(self, folder: Path) -> dict[str, str]:
        """For the autoscheduler, which takes weights only from a file whose name ends in .weights."""
        params = self.autoscheduler_params | {name: str(path) for name, path in self.files.items()}
        if not self.weights:
            return params
        (folder / "given.weights").write_bytes(self.weights)
        return params | {"weights_path": str(folder / "given.weights")}


@dataclass(frozen=True)
class Compiled:
    object_code: bytes
    schedule: str
    # Of the pipeline that was built: a digest of all that the generator made.
    fingerprint: str
    # The processor's time to lower and compile it, without the generator's or the autoscheduler's.
    seconds: float
    # What the cost model saw of the schedule. Empty unless there is a cost model.
    featurization: bytes = b""
    # With the schedule that it was given. None under the generator's own.
    model: Model | None = None


@dataclass(frozen=True)
class CachedFailure:
    """One that the same pipeline would give again: an autoscheduler's, or that of a build with everything inlined."""

    failure: Failure
    fingerprint: str


@dataclass(frozen=True)
class Trace:
    """What a generator was seen to read."""

    # Absolute paths. Among them are the modules, which are here by name too.
    files: list[str]
    modules: dict[str, str] = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)
