"""What a notice says: to a program as JSON, and to a person as a sentence."""

from collections.abc import Mapping
from datetime import tzinfo
from typing import NamedTuple

import msgspec

from streamsed.alerts.notices import Count, HealthNews, Notice, Summary
from streamsed.config.hours import local_time, spoken_duration
from streamsed.messages import LATE_S, Drill, Incident, Onset, Status, unix_time
from streamsed.model.folder import ALARM, CO_ALARM, SMOKE_ALARM
from streamsed.plumbing.names import DRILL_HEADLINE, sound_in_rooms, spoken
from streamsed.plumbing.urls import split_url

_MAX_SUMMARY_LINES = 8
_DRILL_OUTCOMES = {
    "unanswered": "It was not acknowledged in time.",
    "stopped": "It was stopped.",
    "real_alarm": "A real alarm ended it.",
}
_IF_FIRE = "If there is smoke or fire, stay outside and call the fire service. "
_DANGERS = {
    SMOKE_ALARM: _IF_FIRE,
    CO_ALARM: "The gas has no smell: stay outside, and call the fire service if they do not come. ",
    ALARM: _IF_FIRE,
}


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


class Context(NamedTuple):
    """What a daemon's messages have in common."""

    urls: PageUrls = PageUrls()
    name: str = ""
    titles: Mapping[str, str] = {}  # by label
    people: Mapping[str, str] = {}  # by alert

    def answerer(self, by: str) -> str:
        """As it follows "acknowledged"."""
        return f"by {self.people[by]}" if by in self.people else f"from {by}"


class Letter(NamedTuple):
    """A notice, as it is to be sent now."""

    notice: Notice
    headline: str
    sentence: str
    json: bytes
    link: str  # empty if a phone cannot follow it, like the next
    acknowledge_url: str

    @property
    def text(self) -> str:
        """For a service without buttons."""
        answer = self.acknowledge_url and f"Acknowledge: {self.acknowledge_url}"
        return "\n".join(filter(None, [self.sentence, answer, self.link]))


def letter_of(
    notice: Notice, waited_s: float, unix_s: float, zone: tzinfo | None, context: Context
) -> Letter:
    message, urls = notice.message, context.urls
    is_late = waited_s > LATE_S or isinstance(message, Summary)
    fields = msgspec.to_builtins(message) | {"id": notice.id, "late": is_late}
    if context.name:
        fields["name"] = context.name
    if notice.repeat:
        fields["repeat"] = notice.repeat
    if urls.public and isinstance(message, Onset | Incident) and not notice.is_of_a_drill:
        event = message.event if isinstance(message, Incident) else message.id
        fields["link"] = f"{urls.public}/events/{event}"
    if notice.key and (urls.public or urls.local):
        fields["acknowledge"] = urls.acknowledging(notice.key)
    worded = notice
    if isinstance(message, Onset | Incident) and message.label in context.titles:
        titled = msgspec.structs.replace(message, label=context.titles[message.label])
        worded = msgspec.structs.replace(notice, message=titled)
    if notice.kind == "test" or notice.is_of_a_drill:
        headline, sentence = _test_words(notice, context)
    else:
        headline, sentence = _headline(worded), _sentence(worded, unix_s, zone, context)
        sentence += " (late)" if is_late and notice.kind != "summary" else ""
        sentence += f"\n{advice}" if (advice := _advice(notice)) else ""
    whose = f"{context.name}: " if context.name else ""
    return Letter(
        notice,
        whose + headline,
        whose + sentence,
        msgspec.json.encode(fields),
        fields.get("link", ""),
        fields.get("acknowledge", "") if urls.public and notice.asks_answer else "",
    )


def _test_words(notice: Notice, context: Context) -> tuple[str, str]:
    """The headline and the sentence."""
    message, calming = notice.message, "This is only a test, and nothing is wrong."
    if notice.kind == "test" or not isinstance(message, Incident):
        return "Test", f"{calming} Alerts reach you like this one."
    if notice.kind == "acknowledged":
        answerer = context.answerer(message.acknowledged_by or "")
        return "The test is over", f"The test was acknowledged {answerer}. Nothing is wrong."
    if notice.kind == "ended":
        return "The test is over", "The test is over, and nobody answered. Nothing is wrong."
    return DRILL_HEADLINE, f"{calming} Press Acknowledge, as you would for a real alarm."


def _advice(notice: Notice) -> str:
    """A second person is elsewhere, and must be told what to do."""
    message = notice.message
    if not notice.is_for_second:
        return ""
    if isinstance(message, Status) and message.state != "listening":
        return "An alarm there would go unnoticed. Please let them know."
    if isinstance(message, Incident) and notice.asks_answer:
        danger = _DANGERS.get(message.label, "")
        return f"Please contact them, or go and check. {danger}Then press Acknowledge."
    return ""


def drill_report(drill: Drill) -> list[str]:
    """Who got it and who answered, and after how long."""
    lines = [
        f"It reached {who} after {spoken_duration(s)}." for who, s in drill.delivered_s.items()
    ]
    lines += [f"It has not reached {who}: {cause}." for who, cause in drill.failures.items()]
    for who, after_s in drill.answered_s.items():
        lines.append(f"{who[:1].upper()}{who[1:]} answered after {spoken_duration(after_s)}.")
    if drill.outcome != "running" and not drill.delivered_s:
        lines.append("It reached no phone.")
    return [*lines, *filter(None, [_DRILL_OUTCOMES.get(drill.outcome)])]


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


def _sentence(notice: Notice, unix_s: float, zone: tzinfo | None, context: Context) -> str:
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
            return _incident_sentence(notice, message, began, context)
    return f"{headline}, {began}, and still going" if notice.repeat else f"{headline}, {began}"


def _incident_sentence(notice: Notice, incident: Incident, began: str, context: Context) -> str:
    what = f"{sound_in_rooms(incident.label, incident.sources)}, {began}"
    ending = "its sound was lost, and it may go on" if incident.cut_off else "it has stopped"
    match notice.kind:
        case "acknowledged":
            return f"{what}: acknowledged {context.answerer(incident.acknowledged_by or '')}"
        case "ended" | "lost":
            return f"{what}: {ending}"
        case "first" if incident.cut_off and incident.urgent:
            return f"{what}: {ending}"
        case "repeat" if incident.seen_by:
            person = context.people.get(incident.seen_by, incident.seen_by)
            return f"{what}: {person} has answered, and it may go on"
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
