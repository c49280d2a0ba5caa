"""Times and time zones as people type them."""

import re
import time
from datetime import datetime, timedelta, tzinfo

from streamsed.errors import UsageError

TIME_HELP = "90m, 12h or 7d ago; today; yesterday; or a local time such as 2026-03-01T18:00."

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?([smhdw])"


def parse_time(text: str, zone: tzinfo | None = None) -> float:
    text = text.strip().lower()
    if re.fullmatch(_AMOUNT, text):
        return time.time() - parse_duration(text)
    if text in ("today", "yesterday"):
        text = (datetime.now(zone).date() - timedelta(days=0 if text == "today" else 1)).isoformat()
    try:
        moment = datetime.fromisoformat(text.upper())
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not a time; write {TIME_HELP}") from None


def parse_duration(text: str) -> float:
    """In seconds, from 90, -1h or 1m30s."""
    text = text.strip().lower()
    text += "s" if text[-1:].isdigit() else ""
    if not re.fullmatch(rf"[+-]?(?:{_AMOUNT} ?)+", text):
        raise UsageError(f"{text!r} is not a length of time; write one like 90s, -1h or 2m30s")
    amounts = (float(number) * _UNITS_S[unit] for number, unit in re.findall(_AMOUNT, text))
    return sum(amounts) * (-1 if text[0] == "-" else 1)
