"""Opening the history, which several daemons of several versions may share."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

import msgspec
import platformdirs

from streamsed.errors import StreamsedError
from streamsed.locks import try_lock
from streamsed.textfiles import Settings

# `user_version` is the oldest format whose daemons can still use the file. They insert into
# `events` by position, so a later revision adds tables and never columns.
FORMAT = 1
_REVISIONS = (
    """
    CREATE TABLE events (
        id TEXT PRIMARY KEY,
        run TEXT NOT NULL,
        source TEXT NOT NULL,
        label TEXT NOT NULL,
        started REAL NOT NULL,
        duration_s REAL NOT NULL,
        score REAL NOT NULL,
        reason TEXT
    );
    CREATE INDEX events_by_time ON events (started);
    CREATE INDEX open_events ON events (run) WHERE reason IS NULL;
    """,
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL);
    CREATE TABLE levels (id TEXT PRIMARY KEY, peak_dbfs REAL) WITHOUT ROWID;
    CREATE TABLE listening (
        source TEXT NOT NULL,
        started REAL NOT NULL,
        ended REAL NOT NULL,
        PRIMARY KEY (source, started)
    );
    CREATE TABLE feeds (
        id TEXT PRIMARY KEY,
        run TEXT NOT NULL,
        start INTEGER NOT NULL,
        pruned_through INTEGER NOT NULL,
        marks TEXT NOT NULL
    );
    CREATE TABLE journal (
        feed TEXT NOT NULL,
        position INTEGER NOT NULL,
        event TEXT NOT NULL,
        made REAL NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (feed, position)
    );
    CREATE TABLE readers (
        feed TEXT NOT NULL,
        name TEXT NOT NULL,
        start INTEGER NOT NULL,
        position INTEGER NOT NULL,
        state BLOB NOT NULL,
        PRIMARY KEY (feed, name)
    );
    """,
)
_OPENING_TIMEOUT_S = 5


def data_folder() -> Path:
    return platformdirs.user_data_path("streamsed", appauthor=False)


class HistorySettings(Settings, frozen=True):
    enabled: bool = True
    path: str | None = None
    keep_days: Annotated[float, msgspec.Meta(gt=0)] | None = None

    @property
    def file(self) -> Path:
        return Path(self.path).expanduser() if self.path else data_folder() / "history.sqlite"


def revision_of(connection: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file. Refuses one that is not ours to use."""
    version, tables, has_facts = connection.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master), "
        "EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'facts') FROM pragma_user_version"
    ).fetchone()
    if version > FORMAT:
        raise StreamsedError(
            f"{path} was written by a newer streamsed; upgrade, or set history.path"
        )
    if version == 0 and tables:
        raise StreamsedError(f"{path} is another program's database; set history.path")
    return int(read_fact(connection, "revision") or 0) if has_facts else int(version)


def read_fact(connection: sqlite3.Connection, name: str) -> float | None:
    row = connection.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
    return row[0] if row else None


def write_fact(connection: sqlite3.Connection, name: str, value: float) -> None:
    connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, value])


def connect(path: Path) -> sqlite3.Connection:
    # A transaction that reads first would be refused, without a wait, when it came to write.
    connection = sqlite3.connect(
        path, timeout=1, isolation_level="IMMEDIATE", check_same_thread=False
    )
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


@contextlib.contextmanager
def opening(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection to an up-to-date file. Until the block ends, no other daemon opens it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # SQLite does not wait for its own lock when it switches to WAL.
    deadline = time.monotonic() + _OPENING_TIMEOUT_S
    while not (lock := try_lock(Path(f"{path}-opening"))):
        if time.monotonic() > deadline:
            raise StreamsedError("another streamsed is slow to open it")
        time.sleep(0.02)
    with lock, contextlib.ExitStack() as undo:
        connection = undo.enter_context(contextlib.closing(connect(path)))
        revision = revision_of(connection, path)
        connection.execute("PRAGMA journal_mode = WAL")
        if revision < len(_REVISIONS):
            first = revision or len(_REVISIONS)
            # One transaction, so that a crash leaves the file as it was.
            connection.executescript(
                f"BEGIN IMMEDIATE; {''.join(_REVISIONS[revision:])}"
                f"INSERT OR REPLACE INTO facts VALUES ('revision', {len(_REVISIONS)});"
                f"INSERT OR IGNORE INTO facts VALUES ('first_revision', {first});"
                f"PRAGMA user_version = {FORMAT}; COMMIT;"
            )
        yield connection
        undo.pop_all()


class RunLocks:
    """Each daemon holds a lock for as long as it lives, so a free one marks a dead run."""

    def __init__(self, path: Path, run: str) -> None:
        self._prefix, self._run = Path(f"{path}-run-"), run
        self._own: IO[str] | None = None

    def hold(self) -> None:
        self._own = self._own or try_lock(self._path(self._run))

    def release(self) -> None:
        if self._own:
            self._path(self._run).unlink(missing_ok=True)
            self._own.close()

    def living(self) -> set[str]:
        """The runs whose locks are held. The files of the others are removed."""
        runs = set()
        for path in self._prefix.parent.iterdir():
            if not path.name.startswith(self._prefix.name):
                continue
            if lock := try_lock(path):
                with lock:
                    path.unlink(missing_ok=True)
            else:
                runs.add(path.name.removeprefix(self._prefix.name))
        return runs

    def _path(self, run: str) -> Path:
        return Path(f"{self._prefix}{run}")
