"""The history's file, which several daemons may share."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path

from filelock import FileLock

from streamsed.errors import StreamsedError

VERSION = 3

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS events (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    source TEXT NOT NULL,
    label TEXT NOT NULL,
    started REAL NOT NULL,
    duration_s REAL NOT NULL,
    score REAL NOT NULL,
    reason TEXT,
    peak_dbfs REAL
);
CREATE INDEX IF NOT EXISTS events_by_time ON events (started);
CREATE INDEX IF NOT EXISTS open_events ON events (run) WHERE reason IS NULL;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE IF NOT EXISTS listening (
    source TEXT NOT NULL,
    started REAL NOT NULL,
    ended REAL NOT NULL,
    labels TEXT,
    PRIMARY KEY (source, started)
);
CREATE TABLE IF NOT EXISTS feeds (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    start INTEGER NOT NULL,
    pruned_through INTEGER NOT NULL,
    daemon TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS journal (
    feed TEXT NOT NULL,
    position INTEGER NOT NULL,
    event TEXT NOT NULL,
    made REAL NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (feed, position)
);
CREATE TABLE IF NOT EXISTS readers (
    feed TEXT NOT NULL,
    name TEXT NOT NULL,
    start INTEGER NOT NULL,
    position INTEGER NOT NULL,
    state BLOB NOT NULL,
    PRIMARY KEY (feed, name)
);
PRAGMA user_version = {VERSION};
"""
# Both earlier revisions have a user_version of 1. The first has no table but `events`, and did not
# note how long its events were to be kept, so they are kept for ever.
_MIGRATION = f"""
CREATE TABLE IF NOT EXISTS levels (id, peak_dbfs);
ALTER TABLE events ADD COLUMN peak_dbfs REAL;
UPDATE events SET peak_dbfs = (SELECT peak_dbfs FROM levels WHERE levels.id = events.id);
DROP TABLE levels;
CREATE TABLE IF NOT EXISTS listening (source, started, ended, PRIMARY KEY (source, started));
ALTER TABLE listening ADD COLUMN labels TEXT;
CREATE TABLE IF NOT EXISTS feeds (id TEXT PRIMARY KEY, run, start, pruned_through, marks);
ALTER TABLE feeds RENAME COLUMN marks TO daemon;
{_SCHEMA}
INSERT OR IGNORE INTO facts SELECT 'keep_days', 9e999
    WHERE NOT EXISTS (SELECT 1 FROM facts WHERE name = 'first_revision' AND value = 2);
DELETE FROM facts WHERE name != 'keep_days';
"""
_OPENING_TIMEOUT_S = 5
_SUFFIXES = ("", "-wal", "-shm")


class DamagedError(sqlite3.DatabaseError):
    sqlite_errorname = "SQLITE_CORRUPT"


def open_for_writing(path: Path) -> sqlite3.Connection:
    """The file is made, or brought up to date."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # SQLite does not wait for its own lock when it switches to WAL.
    with FileLock(f"{path}-opening", _OPENING_TIMEOUT_S), contextlib.ExitStack() as undo:
        if not path.exists():
            path.touch(0o600)
        # A transaction that reads first would be refused, without a wait, when it came to write.
        connection = sqlite3.connect(
            path, timeout=1, isolation_level="IMMEDIATE", check_same_thread=False
        )
        undo.callback(connection.close)
        version = _version(connection, path)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        if version < VERSION:
            _upgrade(connection, version)
            for suffix in _SUFFIXES:
                with contextlib.suppress(OSError):
                    os.chmod(f"{path}{suffix}", path.stat().st_mode & 0o770)
        undo.pop_all()
    return connection


def open_for_reading(path: Path) -> sqlite3.Connection:
    """It never changes the file: an old one is brought up to date in a temporary copy."""
    with contextlib.ExitStack() as opened:
        connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", timeout=1, uri=True)
        opened.callback(connection.close)
        if (version := _version(connection, path)) == VERSION:
            opened.pop_all()
            return connection
        connection.backup(copy := sqlite3.connect(""))
    _upgrade(copy, version)
    return copy


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file. Refuses one that is not ours to use."""
    version, tables = connection.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if version > VERSION:
        raise StreamsedError(
            f"{path} was written by a newer streamsed; upgrade, or set history.path"
        )
    if version == 0 and tables:
        raise StreamsedError(f"{path} is another program's database; set history.path")
    return int(version)


def _upgrade(connection: sqlite3.Connection, version: int) -> None:
    """In one transaction, so that a crash leaves the file as it was."""
    connection.executescript(f"BEGIN IMMEDIATE; {_MIGRATION if version else _SCHEMA} COMMIT;")


def is_damage(error: Exception) -> bool:
    """As against a disk that is full, busy or read-only."""
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"))


def set_aside(path: Path) -> Path:
    """With its log, so that whatever can be recovered from it is still there."""
    aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
    for suffix in _SUFFIXES:
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{aside}{suffix}")
    return aside
