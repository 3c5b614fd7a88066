"""Baseline files: what people commit and review. docs/store.md describes the format."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.text import one_line
from pytest_halide_tune.compile.candidate import Algorithm, Candidate
from pytest_halide_tune.frontend.variant import Configuration, Variant
from pytest_halide_tune.store.device_kind import DeviceKind, slug
from pytest_halide_tune.store.documents import Format
from pytest_halide_tune.store.files import locked
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store

_Positive = Annotated[float, msgspec.Meta(gt=0)]
_Samples = Annotated[tuple[_Positive, ...], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class Identity:
    variant: Variant
    device: DeviceKind
    # The test that gives the workload, since two tests may run one variant at two sizes. Empty with no test.
    test: str = ""

    def __str__(self) -> str:
        by = f" by {self.test}" if self.test else ""
        return one_line(f"{self.variant.path}::{self.variant}{by}")


@dataclass(frozen=True)
class Conditions:
    """What a time was measured under."""

    workload: str
    parallelism: int
    transfers_included: bool
    timer: str = "wall"
    cold: bool = False


@dataclass(frozen=True)
class Acceptance:
    date: str
    commit: str | None
    recipe: str
    seconds: _Positive
    # To the baseline that it replaced, from their race. None when there was no race.
    ratio: _Positive | None
    # The hash of its pipeline. Empty before version 3.
    object: str = ""


@dataclass(frozen=True)
class Costs:
    """None for one that could not be measured."""

    peak_bytes: int | None
    code_bytes: int | None
    compile_seconds: float | None
    # Stands for what was compiled, and by which Halide.
    pipeline: str = ""


@dataclass(frozen=True)
class Record:
    """One role's accepted candidate."""

    candidate: Candidate
    halide: str
    conditions: Conditions
    # Seconds per call, for each process.
    samples: Annotated[tuple[_Samples, ...], msgspec.Meta(min_length=1)]
    # Oldest first. The last is this record's own.
    history: Annotated[tuple[Acceptance, ...], msgspec.Meta(min_length=1)]
    costs: Costs | None = None
    # For explaining a regression: the same schedule built to report its Funcs, and the name of its outline's object.
    profiled: Code | None = None
    outline: str = ""
    # None before version 5.
    algorithm: Algorithm | None = None
    # A tuned schedule as Python, for a generator in Python.
    python: tuple[str, ...] = ()

    @property
    def steps(self) -> list[tuple[float | None, str]]:
        """For `drift`."""
        return [(acceptance.ratio, acceptance.object) for acceptance in self.history]


@dataclass(frozen=True)
class Baseline:
    identity: Identity
    # By role: manual, tuned.
    records: dict[str, Record] = field(default_factory=dict)
    # Its parameters came from the command line, so a run without them does not make it obsolete.
    ad_hoc: bool = False
    # As of the last acceptance, for `halide-tune export`.
    configuration: Configuration | None = None
    rtol: float | None = None
    atol: float | None = None
    # Its variant is gone, and that has been accepted. It is kept until it is pruned.
    retired: bool = False


# 2 added a recipe's weights, inline and edited, the conditions' timer and cold, and the configuration.
# 3 added an acceptance's object.
# 4 added a recipe's knobs, a candidate's changes, more kinds of call in an edited schedule, a record's costs,
# profiled code and outline, the tolerances, and a configuration's function.
# 5 added a record's algorithm and Python schedule, and retired.
FORMAT = Format("baseline", 5, Baseline, "Restore it from git, or delete it to start a new baseline.")


class Baselines:
    """One file for each, so that every write is atomic and two branches rarely touch the same file."""

    def __init__(self, store: Store) -> None:
        self.folder = store.baselines_folder
        self._lock = store.lock

    def path(self, identity: Identity) -> Path:
        name = slug(identity.test.partition("::")[2], identity.test) if identity.test else "estimates"
        return self.folder / identity.device.slug / _variant_slug(identity.variant) / f"{name}.json"

    def load(self, identity: Identity) -> Baseline | None:
        path = self.path(identity)
        return self.read(path) if path.exists() or path.is_symlink() else None

    def siblings(self, identity: Identity) -> list[Baseline]:
        """The variant's baselines on this kind of device, whichever test they belong to."""
        return [self.read(path) for path in sorted(self.path(identity).parent.glob("*.json"))]

    def on_its_backend(self, identity: Identity) -> list[Baseline]:
        """The variant's baselines on every kind of device with this backend."""
        paths = self.paths_of(identity.variant)
        return [self.read(path) for path in paths if path.parts[-3].startswith(f"{identity.device.backend}-")]

    def of_variant(self, variant: Variant) -> list[Baseline]:
        """On every kind of device."""
        return [self.read(path) for path in self.paths_of(variant)]

    def paths_of(self, variant: Variant) -> list[Path]:
        return sorted(self.folder.glob(f"*/{_variant_slug(variant)}/*.json"))

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob("*/*/*.json"))

    def are_all_for(self, backend: str, device_name: str) -> bool:
        """False if there are none. One file is read for each kind of device, and a damaged one tells nothing."""
        kinds = set()
        for folder in self.folder.glob("*"):
            for path in sorted(folder.glob("*/*.json")):
                with suppress(TuneError):
                    kinds.add(self.read(path).identity.device)
                    break
        return {(kind.backend, kind.name) for kind in kinds} == {(backend, device_name)}

    def read_all(self, errors: list[str]) -> Iterator[Baseline]:
        """Those that can be read, one at a time. Each of the others adds an error."""
        for path in self.paths():
            try:
                yield self.read(path)
            except TuneError as error:
                errors.append(str(error))

    def read(self, path: Path) -> Baseline:
        baseline = FORMAT.read(path)
        if self.path(baseline.identity) != path:
            raise TuneError(f"The baseline {path} was moved or copied. It belongs at {self.path(baseline.identity)}.")
        return baseline

    def change(self, identity: Identity, edit: Callable[[Baseline | None], Baseline | None]) -> None:
        """`edit` sees the file as it is now, which another run may have just written. None leaves it."""
        with locked(self._lock):
            before = self.load(identity)
            after = edit(before)
            if after is not None and after != before:
                FORMAT.write(self.path(identity), after)

    def remove(self, identity: Identity) -> None:
        path = self.path(identity)
        with locked(self._lock):
            path.unlink(missing_ok=True)
            with suppress(OSError):
                path.parent.rmdir()
                path.parent.parent.rmdir()


def _variant_slug(variant: Variant) -> str:
    """The same when a formatter has rewritten sigma 2.0 as 2, or reordered the parameters."""
    params = {name: f"{value!r}".removesuffix(".0") for name, value in sorted(variant.params.items())}
    return slug(str(Variant("", variant.generator, dict(params))), [variant.path, variant.generator, params])
