"""Gathering events into incidents: one happening, whichever microphones and labels heard it."""

import secrets
from collections.abc import Container, Mapping

import msgspec

from streamsed.alerts.clock import Now
from streamsed.messages import Offset, Onset, Status, unix_time
from streamsed.model.folder import ALARM, CO_ALARM, SMOKE_ALARM
from streamsed.units import DAY_S, SILENCE_DBFS

SNOOZE_S, URGENT_SNOOZE_S = 3600, 900
# Long enough for an alarm to be recognised again after audio was lost.
LONGEST_GAP_S = 20.0

BY_SNOOZE = "a snooze"  # what acknowledges an incident that ends during one

_ALARMS = (ALARM, SMOKE_ALARM, CO_ALARM)  # from the least specific
_OTHER_ROOMS_S, _OTHER_LABELS_S = 0.75, 0.03
_KEPT_S, _KEPT_UNANSWERED_S = 600, 7 * DAY_S
_MAX_KEPT = 500
_CUT_OFF = ("gap", "source_lost", "shutdown", "error", "interrupted")


def family_of(label: str) -> str:
    return ALARM if label in _ALARMS else label


def rank_of(label: str) -> int:
    return _ALARMS.index(label) if label in _ALARMS else 0


class Part(msgspec.Struct):
    """One label on one source. Its events before a gap count towards it."""

    onset: Onset  # the latest
    peak_dbfs: float
    since_s: float  # from the incident's start to the first onset's, and to the latest one's
    latest_since_s: float
    known_s: float  # when the latest onset came
    lasted_s: float = 0.0
    is_open: bool = True


class IncidentState(msgspec.Struct):
    """Times are those of the steady clock."""

    site: str
    family: str
    onset_time: str
    began_s: float
    opened_s: float  # when it became known, or had to be announced afresh
    ready_s: float  # until then, other rooms may join before anyone is told
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    secret: str = msgspec.field(default_factory=secrets.token_hex)
    parts: list[Part] = []
    is_urgent: bool = False
    wants_answer: bool = False
    cut_off_s: float | None = None  # when its last audio was lost
    ended_s: float | None = None
    acknowledged_by: str | None = None
    announcements: int = 1

    @property
    def labels(self) -> list[str]:
        return sorted({part.onset.label for part in self.parts}, key=rank_of, reverse=True)

    @property
    def loudest_first(self) -> list[Part]:
        return sorted(self.parts, key=lambda part: (-part.peak_dbfs, -rank_of(part.onset.label)))

    @property
    def lasted_s(self) -> float:
        return max(part.since_s + part.lasted_s for part in self.parts)

    @property
    def is_unanswered(self) -> bool:
        return self.wants_answer and self.acknowledged_by is None

    def heard_s(self, now: Now) -> float:
        """Up to when it has been heard. An event stays open for a while beyond that."""
        latest_s = now.steady_s if self.ended_s is None else self.ended_s
        return min(latest_s, max(self.opened_s, self.began_s + self.lasted_s))


class IncidentsState(msgspec.Struct):
    incidents: list[IncidentState] = []  # oldest first
    snoozes: dict[str, dict[str, float]] = {}  # by site and family: until when


