"""Deciding what is old enough to delete. In doubt, nothing is."""

import sqlite3
import time

from streamsed.units import DAY_S

_DEFAULT_DAYS = 90.0
_DOUBTFUL_JUMP_S = 7 * DAY_S


def days_to_keep(connection: sqlite3.Connection, configured: float | None) -> float:
    """Without a setting, at least what another daemon was last set to."""
    if configured is not None:
        _write(connection, keep_days=configured)
    return configured or max(_facts(connection).get("keep_days", 0), _DEFAULT_DAYS)


def oldest_kept(connection: sqlite3.Connection, days: float) -> float:
    """As a Unix time. A jump of the clock counts only once `days` have passed since it."""
    now, facts = time.time(), _facts(connection)
    newest_event = connection.execute("SELECT max(started) FROM events").fetchone()[0]
    latest = facts.get("latest_time", newest_event or now)
    if now - latest > _DOUBTFUL_JUMP_S:
        facts |= {"jumped_from": latest, "jumped_to": now}
    _write(connection, **facts | {"latest_time": max(latest, now)})
    if 0 <= now - facts.get("jumped_to", -float("inf")) < days * DAY_S:
        return facts["jumped_from"] - days * DAY_S
    return now - days * DAY_S


def _facts(connection: sqlite3.Connection) -> dict[str, float]:
    return dict(connection.execute("SELECT name, value FROM facts"))


def _write(connection: sqlite3.Connection, **facts: float) -> None:
    connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", facts.items())
