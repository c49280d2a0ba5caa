"""Which events and outages become notices, and when. It knows no clock but its messages'."""

from collections.abc import Container
from datetime import tzinfo

import msgspec

from streamsed.alerts.notices import Notice, Summary, add_to_summary, new_id
from streamsed.config.hours import within
from streamsed.config.schema import AlertSettings
from streamsed.messages import Offset, Onset, Status, unix_time

_PERSONS_COOLDOWN_S = 60.0
_REMINDER_S = 86_400
_STEADY_S = 5  # a source that connects for less than this is not back
_MAX_UNSENT = 200


class _OpenEvent(msgspec.Struct):
    onset: Onset
    notices: int = 0
    noticed_at: float = 0.0


class _Outage(msgspec.Struct):
    began: float
    noticed_at: float | None = None
    listening_since: float | None = None


class State(msgspec.Struct):
    """What follows from the journal up to the alert's place in it. It is stored with that place."""

    version: int = 1
    events: dict[str, _OpenEvent] = {}
    cooling_since: dict[str, float] = {}  # by label and source
    outages: dict[str, _Outage] = {}
    unsent: list[Notice] = []


class Planner:
    def __init__(
        self,
        settings: AlertSettings,
        labels: Container[str],
        zone: tzinfo | None,
        state: State,
        acknowledged: Container[str] = (),
    ) -> None:
        self._acknowledged = acknowledged  # the ids of events that need no repeat
        self._settings, self._labels, self._zone, self.state = settings, labels, zone, state
        default_s = _PERSONS_COOLDOWN_S if settings.notify else 0.0
        self._cooldown_s = default_s if settings.cooldown_s is None else settings.cooldown_s
        # The time for which the daemon was stopped is not a source's outage.
        state.outages = {name: o for name, o in state.outages.items() if o.noticed_at is not None}

    def push(self, message: Onset | Offset | Status) -> None:
        if self._settings.sources is not None and message.source not in self._settings.sources:
            return
        now = unix_time(message.time)
        if isinstance(message, Status):
            self._follow_events(message, now)
            if message.live and self._settings.deaf_after_s:
                self._follow_outage(message, now)
        elif isinstance(message, Onset):
            if message.label in self._labels:
                self.state.events[message.id] = event = _OpenEvent(message)
                self._consider(event, 0.0, now, now)
        elif (ended := self.state.events.pop(message.id, None)) and not ended.notices:
            self._consider_lasting(ended, message.offset - message.onset, now)

    def forget_other_runs(self, run: str) -> None:
        """Their offsets were lost with them."""
        self.state.events = {key: e for key, e in self.state.events.items() if e.onset.run == run}

    def summarise(self, now: float) -> None:
        """Put what is too old, or too much, into one summary."""
        unsent = self.state.unsent
        single = [notice for notice in unsent if not isinstance(notice.message, Summary)]
        stale = [
            notice
            for index, notice in enumerate(single)
            if now - notice.due > self._settings.max_age_s or index < len(single) - _MAX_UNSENT
        ]
        if not stale:
            return
        summary = unsent[0].message if isinstance(unsent[0].message, Summary) else Summary()
        for notice in stale:
            add_to_summary(summary, notice)
        # A new id, since it now says something else.
        first = [Notice(summary, new_id(), now, now)] if summary.events else []
        self.state.unsent = first + [n for n in single if not any(n is old for old in stale)]

    def _follow_events(self, status: Status, now: float) -> None:
        for onset in status.active:
            event = self.state.events.get(onset.id)
            if event and not event.notices:
                self._consider_lasting(event, status.lasted_s.get(onset.label, 0.0), now)
            elif event and self._repeat_is_due(event, now):
                self._notice(event, now)

    def _consider_lasting(self, event: _OpenEvent, lasted_s: float, now: float) -> None:
        """What a cooldown or the hours held back is told after all, if it sounds beyond them."""
        heard_at = min(now, unix_time(event.onset.onset_time) + lasted_s)
        self._consider(event, lasted_s, max(heard_at, unix_time(event.onset.time)), now)

    def _consider(self, event: _OpenEvent, lasted_s: float, heard_at: float, now: float) -> None:
        key = f"{event.onset.label}/{event.onset.source}"
        since = self.state.cooling_since.get(key)
        cooling = since is not None and abs(heard_at - since) < self._cooldown_s
        if lasted_s >= self._settings.after_s and not cooling and self._in_hours(heard_at):
            self.state.cooling_since[key] = now
            self._notice(event, now)

    def _repeat_is_due(self, event: _OpenEvent, now: float) -> bool:
        waiting = any(notice.id == event.onset.id for notice in self.state.unsent)
        due = 0 < self._settings.repeat_s <= abs(now - event.noticed_at)
        wanted = event.onset.id not in self._acknowledged and self._in_hours(now)
        return due and wanted and not waiting

    def _notice(self, event: _OpenEvent, now: float) -> None:
        onset = event.onset
        self.state.unsent.append(
            Notice(onset, onset.id, now, unix_time(onset.onset_time), event.notices)
        )
        event.notices, event.noticed_at = event.notices + 1, now

    def _follow_outage(self, status: Status, now: float) -> None:
        outages, after_s = self.state.outages, self._settings.deaf_after_s
        if status.state != "listening":
            outage = outages.setdefault(status.source, _Outage(now))
            outage.listening_since = None
            if outage.noticed_at is None:
                due = now - outage.began >= after_s
            else:
                due = now - outage.noticed_at >= _REMINDER_S and status.state != "starting"
            if due and self._in_hours(now):
                outage.noticed_at = now
                self.state.unsent.append(Notice(status, new_id(), now, outage.began))
        elif ending := outages.get(status.source):
            ending.listening_since = ending.listening_since or now
            if now - ending.listening_since < min(_STEADY_S, after_s):
                return
            if ending.noticed_at is None:
                del outages[status.source]
            elif self._in_hours(now):
                del outages[status.source]
                self.state.unsent.append(Notice(status, new_id(), now, ending.listening_since))

    def _in_hours(self, unix_s: float) -> bool:
        return within(self._settings.hours, unix_s, self._zone)
