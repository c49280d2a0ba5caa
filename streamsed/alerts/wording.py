"""What a notice says: to a program as JSON, and to a person as a sentence."""

from collections.abc import Mapping
from datetime import tzinfo
from typing import NamedTuple

import msgspec

from streamsed.alerts.notices import Count, HealthNews, Notice, Summary
from streamsed.config.hours import local_time
from streamsed.messages import LATE_S, Incident, Onset, Status, unix_time
from streamsed.plumbing.names import sound_in_rooms, spoken
from streamsed.plumbing.urls import split_url

_MAX_SUMMARY_LINES = 8


class PageUrls(NamedTuple):
    local: str | None = None  # for a program on this machine
    public: str | None = None  # if a phone can reach it
    has_own_certificate: bool = False

    def acknowledging(self, key: str) -> str:
        """Apps and programs refuse a certificate that they do not know, and cannot be asked."""
        page = self.public or self.local or ""
        if self.has_own_certificate and split_url(page).port:
            page = page.replace("https://", "http://")
        return f"{page}/acknowledge/{key}"


class Letter(NamedTuple):
    """A notice, as it is to be sent now."""

    notice: Notice
    headline: str
    sentence: str
    json: bytes
    link: str  # empty if a phone cannot follow it, like the next
    acknowledge_url: str


def letter_of(
    notice: Notice,
    waited_s: float,
    unix_s: float,
    zone: tzinfo | None,
    urls: PageUrls,
    titles: Mapping[str, str] | None = None,
) -> Letter:
    message = notice.message
    is_late = waited_s > LATE_S or isinstance(message, Summary)
    fields = msgspec.to_builtins(message) | {"id": notice.id, "late": is_late}
    if notice.repeat:
        fields["repeat"] = notice.repeat
    if urls.public and isinstance(message, Onset | Incident):
        event = message.event if isinstance(message, Incident) else message.id
        fields["link"] = f"{urls.public}/events/{event}"
    if notice.key and (urls.public or urls.local):
        fields["acknowledge"] = urls.acknowledging(notice.key)
    worded = notice
    if titles and isinstance(message, Onset | Incident) and message.label in titles:
        titled = msgspec.structs.replace(message, label=titles[message.label])
        worded = msgspec.structs.replace(notice, message=titled)
    sentence = _sentence(worded, unix_s, zone)
    return Letter(
        notice,
        _headline(worded),
        f"{sentence} (late)" if is_late and notice.kind != "summary" else sentence,
        msgspec.json.encode(fields),
        fields.get("link", ""),
        fields.get("acknowledge", "") if urls.public and notice.asks_answer else "",
    )


def _headline(notice: Notice) -> str:
    match message := notice.message:
        case Onset():
            return sound_in_rooms(message.label, [message.source])
        case Incident():
            what = sound_in_rooms(message.label, message.sources)
            if notice.kind in ("ended", "lost"):
                return f"{'No longer heard' if message.cut_off else 'Ended'}: {what}"
            return f"Acknowledged: {what}" if notice.kind == "acknowledged" else what
        case Status(state="listening"):
            return f"Listening to {message.source} again"
        case Status():
            return f"Cannot hear {message.source}"
        case HealthNews():
            return "A problem is over" if message.resolved else "streamsed has a problem"
    return "Alerts that could not be sent in time"


def _sentence(notice: Notice, unix_s: float, zone: tzinfo | None) -> str:
    headline, began = _headline(notice), _clock(notice.began, unix_s, zone)
    match message := notice.message:
        case Summary():
            lines = [_summary_line(count, unix_s, zone) for count in message.events]
            if len(lines) > _MAX_SUMMARY_LINES:
                lines[_MAX_SUMMARY_LINES:] = [f"and {len(lines) - _MAX_SUMMARY_LINES} more"]
            return "\n".join([f"{headline}:", *lines])
        case HealthNews():
            return f"No longer so: {message.problem}" if message.resolved else message.problem
        case Status() if message.state != "listening":
            return f"{headline} since {began}: {message.detail or f'it is {message.state}'}"
        case Incident():
            return _incident_sentence(notice, message, began)
    return f"{headline}, {began}, and still going" if notice.repeat else f"{headline}, {began}"


def _incident_sentence(notice: Notice, incident: Incident, began: str) -> str:
    what = f"{sound_in_rooms(incident.label, incident.sources)}, {began}"
    ending = "its sound was lost, and it may go on" if incident.cut_off else "it has stopped"
    match notice.kind:
        case "acknowledged":
            return f"{what}: acknowledged from {incident.acknowledged_by}"
        case "ended" | "lost":
            return f"{what}: {ending}"
        case "first" if incident.cut_off and incident.urgent:
            return f"{what}: {ending}"
        case "repeat" if incident.seen_by:
            return f"{what}: {incident.seen_by} has answered, and it may go on"
        case "repeat" if incident.sounding:
            return f"{what}, and still going"
        case "repeat" | "escalation" if incident.sounding or notice.sounds_again:
            return f"{what}: nobody has answered"
        case "repeat" | "escalation":
            return f"{what}: {ending}, and nobody has answered"
    return what


def _summary_line(count: Count, unix_s: float, zone: tzinfo | None) -> str:
    what = f"{spoken(count.label)} in" if count.label else "Could not hear"
    first, last = (_clock(unix_time(t), unix_s, zone) for t in (count.first_time, count.last_time))
    when = first if count.count == 1 else f"{count.count} times from {first} to {last}"
    return f"{what} {count.source}, {when}"


def _clock(unix_s: float, now_s: float, zone: tzinfo | None) -> str:
    """With the date, unless that is today's."""
    then = local_time(unix_s, zone)
    today = then.date() == local_time(now_s, zone).date()
    return f"{then:%H:%M}" if today else f"{then.day} {then:%b %H:%M}"
