"""The names of labels and sources, which become parts of topics and file names."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from streamsed.errors import UsageError, some_of

MAX_NAME_LENGTH = 64
DRILL_HEADLINE = "Test: alarm drill"

_SPOKEN = {"co_alarm": "Carbon monoxide alarm"}
# After the ASCII: what Catalan, Hebrew, Tibetan, Japanese, Persian and Indic words are spelt with.
_PUNCTUATION = "_-.,()' \u00b7\u05f3\u05f4\u0f0b\u30fb\u200c\u200d"


def check_name(kind: str, name: str) -> str:
    if name != as_name(name):
        raise UsageError(
            f"{name!r} cannot name a {kind}: "
            f"use up to {MAX_NAME_LENGTH} letters, digits, spaces and "
            f"_ - . , ( ) ', such as {as_name(name)!r}"
        )
    return name


def room_name(typed: str) -> str:
    """As a phone's keyboard writes it."""
    if not (name := " ".join(typed.replace("\u2019", "'").split())):
        raise UsageError("say which room it is in")
    return check_name("room", name)


def as_name(text: str) -> str:
    """The nearest text that is safe in a topic, a file name and a terminal."""
    runs = itertools.groupby(text, _belongs_in_a_name)
    safe = "".join("".join(run) if belongs else "_" for belongs, run in runs)
    return safe.lstrip("-. ")[:MAX_NAME_LENGTH].rstrip() or "unnamed"


def _belongs_in_a_name(character: str) -> bool:
    """Letters, numbers and marks: many scripts write their vowels as marks."""
    return unicodedata.category(character)[0] in "LNM" or character in _PUNCTUATION


def spoken(label: str) -> str:
    """As it begins a sentence. A name with capitals of its own keeps them."""
    words = label.replace("_", " ")
    return _SPOKEN.get(label) or (words.capitalize() if words.islower() else words)


def label_for(title: str) -> str:
    """The label of a sound that someone has named in their own words."""
    words = re.sub("['\u2019]", "", title.lower()).replace("&", " and ")
    return as_name("_".join(re.sub("_", " ", as_name(words)).split()))


def sound_in_rooms(label: str, sources: Sequence[str]) -> str:
    """The loudest source comes first."""
    others = f" (also {some_of(sources[1:], 5)})" if len(sources) > 1 else ""
    return f"{spoken(label)} in {sources[0]}{others}"


def split_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def split_labels(text: str, known: Iterable[str]) -> list[str]:
    """DCASE's labels hold commas, so neighbours are joined again where they spell a known label."""
    parts, labels = split_list(text), []
    spellings = {tuple(split_list(label.casefold())): label for label in known}
    while parts:
        lengths = (
            n
            for n in range(len(parts), 0, -1)
            if tuple(part.casefold() for part in parts[:n]) in spellings
        )
        count = next(lengths, 1)
        labels.append(spellings.get(tuple(part.casefold() for part in parts[:count]), parts[0]))
        parts = parts[count:]
    return labels
