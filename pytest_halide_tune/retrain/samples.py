"""Training samples: each a file in Halide's own format, with a record of where it came from beside it."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.store.device_kind import DeviceKind, slug
from pytest_halide_tune.store.documents import Format
from pytest_halide_tune.store.files import write_atomically
from pytest_halide_tune.store.store import Store


@dataclass(frozen=True)
class Provenance:
    device: DeviceKind
    # For people: the variant and its workload, or the folder that it was imported from.
    pipeline: str
    # Of the .sample file.
    digest: str
    seconds: float
    # These three are unknown for an imported sample.
    batch: int | None = None
    candidate: Candidate | None = None
    command: str = ""


@dataclass(frozen=True)
class Stored:
    path: Path
    provenance: Provenance
    content: bytes


FORMAT = Format("sample record", 1, Provenance, "Delete it and its .sample file.")


class Samples:
    """A folder for each kind of device, and in it one for each pipeline. Only times in one folder are comparable."""

    def __init__(self, store: Store) -> None:
        self.folder = store.samples_folder

    def prepare(self) -> None:
        """It ignores itself in git, whichever release wrote the store's own .gitignore."""
        if not (self.folder / ".gitignore").exists():
            write_atomically(self.folder / ".gitignore", b"*\n")

    def pipeline_folder(self, device: DeviceKind, readable: str, identity: object) -> Path:
        return self.folder / device.slug / slug(readable, identity)

    def readable_name(self, folder: Path) -> str:
        return folder.name.rpartition("-")[0]

    def pipeline_folders(self, device: DeviceKind | None = None) -> list[Path]:
        return sorted({path.parent for path in self.folder.glob(f"{device.slug if device else '*'}/*/*.sample")})

    def add(self, folder: Path, name: str, content: bytes, provenance: Provenance) -> None:
        # The record first: a kill between the two leaves nothing that looks like a damaged sample.
        write_atomically(folder / f"{name}.json", FORMAT.encode(provenance))
        write_atomically(folder / f"{name}.sample", content)

    def read(self, folder: Path, errors: list[str], skipped: Container[str] = ()) -> Iterator[Stored]:
        """Those that are whole, one at a time, since all may not fit in memory. Each of the others adds an error."""
        for path in sorted(path for path in folder.glob("*.sample") if path.stem not in skipped):
            try:
                provenance, content = FORMAT.read(path.with_suffix(".json")), path.read_bytes()
                if digest.of_bytes(content) != provenance.digest:
                    raise TuneError(f"The sample {path} is truncated or damaged. It was left out; delete it.")
            except TuneError as error:
                errors.append(str(error))
            else:
                yield Stored(path, provenance, content)

    def anchors(self) -> set[str]:
        """The objects of each pipeline's fastest sample, which later batches are timed against."""
        needed: set[str] = set()
        for folder in self.pipeline_folders():
            records = (sample.provenance for sample in self.read(folder, []) if sample.provenance.candidate)
            if (best := min(records, key=lambda provenance: provenance.seconds, default=None)) and best.candidate:
                needed |= {best.candidate.code.pipeline, best.candidate.code.runtime}
        return needed