class Incidents:
    def __init__(
        self, sites: Mapping[str, str], urgent: Container[str], state: IncidentsState
    ) -> None:
        """`sites` are by source."""
        self.sites, self._urgent, self.state = sites, urgent, state
        self._open: dict[str, tuple[IncidentState, Part]] = {}  # by event

    def interrupt(self, stopped_s: float) -> None:
        """The daemon stopped then. What sounded then goes on if it is soon heard again."""
        for incident in self.state.incidents:
            if any(part.is_open for part in incident.parts):
                incident.cut_off_s = stopped_s
            for part in incident.parts:
                part.is_open = False

    def push(self, message: Onset | Offset | Status, now: Now) -> IncidentState | None:
        """Returns the incident that an onset or an offset belongs to."""
        if isinstance(message, Onset):
            return self._begin(message, now)
        if isinstance(message, Offset):
            return self._end(message, now)
        for onset in message.active:
            if onset.id in self._open:
                _note_length(self._open[onset.id][1], message.lasted_s.get(onset.label, 0.0))
        return None

    def step(self, now: Now) -> None:
        for site, snoozes in self.state.snoozes.items():
            for family in [
                family for family, until_s in snoozes.items() if until_s <= now.steady_s
            ]:
                self.wake(site, family, now)
        for incident in self.state.incidents:
            self.end_if_over(incident, now)

    def end_if_over(self, incident: IncidentState, now: Now) -> None:
        if incident.ended_s is not None or any(part.is_open for part in incident.parts):
            return
        gap_over_s = 0.0 if incident.cut_off_s is None else incident.cut_off_s + LONGEST_GAP_S
        if now.steady_s >= max(incident.ready_s, gap_over_s):
            self._close(incident, now)

    def forget_old(self, now: Now) -> None:
        def is_kept(incident: IncidentState) -> bool:
            kept_s = _KEPT_UNANSWERED_S if incident.is_unanswered else _KEPT_S
            return incident.ended_s is None or now.steady_s - incident.ended_s < kept_s

        kept = list(filter(is_kept, self.state.incidents))
        ended = [incident for incident in kept if incident.ended_s is not None]
        ended.sort(key=lambda incident: (incident.is_unanswered, incident.family == ALARM))
        surplus = {incident.id for incident in ended[:-_MAX_KEPT]}
        self.state.incidents = [incident for incident in kept if incident.id not in surplus]

    def acknowledge(self, incident: IncidentState, by: str) -> None:
        """It answers the earlier soundings of the same thing too."""
        for other in self._of(incident.site, incident.family):
            if other.acknowledged_by is None and other.opened_s <= incident.opened_s:
                other.acknowledged_by = by

    def snooze_s(self, family: str) -> int:
        """How long one lasts."""
        return URGENT_SNOOZE_S if family == ALARM or family in self._urgent else SNOOZE_S

    def snooze(self, site: str, family: str, by: str, now: Now) -> None:
        """Whoever snoozes a sound has also answered it."""
        self.state.snoozes.setdefault(site, {})[family] = now.steady_s + self.snooze_s(family)
        for incident in self._of(site, family):
            self.acknowledge(incident, by)

    def wake(self, site: str, family: str, now: Now) -> None:
        """What still sounds is announced afresh."""
        if self.state.snoozes.get(site, {}).pop(family, None) is not None:
            for incident in self._of(site, family):
                if incident.ended_s is None:
                    incident.acknowledged_by = None
                    incident.announcements += 1
                    incident.opened_s = now.steady_s

    def is_urgent(self, label: str) -> bool:
        return label in self._urgent

    def is_snoozed(self, incident: IncidentState) -> bool:
        return incident.family in self.state.snoozes.get(incident.site, ())

    def _of(self, site: str, family: str) -> list[IncidentState]:
        return [each for each in self.state.incidents if (each.site, each.family) == (site, family)]

    def _begin(self, onset: Onset, now: Now) -> IncidentState:
        site, family = self.sites[onset.source], family_of(onset.label)
        began_s = now.steady_s - max(0.0, unix_time(onset.time) - unix_time(onset.onset_time))
        incident = self._continued(site, family, onset, began_s, now)
        if incident is None:
            ready_s = now.steady_s + _OTHER_ROOMS_S
            incident = IncidentState(site, family, onset.onset_time, began_s, now.steady_s, ready_s)
            self.state.incidents.append(incident)
        since_s = max(0.0, began_s - incident.began_s)
        peak_dbfs = SILENCE_DBFS if onset.peak_dbfs is None else onset.peak_dbfs
        if part := _part_of(incident, onset):
            part.onset, part.is_open, part.peak_dbfs = onset, True, max(part.peak_dbfs, peak_dbfs)
            part.latest_since_s = max(since_s, part.since_s + part.lasted_s)
            part.known_s = now.steady_s
        else:
            incident.parts.append(part := Part(onset, peak_dbfs, since_s, since_s, now.steady_s))
        self._open[onset.id] = incident, part
        incident.cut_off_s = None
        if onset.label in self._urgent:
            incident.is_urgent = incident.wants_answer = True
        heard_in = {part.onset.source for part in incident.parts}
        if all(source in heard_in for source, its in self.sites.items() if its == site):
            incident.ready_s = min(incident.ready_s, now.steady_s + _OTHER_LABELS_S)
        return incident

    def _continued(
        self, site: str, family: str, onset: Onset, began_s: float, now: Now
    ) -> IncidentState | None:
        """The incident that an onset overlaps, if there is one."""
        for latest in self._of(site, family)[-1:]:
            self.end_if_over(latest, now)
            is_silent = latest.cut_off_s is None and not any(p.is_open for p in latest.parts)
            if is_silent and _part_of(latest, onset):  # the same microphone hears it anew
                self._close(latest, now)
            elif latest.ended_s is None:
                return latest
            elif is_silent and began_s < latest.heard_s(now) and not self.is_snoozed(latest):
                # A slow camera reports what the others have already heard to its end.
                latest.ended_s = None
                if latest.is_urgent and latest.acknowledged_by is None:
                    latest.announcements += 1
                return latest
        return None

    def _end(self, offset: Offset, now: Now) -> IncidentState | None:
        if offset.id not in self._open:
            return None
        incident, part = self._open.pop(offset.id)
        part.is_open = False
        part.peak_dbfs = max(part.peak_dbfs, offset.peak_dbfs or SILENCE_DBFS)
        _note_length(part, offset.offset - offset.onset)
        if offset.reason in _CUT_OFF:
            incident.cut_off_s = now.steady_s
        return incident

    def _close(self, incident: IncidentState, now: Now) -> None:
        if incident.ended_s is None:
            incident.ended_s = now.steady_s
            incident.ready_s = min(incident.ready_s, now.steady_s)
            if self.is_snoozed(incident) and incident.acknowledged_by is None:
                incident.acknowledged_by = BY_SNOOZE


def _part_of(incident: IncidentState, onset: Onset) -> Part | None:
    key = onset.source, onset.label
    return next((p for p in incident.parts if (p.onset.source, p.onset.label) == key), None)


def _note_length(part: Part, event_s: float) -> None:
    part.lasted_s = max(part.lasted_s, part.latest_since_s - part.since_s + event_s)
