"""The errors that a user can do something about."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence


class StreamsedError(Exception):
    """A failure whose message names the cause and the cure, in one line."""


class UsageError(StreamsedError):
    """A wrong argument or setting."""


def exit_code(error: StreamsedError) -> int:
    return 2 if isinstance(error, UsageError) else 1


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` does not exist, and offer the nearest name or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} {name!r}; {advice}"


def some_of(names: Sequence[str], most: int = 10) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Fail with the install command unless an optional dependency is there."""
    if importlib.util.find_spec(module) is None:
        raise StreamsedError(
            f'{purpose} needs {module}; run pip install ".[{extra}]" in the streamsed checkout'
        )
