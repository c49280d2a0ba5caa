"""Asking on a terminal. A mistake asks again."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import typer

from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing.escaping import printable

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


def until_it_works(step: Callable[[], Answer]) -> Answer:
    while True:
        try:
            return step()
        except StreamsedError as error:
            log.error("%s", error)


def secret(question: str) -> str:
    """Not echoed, since it may hold a password."""
    question += " (not shown as you type)"
    answer = typer.prompt(question, "", show_default=False, hide_input=sys.stdin.isatty())
    return str(answer).strip()


def choose(choices: Sequence[str]) -> int:
    """The index of one. The first is the default."""
    for number, choice in enumerate(choices, 1):
        print(printable(f"  {number}  {choice}"))
    if not 1 <= (chosen := typer.prompt("Which one?", 1, type=int)) <= len(choices):
        raise UsageError(f"give a number from 1 to {len(choices)}")
    return int(chosen) - 1


def keeps(what: str) -> bool:
    return typer.confirm(printable(f"Keep {what}?"), True)
