"""Gathering events into incidents: one happening, whichever microphones and labels heard it."""

import secrets
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from streamsed.alerts.answers import Question
from streamsed.alerts.clock import Now
from streamsed.messages import Incident, Offset, Onset, Status, unix_time
from streamsed.model.folder import ALARM, ALARMS, CO_ALARM, Spec
from streamsed.units import DAY_S, SILENCE_DBFS

# Long enough for an alarm to be recognised again after audio was lost. One for carbon monoxide may
# sound only once a minute.
LONGEST_GAP_S, _LONGEST_CO_GAP_S = 20.0, 130.0

# No source can have this name, so an answer to a drill covers nothing real.
DRILL_ROOM = "[drill]"

_OTHER_ROOMS_S, _OTHER_LABELS_S = 0.75, 0.03
_KEPT_S, _KEPT_UNANSWERED_S = 600, 7 * DAY_S
_MAX_KEPT, _MAX_EVENTS = 500, 200
_FADING_DB = 2.0  # from one status to the next, so that a level outlasts a signal's rests


class Part(msgspec.Struct, eq=False):
    """One label on one source. Its events before a gap count towards it."""

    onset: Onset  # the latest
    kind: str  # its label, or the alarm label that a taught one stands for
    peak_dbfs: float
    level_dbfs: float  # lately
    joined_s: float
    since_s: float  # from the incident's start to the first onset's, and to the latest one's
    latest_since_s: float
    known_s: float  # when the latest onset came
    lasted_s: float = 0.0
    closed_s: float | None = None
    is_lost: bool = False  # it has closed, but its room has not been heard to go quiet
    quiet_since_s: float | None = None  # of a lost one, once its room is heard again
    is_switched_off: bool = False  # which is how it was lost

    @property
    def room(self) -> str:
        return self.onset.source

    @property
    def is_open(self) -> bool:
        return self.closed_s is None


class IncidentState(msgspec.Struct):
    """Times are those of the steady clock."""

    site: str
    onset_time: str
    began_s: float
    opened_s: float  # when it became known, or was heard again after it was lost
    ready_s: float  # until then, other rooms and labels may join before anyone is told
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    parts: list[Part] = []
    events: list[str] = []  # their ids
    questions: list[Question] = []  # the last is the present one
    is_urgent: bool = False
    wants_answer: bool = False
    ended_s: float | None = None
    moves: int = 0  # how often it was taken up anew: by another room, or after a switch
    ticked: list[str] = []  # of a drill: the alerts of the second persons who take part
    is_withdrawn: bool = False  # a drill, which a real alarm has ended

    @property
    def is_drill(self) -> bool:
        return self.parts[0].room == DRILL_ROOM

    @property
    def kind(self) -> str:
        return worst_kind(self.parts) if self.is_alarm else self.parts[0].kind

    @property
    def is_alarm(self) -> bool:
        return self.parts[0].kind in ALARMS

    @property
    def is_settled(self) -> bool:
        """Whether nothing more can come of it, once its end has been planned."""
        return not self.wants_answer and self.has_stopped

    @property
    def is_lost(self) -> bool:
        return self.ended_s is not None and any(part.is_lost for part in self.parts)

    @property
    def has_stopped(self) -> bool:
        """A finding: every room was heard to go quiet."""
        return self.ended_s is not None and not self.is_lost

    def heard_s(self, now: Now) -> float:
        """Up to when it has been heard. An event stays open for a while beyond that."""
        latest_s = now.steady_s if self.ended_s is None else self.ended_s
        lasted_s = max(part.since_s + part.lasted_s for part in self.parts)
        return min(latest_s, max(self.opened_s, self.began_s + lasted_s))


def rank_of(kind: str) -> int:
    return ALARMS.index(kind) if kind in ALARMS else -1


def worst_kind(parts: list[Part]) -> str:
    return max((part.kind for part in parts), key=rank_of)


