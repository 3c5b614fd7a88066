"""Every measurement of every search, in SQLite. Any number of processes may use it at once."""

import errno
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.search.database.record import Measurement, SearchRecord, TransferRecord

Row = TypeVar("Row")

VERSION = 1
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS tasks (task TEXT PRIMARY KEY, generator TEXT, used REAL, record TEXT, transfer TEXT);
    CREATE TABLE IF NOT EXISTS measurements (task TEXT, recipe TEXT, measurement TEXT, PRIMARY KEY (task, recipe));
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_LOCK_SECONDS = 120


@dataclass(frozen=True)
class Database:
    """A *task* is one pipeline with one workload, on one kind of device."""

    path: Path
    # Past this, the tasks that were searched longest ago are forgotten.
    most_bytes: int = 256 << 20

    def record(self, task: str) -> SearchRecord:
        return next(iter(self._select(SearchRecord, "record FROM tasks WHERE task = ?", task)), None) or SearchRecord()

    def measurements(self, task: str, latest: int = -1) -> list[Measurement]:
        """Oldest first."""
        query = "measurement FROM measurements WHERE task = ? ORDER BY rowid DESC LIMIT ?"
        return self._select(Measurement, query, task, latest)[::-1]

    def transfers(self, generator: str, latest: int) -> list[tuple[str, TransferRecord]]:
        """Each with its task."""
        query = "json_array(task, json(transfer)) FROM tasks WHERE generator = ? AND transfer NOTNULL"
        return self._select(tuple[str, TransferRecord], f"{query} ORDER BY used DESC LIMIT ?", generator, latest)

    def save(self, task: str, generator: str, record: SearchRecord, measurements: Iterable[Measurement] = ()) -> None:
        """A recipe that was measured before keeps its place."""
        with self._transaction() as connection:
            connection.execute(
                "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, NULL) "
                "ON CONFLICT (task) DO UPDATE SET used = ?3, record = ?4",
                (task, generator, time.time(), _as_json(record)),
            )
            connection.executemany(
                "INSERT INTO measurements VALUES (?1, ?2, ?3) "
                "ON CONFLICT (task, recipe) DO UPDATE SET measurement = ?3",
                [(task, digest.of_values(measured.recipe), _as_json(measured)) for measured in measurements],
            )
            self._trim(connection, task)

    def save_transfer(self, task: str, transfer: TransferRecord) -> None:
        with self._transaction() as connection:
            connection.execute("UPDATE tasks SET transfer = ? WHERE task = ?", (_as_json(transfer), task))

    def _trim(self, connection: sqlite3.Connection, spared: str) -> None:
        size = "SELECT (page_count - freelist_count) * page_size"
        size += " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        while connection.execute(size).fetchone()[0] > self.most_bytes:
            oldest = connection.execute("SELECT task FROM tasks WHERE task != ? ORDER BY used", [spared]).fetchone()
            if oldest is None:
                return
            for table in ("tasks", "measurements"):
                connection.execute(f"DELETE FROM {table} WHERE task = ?", oldest)

    def _select(self, kind: type[Row], query: str, *values: object) -> list[Row]:
        """A row that can't be decoded is left out. Only a winner's tree, which can be made again, is in no format."""
        found = list[Row]()
        with self._transaction() as connection:
            texts = connection.execute(f"SELECT {query}", values).fetchall()
        for (text,) in texts:
            with suppress(msgspec.MsgspecError):
                found.append(msgspec.json.decode(text, type=kind))
        return found

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=_LOCK_SECONDS)) as connection, connection:
                if not (version := connection.execute("PRAGMA user_version").fetchone()[0]):
                    connection.executescript(_SCHEMA)
                elif version > VERSION:
                    raise TuneError(f"{self.path} is from a newer pytest-halide-tune. Upgrade, or delete it.")
                yield connection
        except sqlite3.OperationalError as error:
            raise OSError(errno.EIO, str(error).capitalize(), str(self.path)) from None
        except sqlite3.DatabaseError as error:
            raise TuneError(f"{self.path} is damaged: {error}. Delete it; searches then start afresh.") from None


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
