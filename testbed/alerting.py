"""The alerts' engine in a home of four rooms, on a fake clock."""

import zoneinfo
from collections import defaultdict

import msgspec

from streamsed.alerts.clock import Now
from streamsed.alerts.engine import Engine, Recipient, State
from streamsed.alerts.notices import Notice
from streamsed.alerts.planning import Alert
from streamsed.alerts.quota import Quota
from streamsed.alerts.senders.base import Sender
from streamsed.alerts.senders.choice import open_senders
from streamsed.alerts.wording import Context, Letter, letter_of
from streamsed.config.schema import AlertSettings
from streamsed.daemon.health import Health
from streamsed.messages import iso_time, offset_of
from testbed.daemons import onset, spec_of, status

UTC = zoneinfo.ZoneInfo("UTC")
MIDNIGHT = 1_767_225_600
SITES = {"hall": "home", "kitchen": "home", "bedroom": "home", "shed": "garden"}
URGENT = ("alarm", "smoke_alarm", "co_alarm", "glass_break", "my_alarm")
LABELS = (*URGENT, "doorbell")
PHONE, HUB = {"notify": "x"}, {"webhook": "x"}


def senders(url):
    return open_senders("phone", AlertSettings(notify=url))


def letter(kind="first", urgent=True, text="text", subject="id"):
    return Letter(Notice(kind, onset(), subject, 0, 0, urgent), "title", text, b"", "", "")


class Home:
    """`sent` has each alert's letters, as (when, letter). `errors` make an alert fail."""

    def __init__(self, quota=None, **alerts):
        self.now_s, self.clock_error_s, self.count = 0.0, 0, 0
        self.quota, self.sent, self.errors = quota or Quota(), defaultdict(list), {}
        self.recipients, self.off, self.levels_dbfs = self.open_recipients(alerts), {}, {}
        self.tried, self.published, self.open, self.deaf = [], [], {}, set()
        self.health = Health(SITES, 0)
        self.engine = Engine(
            "run", SITES, spec_of(LABELS, URGENT), self.recipients, State(), self.now
        )

    def open_recipients(self, alerts):
        recipients = []
        for name, settings in alerts.items():
            alert = Alert(name, AlertSettings(**settings), settings.get("labels", LABELS), UTC)
            recipients.append(Recipient(alert, sender := Sender()))
            sender.quota = self.quota
        return recipients

    @property
    def now(self):
        return Now(self.now_s, MIDNIGHT + self.now_s + self.clock_error_s)

    def begin(self, label, source="hall", peak_dbfs=-30.0):
        self.count += 1
        time = iso_time(self.now.unix_s)
        fields = {"label": label, "source": source, "time": time, "onset_time": time}
        event = onset(id=str(self.count), onset=self.now_s, peak_dbfs=peak_dbfs, **fields)
        self.open[source, label] = event
        self.engine.push(event, self.now)

    def end(self, reason="ended", source=None):
        for key in [key for key in self.open if source in (None, key[0])]:
            self.engine.push(offset_of(self.open.pop(key), self.now_s, reason), self.now)

    def sound(self, label, seconds, source="hall"):
        self.begin(label, source)
        self.wait(seconds)
        self.end()

    def restart(self, away_s=2):
        state = msgspec.json.decode(self.engine.saved(self.now), type=State)
        self.now_s, self.open = self.now_s + away_s, {}
        self.engine = Engine(
            "next", SITES, spec_of(LABELS, URGENT), self.recipients, state, self.now
        )

    def wait(self, seconds, step_s=0.25):
        for _ in range(round(seconds / step_s)):
            self.now_s += step_s
            for source in SITES:
                active = [event for event in self.open.values() if event.source == source]
                lasted_s = {event.label: self.now_s - event.onset for event in active}
                state = "offline" if source in self.deaf else "listening"
                off, cause = self.off.get(source, ()), "unplugged" if source in self.deaf else ""
                self.health.note(source, cause, off, self.now_s)
                message = status(
                    source=source,
                    state=state,
                    active=active,
                    lasted_s=lasted_s,
                    labels=dict.fromkeys(LABELS, 0.5),
                    paused=dict.fromkeys(off, "switched_off"),
                    level_dbfs=self.levels_dbfs.get(source, -70.0),
                )
                self.engine.push(message, self.now)
            failures = self.engine.failures(self.now)
            self.problems = self.health.problems(failures, self.now_s)
            messages, attempts = self.engine.step(self.problems, self.now)
            self.published += messages
            for attempt in attempts:
                self.attempt(attempt)

    def attempt(self, attempt):
        name = attempt.recipient.alert.name
        self.tried.append((self.now_s, attempt.notice))
        if (error := self.errors.get(name)) == "hangs":
            return
        if error is None:
            context = Context(people=self.engine.people)
            letter = letter_of(attempt.notice, attempt.waited_s, self.now.unix_s, UTC, context)
            self.sent[name].append((self.now_s, letter))
        self.engine.finish(attempt, error, self.now)

    def acknowledge(self, alert="phone", number=-1):
        """With the button of one of its notifications."""
        board = self.engine.board
        asking = [letter.notice for _, letter in self.sent[alert] if letter.notice.asks_answer]
        board.use_key(asking[number].key, self.engine.own(self.now))

    def shown(self):
        return self.engine.board.shown(self.engine.own(self.now))[0]

    def tap_the_wall(self):
        board = self.engine.board
        board.acknowledge(board.find(self.shown()[0].question)[1], "the page", self.now)

    def snooze(self):
        board = self.engine.board
        board.snooze(board.find(self.shown()[0].question)[1], "the page", self.now)

    def texts(self, name="phone"):
        return [letter.sentence for _, letter in self.sent[name]]

    def kinds(self, name="phone"):
        return [letter.notice.kind for _, letter in self.sent[name]]

    def times(self, name="phone", kind=None):
        return [at for at, letter in self.sent[name] if kind in (None, letter.notice.kind)]
