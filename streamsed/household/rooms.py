"""Rooms: each is a source, and alerts may name it."""

from collections.abc import Collection

from streamsed.alerts.planning import person_of
from streamsed.audio.sources.stream import PORTS
from streamsed.config.editing import Draft
from streamsed.config.schema import Config
from streamsed.errors import UsageError
from streamsed.plumbing.names import room_name


def free_room_name(typed: str, taken: Collection[str]) -> str:
    name = room_name(typed)
    if name.casefold() in {each.casefold() for each in taken}:
        raise UsageError(f"there is a room named {name} already; choose another name")
    return name


def checked_camera(typed: str) -> str:
    if "://" not in typed or typed.strip().partition("://")[0].lower() not in PORTS:
        raise UsageError("give an address such as rtsp://user:password@camera.local/stream")
    return typed.strip()


def add_room(draft: Draft, name: str, address: str) -> None:
    draft.set(["sources", name, "input"], address, is_secret="://" in address)


def rename_room(draft: Draft, config: Config, old: str, new: str) -> None:
    draft.rename(["sources", old], new)
    for key, alert in config.alerts.items():
        if old in (alert.sources or ()):
            written = draft.get("alerts", key, "sources")
            draft.set(
                ["alerts", key, "sources"], [new if each == old else each for each in written]
            )


def remove_room(draft: Draft, config: Config, name: str) -> None:
    naming = {key: alert for key, alert in config.alerts.items() if name in (alert.sources or ())}
    for key, alert in naming.items():
        if {*(alert.sources or ())} == {name}:
            raise UsageError(
                f"{person_of(key, alert)} is told of {name} alone; remove that alert first"
            )
    draft.remove(["sources", name])
    for key in naming:
        draft.set(
            ["alerts", key, "sources"],
            [s for s in draft.get("alerts", key, "sources") if s != name],
        )
