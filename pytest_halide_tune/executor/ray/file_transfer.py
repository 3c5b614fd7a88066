"""Carries a job's files to a node that shares no disk with pytest's machine."""

import io
import os
import pickle
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from pytest_halide_tune.common import digest

# A larger file goes into Ray's object store once, and a node fetches it only if it lacks it.
_INLINE_BYTES = 1 << 20
# What a worker keeps of earlier jobs' files, and how many jobs' libraries.
_MOST_IDLE_BYTES = 1 << 30
_MOST_FILES = 2000


@dataclass(frozen=True)
class FileContent:
    digest: str
    size: int
    executable: bool
    # Bytes, or Ray's reference to them.
    content: Any


# By absolute path on pytest's machine. None is a folder.
Files = Mapping[str, FileContent | None]


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        return str(value.absolute()) if isinstance(value, Path) else None


def pack(job: object) -> bytes:
    """A pickle whose paths `Mirror.unpack` can redirect."""
    _Pickler(stream := io.BytesIO()).dump(job)
    return stream.getvalue()


class Sender:
    """pytest's side."""

    def __init__(self) -> None:
        self._large: dict[Path, tuple[object, FileContent]] = {}
        self._lock = threading.Lock()

    def load(self, paths: Iterable[Path]) -> Files:
        """A path that leads nowhere is left out, so that the job finds nothing there either."""
        return {
            str(path.absolute()): None if path.is_dir() else self._content(path)
            for path in dict.fromkeys(paths)
            if path.is_dir() or path.is_file()
        }

    def _content(self, path: Path) -> FileContent:
        status = path.stat()
        if status.st_size <= _INLINE_BYTES:
            return content_of(path)
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
        with self._lock:
            if path not in self._large or self._large[path][0] != stamp:
                # Ray frees an object once nothing refers to it, and a workload's files go with its test.
                self._large = {path: kept for path, kept in self._large.items() if path.exists()}
                self._large[path] = stamp, content_of(path, by_reference=True)
            return self._large[path][1]


def content_of(path: Path, *, by_reference: bool = False) -> FileContent:
    content = path.read_bytes()
    carried = ray.put(content) if by_reference else content
    return FileContent(digest.of_bytes(content), len(content), os.access(path, os.X_OK), carried)


class Mirror:
    """A node's side: a folder that stands for the root of pytest's machine, and holds only what was sent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Digests and sizes.
        self._held: dict[str, tuple[str, int]] = {}
        self._users = 0
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, files: Files) -> Iterator[None]:
        with self._lock:
            idle = [size for name, (_, size) in self._held.items() if name not in files]
            if not self._users and (sum(idle) > _MOST_IDLE_BYTES or len(idle) > _MOST_FILES):
                self._held.clear()
                shutil.rmtree(self.folder)
            for name, file in files.items():
                self._place(name, file)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    def unpack(self, packed: bytes) -> Any:
        locate = self._locate

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Path:
                return locate(name)

        return Unpickler(io.BytesIO(packed)).load()

    def collect(self, folder: Path) -> dict[str, bytes]:
        """What a job wrote, by name. It stays here too, for the jobs that will read it."""
        written = {path: path.read_bytes() for path in folder.iterdir()}
        with self._lock:
            for path, content in written.items():
                self._held[f"/{path.relative_to(self.folder)}"] = digest.of_bytes(content), len(content)
        return {path.name: content for path, content in written.items()}

    def _locate(self, name: str) -> Path:
        return self.folder / os.path.normpath(name).lstrip("/")

    def _place(self, name: str, file: FileContent | None) -> None:
        path = self._locate(name)
        (path.parent if file else path).mkdir(parents=True, exist_ok=True)
        if file and self._held.get(name) != (file.digest, file.size):
            self._held.pop(name, None)
            path.unlink(missing_ok=True)
            path.write_bytes(file.content if isinstance(file.content, bytes) else ray.get(file.content))
            path.chmod(0o700 if file.executable else 0o600)
            self._held[name] = file.digest, file.size
