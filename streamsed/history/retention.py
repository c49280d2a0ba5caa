"""Deciding what is old enough to delete. In doubt, nothing is."""

import sqlite3
import time

from streamsed.history.database import read_fact, write_fact

DAY_S = 86_400

_DEFAULT_DAYS = 90.0
_BELIEVED_JUMP_S = 7 * DAY_S
_CATCH_UP_PACE = 4


def days_to_keep(connection: sqlite3.Connection, told: float | None) -> float | None:
    """A daemon that was not told keeps at least what another was told to. None is for ever."""
    if told is not None:
        write_fact(connection, "keep_days", told)
        return told
    stored = read_fact(connection, "keep_days")
    if stored is None and read_fact(connection, "first_revision") == 1:
        return None  # the daemons that wrote it did not note what they were told
    return max(stored or 0, _DEFAULT_DAYS)


def believed_time(connection: sqlite3.Connection, running_s: float) -> float:
    """Now, unless the clock has jumped far ahead. Then the last believed time slowly catches up.

    `running_s` is how long this daemon has run since it last asked.
    """
    now, last = time.time(), read_fact(connection, "believed_time")
    if last is None:
        last = connection.execute("SELECT max(started) FROM events").fetchone()[0] or now
    believed = now if now - last <= _BELIEVED_JUMP_S else last + _CATCH_UP_PACE * running_s
    write_fact(connection, "believed_time", min(believed, now))
    return min(believed, now)