class Incidents:
    """Smoke and carbon monoxide are never one incident, since they ask different things."""

    def __init__(self, sites: Mapping[str, str], spec: Spec, kept: list[IncidentState]) -> None:
        """`sites` are by source, and `kept` has the oldest first."""
        self.sites, self.spec, self.kept = sites, spec, kept
        self._open: dict[str, tuple[IncidentState, Part]] = {}  # by event
        self._lost: dict[str, list[Part]] = defaultdict(list)  # by room
        # The ids of those that the answer to a later sounding would answer too.
        self.superseded: set[str] = set()

    def interrupt(self, stopped_s: float) -> None:
        """The daemon stopped then. What sounded then goes on if it is soon heard again."""
        for part in (part for incident in self.kept for part in incident.parts):
            if part.is_open or part.is_lost:
                self._lose(part, stopped_s)

    def push(self, message: Onset | Offset | Status, now: Now) -> IncidentState | None:
        """Returns the incident that an onset or an offset belongs to."""
        if isinstance(message, Onset):
            return self._begin(message, now)
        if isinstance(message, Offset):
            return self._end(message, now)
        for onset in message.active:
            if onset.id in self._open:
                part = self._open[onset.id][1]
                _note_length(part, message.lasted_s.get(onset.label, 0.0))
                level_dbfs = message.level_dbfs or SILENCE_DBFS
                part.level_dbfs = max(part.level_dbfs - _FADING_DB, level_dbfs)
        if message.source in self._lost:
            self._listen_for_quiet(message, now.steady_s)
        return None

    def end_if_over(self, incident: IncidentState, now: Now) -> None:
        if incident.ended_s is not None or now.steady_s < incident.ready_s:
            return
        for part in incident.parts:
            if part.closed_s is None or part.quiet_since_s is not None:
                return
            if part.is_lost and now.steady_s < part.closed_s + LONGEST_GAP_S:
                return
        incident.ended_s = now.steady_s

    def forget_old(self, unanswered: set[str], now: Now) -> None:
        def is_kept(incident: IncidentState) -> bool:
            kept_s = _KEPT_UNANSWERED_S if incident.id in unanswered else _KEPT_S
            return incident.ended_s is None or now.steady_s - incident.ended_s < kept_s

        kept = list(filter(is_kept, self.kept))
        ended = [incident for incident in kept if incident.ended_s is not None]
        ended.sort(key=lambda incident: (incident.id in unanswered, incident.is_alarm))
        surplus = {incident.id for incident in ended[:-_MAX_KEPT]}
        self.kept[:] = [incident for incident in kept if incident.id not in surplus]

    def goes_on(self, message: Incident) -> bool:
        """Whether what an earlier message tells of sounds in one of its rooms, or may."""
        kind = self.spec.alarm_kinds.get(message.label, message.label)
        alike = self._alike(message.site, kind)
        parts = [part for each in alike if not each.has_stopped for part in each.parts]
        if kind in ALARMS:  # an `alarm` may be this one, whichever incident it was put with
            alarms = (each for each in self._alike(message.site, ALARM) if not each.has_stopped)
            parts += [part for each in alarms for part in each.parts if part.kind == ALARM]
        return any(
            part.room in message.sources and (part.is_open or part.is_lost) for part in parts
        )

    def find_superseded(self) -> None:
        later: dict[str, set[frozenset[str]]] = defaultdict(set)  # their rooms, by kind
        self.superseded = set()
        for incident in reversed(self.kept):
            rooms, kind = frozenset(part.room for part in incident.parts), incident.kind
            if incident.ended_s is not None and any(rooms <= others for others in later[kind]):
                self.superseded.add(incident.id)
            for covered in (kind, ALARM) if incident.is_alarm else (kind,):
                later[covered].add(rooms)

    def _alike(self, site: str, kind: str) -> list[IncidentState]:
        """`alarm` is what any alarm is called until it is known which."""
        return [
            each
            for each in self.kept
            if each.site == site
            and (each.is_alarm if kind in ALARMS else each.parts[0].kind == kind)
            and (kind == ALARM or each.kind in (kind, ALARM))
        ]

    def _begin(self, onset: Onset, now: Now) -> IncidentState:
        site, kind = self.sites[onset.source], self.spec.alarm_kinds.get(onset.label, onset.label)
        now_s = now.steady_s
        began_s = now_s - max(0.0, unix_time(onset.time) - unix_time(onset.onset_time))
        incident = self._continued(site, kind, onset, began_s, now)
        if incident is None:
            incident = IncidentState(site, onset.onset_time, began_s, now_s, now_s + _OTHER_ROOMS_S)
            self.kept.append(incident)
        elif incident.is_urgent and all(_is_long_unheard(part, now_s) for part in incident.parts):
            incident.opened_s = now_s  # whoever answered it did not know that it went on
        if incident.is_urgent and _is_taken_up_anew(incident, onset.source):
            incident.moves, incident.opened_s = incident.moves + 1, now_s
        incident.ended_s, incident.events = None, [*incident.events[-_MAX_EVENTS:], onset.id]
        since_s = max(0.0, began_s - incident.began_s)
        peak_dbfs = SILENCE_DBFS if onset.peak_dbfs is None else onset.peak_dbfs
        if part := _part_of(incident, onset):
            part.onset, part.peak_dbfs, part.known_s = onset, max(part.peak_dbfs, peak_dbfs), now_s
            part.latest_since_s = max(since_s, part.since_s + part.lasted_s)
            part.closed_s, part.is_lost, part.quiet_since_s = None, False, None
            part.is_switched_off = False
        else:
            part = Part(onset, kind, peak_dbfs, peak_dbfs, now_s, since_s, since_s, now_s)
            incident.parts.append(part)
        self._open[onset.id] = incident, part
        if kind in ALARMS and kind != ALARM:
            self._claim_unnamed(incident, onset.source)
        if onset.label in self.spec.urgent:
            incident.is_urgent = incident.wants_answer = True
        rooms = {part.room for part in incident.parts}
        if incident.questions or all(s in rooms for s, its in self.sites.items() if its == site):
            incident.ready_s = now_s + _OTHER_LABELS_S
        return incident

    def _continued(
        self, site: str, kind: str, onset: Onset, began_s: float, now: Now
    ) -> IncidentState | None:
        """The incident that an onset belongs to. One that its room is in comes first."""
        candidates = []
        for incident in self._alike(site, kind):
            in_room = [part for part in incident.parts if part.room == onset.source]
            is_quiet = not any(part.is_open or part.is_lost for part in incident.parts)
            if is_quiet and _part_of(incident, onset):  # the same microphone hears it anew
                incident.ready_s = min(incident.ready_s, now.steady_s)
                self.end_if_over(incident, now)
            elif (
                incident.ended_s is None
                or (incident.is_urgent and any(part.is_lost for part in in_room))
                # A slow camera reports what the others have already heard to its end.
                or (is_quiet and began_s < incident.heard_s(now))
            ):
                is_there = any(part.is_open for part in in_room), bool(in_room)
                candidates.append(((incident.kind == kind != ALARM, *is_there), incident))
        return max(reversed(candidates), key=lambda each: each[0])[1] if candidates else None

    def _claim_unnamed(self, incident: IncidentState, room: str) -> None:
        """An `alarm` in this room was put with another room's alarm, and is now known for this."""
        for other in self._alike(incident.site, ALARM):
            in_room = [part for part in other.parts if part.room == room]
            is_unnamed = in_room and all(each.kind == ALARM and each.is_open for each in in_room)
            if other is not incident and is_unnamed and len(in_room) < len(other.parts):
                other.parts = [part for part in other.parts if part.room != room]
                for part in in_room:
                    part.since_s = part.latest_since_s = 0.0
                    self._open[part.onset.id] = incident, part
                incident.parts += in_room

    def _end(self, offset: Offset, now: Now) -> IncidentState | None:
        if offset.id not in self._open:
            return None
        incident, part = self._open.pop(offset.id)
        part.closed_s = now.steady_s
        part.peak_dbfs = max(part.peak_dbfs, offset.peak_dbfs or SILENCE_DBFS)
        _note_length(part, offset.offset - offset.onset)
        part.is_switched_off = offset.reason == "disabled"
        if offset.reason != "ended":
            self._lose(part, now.steady_s)
        return incident

    def _lose(self, part: Part, now_s: float) -> None:
        part.closed_s = now_s if part.closed_s is None else part.closed_s
        part.is_lost, part.quiet_since_s = True, None
        self._lost[part.room].append(part)

    def _listen_for_quiet(self, status: Status, now_s: float) -> None:
        sounding = {onset.label for onset in status.active}
        for part in self._lost[status.source]:
            label, since_s = part.onset.label, part.quiet_since_s
            is_on = label in status.labels and label not in status.paused
            if not (part.is_lost and is_on and status.is_audible) or label in sounding:
                part.quiet_since_s = None
            elif since_s is None:
                part.quiet_since_s = now_s
            elif now_s - since_s >= (_LONGEST_CO_GAP_S if part.kind == CO_ALARM else LONGEST_GAP_S):
                part.is_lost, part.quiet_since_s = False, None
        if lost := [part for part in self._lost.pop(status.source) if part.is_lost]:
            self._lost[status.source] = lost[-_MAX_KEPT:]

    def forget_source(self, source: str) -> None:
        for part in self._lost.pop(source, ()):
            part.quiet_since_s = None


def _is_taken_up_anew(incident: IncidentState, room: str) -> bool:
    if any(part.is_open for part in incident.parts):
        return False
    lost = [part for part in incident.parts if part.is_lost]
    is_other_room = all(part.room != room for part in incident.parts)
    return any(part.is_switched_off or (incident.is_alarm and is_other_room) for part in lost)


def _is_long_unheard(part: Part, now_s: float) -> bool:
    return part.closed_s is not None and now_s - part.closed_s > LONGEST_GAP_S


def _part_of(incident: IncidentState, onset: Onset) -> Part | None:
    key = onset.source, onset.label
    return next((p for p in incident.parts if (p.room, p.onset.label) == key), None)


def _note_length(part: Part, event_s: float) -> None:
    part.lasted_s = max(part.lasted_s, part.latest_since_s - part.since_s + event_s)
