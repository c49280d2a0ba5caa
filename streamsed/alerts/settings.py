"""The tables `[alerts.NAME]` and `[heartbeat]`."""

from typing import Annotated

from msgspec import Meta

from streamsed.hours import parse_span
from streamsed.textfiles import Settings

Seconds = Annotated[float, Meta(ge=0)]


class AlertSettings(Settings, frozen=True):
    notify: str | None = None
    webhook: str | None = None
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    labels: tuple[str, ...] | None = None
    sources: tuple[str, ...] | None = None
    cooldown_s: Seconds | None = None  # by default a minute for a person, and none for a program
    after_s: Seconds = 0.0
    hours: tuple[str, ...] = ()
    repeat_s: Seconds = 0.0  # 0 for never
    deaf_after_s: Seconds = 60.0  # likewise
    max_age_s: Annotated[float, Meta(gt=0)] = 3600.0  # what is older goes into one summary

    def __post_init__(self) -> None:
        if [self.notify, self.webhook, self.command].count(None) != 2:
            raise ValueError("give exactly one of notify, webhook and command")
        for span in self.hours:
            parse_span(span)


class HeartbeatSettings(Settings, frozen=True):
    url: str | None = None
    interval_s: Annotated[float, Meta(gt=0)] = 60.0
