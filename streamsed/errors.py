"""The errors that a user can do something about."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence

_FEW = 40  # names


class StreamsedError(Exception):
    """A failure whose message names the cause and the cure, in one line."""


class UsageError(StreamsedError):
    """A wrong argument or setting."""


def exit_code(error: StreamsedError) -> int:
    return 2 if isinstance(error, UsageError) else 1


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` does not exist, and offer the nearest names or else all of them."""
    choices = sorted(known)
    typed = name.lower()
    nearest = difflib.get_close_matches(typed, choices, n=1 if len(choices) <= _FEW else 3)
    if len(choices) > _FEW:
        nearest += [choice for choice in choices if typed in choice and choice not in nearest][:2]
    advice = f"choose from {some_of(choices, _FEW)}"
    if nearest:
        advice = f"did you mean {' or '.join(map(repr, nearest))}?"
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
