"""A home whose every part fails at random, on a fake clock. The alerts and the health are real.

Its one invariant: every urgent sound reaches each alert at urgent priority, or health says why not.
"""

import heapq
import itertools
import random
from collections import Counter
from functools import partial
from typing import NamedTuple
from unittest import mock

import msgspec

from streamsed.alerts import clock
from streamsed.alerts.engine import Engine, Recipient, State
from streamsed.alerts.incidents import family_of, rank_of
from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.output import Alerts
from streamsed.alerts.planning import Alert
from streamsed.alerts.senders.base import Sender
from streamsed.alerts.wording import PageUrls, letter_of
from streamsed.config.schema import AlertSettings
from streamsed.daemon.health import Health
from streamsed.messages import Incident, Onset, iso_time, offset_of
from testbed.daemons import onset, status

SITES = {"hall": "home", "kitchen": "home", "shed": "garden"}
URGENT = ("alarm", "smoke_alarm", "co_alarm", "glass_break")
LABELS = (*URGENT, "doorbell", "dog_bark")
ALERTS = [
    Alert(name, AlertSettings(max_age_s=100, **settings), LABELS, None)
    for name, settings in {
        "phone": {"notify": "x", "until_acknowledged": True},
        "hub": {"webhook": "x"},
    }.items()
]

_LENGTH_S, _HEALING_S = 240, 100
_DEADLINE_S = 12  # after which an attempt counts as failed
_PROMPT_S = 1.0  # from an onset to the attempt, if its receiver works
_LOUD_S = 90  # by when health must name a receiver that fails
_LONGEST_GAP_S = 52  # within one incident: a restart, and then the time to hear it again


class Violation(AssertionError):
    pass


class Duty(NamedTuple):
    """An alert owes a notice of an urgent event."""

    alert: str
    onset: Onset
    since_s: float
    chain_s: float  # a notice from this time on is about the same happening


class Disk:
    """In place of the saver and its file."""

    def __init__(self):
        self.fault, self.content, self.is_stale = None, None, False

    def save(self, content):
        self.is_stale = self.fault is not None
        self.content = self.content if self.fault else content

    def read(self):
        return msgspec.json.decode(self.content, type=State) if self.content else State()


class SimulatedAlerts(Alerts):
    """Its attempts go to the home's receivers, and not to threads."""

    home = None

    def _start(self, attempt):
        self.home.receive(self, attempt)

    def _log_failures(self, failures):
        pass


class Home:
    def __init__(self, seed):
        self.rng, self.counts = random.Random(seed), Counter()
        self.now_s, self.boot_s, self.clock_error_s = 0.0, -1000.0, 0.0
        self._agenda, self._order = [], itertools.count()
        self.disk, self.alerts, self.problems = Disk(), None, []
        self.faults = {alert.name: None for alert in ALERTS}
        self.working_since_s = dict.fromkeys(self.faults, -1000.0)
        self.deaf, self.snoozes, self.is_off = set(), {}, set()
        self.lost, self.ever_faulty = {source: [] for source in SITES}, set()
        self.sounds, self.open, self.chains = Counter(), {}, {}
        self.duties, self.delivered, self.deafness_told = [], [], set()

    def now(self):
        return clock.Now(self.now_s - self.boot_s, 1.8e9 + self.now_s + self.clock_error_s)

    def at(self, time_s, action, *arguments):
        heapq.heappush(self._agenda, (time_s, next(self._order), partial(action, *arguments)))

    def run(self):
        self.start()
        self.draw()
        self.at(_LENGTH_S, self.heal)
        while self.now_s < _LENGTH_S + _HEALING_S and (self._agenda or self.duties):
            next_s = self.now_s + (5 if self.duties or self.deaf else 30)
            self.now_s = min(next_s, self._agenda[0][0]) if self._agenda else next_s
            while self._agenda and self._agenda[0][0] <= self.now_s:
                heapq.heappop(self._agenda)[2]()
            self.beat()
        for duty in self.duties:
            raise Violation(f"{duty.alert} never got {duty.onset.label} in {duty.onset.source}")

    # What happens.

    def draw(self):
        rng = self.rng
        troubles = [self.gap, self.outage, self.flapping, self.bad_receiver, self.bad_receiver]
        troubles += [self.bad_disk, self.clock_step, self.reload, self.snooze, self.kill]
        troubles += [self.answer, self.flood]
        for trouble in rng.choices(troubles, k=rng.randint(1, 5)):
            self.at(rng.uniform(0, 120), trouble, rng.choice(list(SITES)))
        for _ in range(rng.randint(1, 3)):
            start_s, length_s = rng.uniform(0, 180), rng.choice([2, 10, 50])
            label = rng.choice(LABELS)
            for source in rng.sample(list(SITES), rng.choice([1, 1, 2])):
                self.at(start_s + rng.uniform(0, 1.5), self.sound, source, label, 1)
                self.at(start_s + length_s, self.sound, source, label, -1)

    def sound(self, source, label, change):
        self.sounds[source, label] += change
        if change > 0 and label in URGENT:
            self.counts["urgent sounds"] += 1
            self.at(self.now_s + 0.1, self.check_heard, source, label)
        self.hear("ended")

    def hear(self, reason):
        """Bring the daemon's events into line with what sounds, and can be heard."""
        heard = {key for key, count in self.sounds.items() if count > 0 and self.hears(*key)}
        for source, label in sorted(self.open.keys() - heard):
            began, since_s = self.open.pop((source, label))
            kind = SITES[source], family_of(label)
            pause_s = 1.0 if reason in ("ended", "disabled") else _LONGEST_GAP_S
            self.chains[kind][1] = max(self.chains[kind][1], self.now_s + pause_s)
            if self.alerts:
                self.alerts.send(offset_of(began, self.now_s - since_s, reason))
        for source, label in sorted(heard - self.open.keys()):
            self.begin(source, label)

    def hears(self, source, label):
        is_off = source in self.is_off and label in URGENT
        return self.alerts is not None and source not in self.deaf and not is_off

    def begin(self, source, label):
        time, kind = iso_time(self.now().unix_s), (SITES[source], family_of(label))
        event = onset(
            id=f"{self.rng.getrandbits(64):016x}",
            **{"source": source, "label": label, "onset": 0.0, "time": time, "onset_time": time},
        )
        goes_on = any((SITES[s], family_of(other)) == kind for s, other in self.open)
        if not goes_on and self.now_s > self.chains.get(kind, [0, -1])[1]:
            self.chains[kind] = [self.now_s, self.now_s]
        self.open[source, label] = event, self.now_s
        self.alerts.send(event)
        if label in URGENT and self.snoozes.get(kind, 0) <= self.now_s:
            self.duties += [Duty(a.name, event, self.now_s, self.chains[kind][0]) for a in ALERTS]
            self.at(self.now_s + 0.8, lambda: None)  # the daemon ticks quickly while it waits

    def gap(self, source):
        self.lose(source, 0.2, "gap")

    def outage(self, source):
        self.lose(source, self.rng.choice([10, 100]), "source_lost")

    def flapping(self, source):
        for cycle in range(2):
            self.at(self.now_s + 56 * cycle, self.lose, source, 50, "source_lost")
        self.at(self.now_s + 105, self.check_deafness_told, source, self.now_s, self.alerts)

    def lose(self, source, length_s, reason):
        if source in self.deaf:
            return
        self.deaf.add(source)
        self.lost[source].append((self.now_s, self.now_s + length_s))
        self.hear(reason)
        self.at(self.now_s + length_s, lambda: (self.deaf.discard(source), self.hear(reason)))

    def bad_receiver(self, _):
        name = self.rng.choice(list(self.faults))
        self.mend(name)
        self.ever_faulty.add(name)
        self.faults[name] = self.rng.choice(["down", "slow", "refusing", "hangs on the lesser"])
        self.at(self.now_s + self.rng.choice([20, 110]), self.mend, name)

    def mend(self, name):
        if self.faults[name] not in (None, "hangs on the lesser"):
            self.working_since_s[name] = self.now_s
        self.faults[name] = None

    def bad_disk(self, _):
        self.disk.fault = self.rng.choice(["full", "vanished"])
        if self.disk.fault == "vanished":
            self.disk.content, self.disk.is_stale = None, True

    def clock_step(self, _):
        self.clock_error_s += self.rng.choice([-7200, 7200, 365 * 86_400])

    def reload(self, source):
        """Or a switch: either may take a source's urgent labels away, and bring them back."""
        self.is_off ^= {source}
        self.hear("disabled")

    def snooze(self, source):
        if self.alerts:
            label = self.rng.choice(LABELS)
            self.alerts.snooze(source, label, "the page")
            kind = SITES[source], family_of(label)
            self.snoozes[kind] = self.now_s + self.alerts.snooze_s(kind[1])
            self.duties = [duty for duty in self.duties if _kind(duty.onset) != kind]

    def answer(self, _):
        for incident in self.alerts.view.incidents if self.alerts else ():
            self.alerts.acknowledge(incident.id, "the page")

    def flood(self, source):
        for _ in range(self.rng.choice([5] * 19 + [210])):
            self.sounds[source, "dog_bark"] += 1
            self.hear("ended")
            self.sounds[source, "dog_bark"] -= 1
            self.hear("ended")

    def kill(self, _):
        if not self.alerts:
            return
        self.beat()
        self.alerts = None
        self.hear("interrupted")
        self.at(self.now_s + self.rng.choice([2, 60]), self.start, self.rng.random() < 0.3)

    def start(self, after_reboot=False):
        if self.disk.is_stale:  # with the daemon and its disk both gone, nothing can know of them
            self.counts["lost with both the daemon and its disk"] += len(self.duties)
            self.duties = []
        if after_reboot:
            self.boot_s = self.now_s - 20
        senders = [(alert, Sender()) for alert in ALERTS]
        recipients = [Recipient(alert, "", _DEADLINE_S, each.quota) for alert, each in senders]
        engine = Engine("run", SITES, URGENT, recipients, self.disk.read(), self.now())
        self.health, self.started_s = Health(SITES, self.now().steady_s), self.now_s
        self.alerts = SimulatedAlerts(
            engine, senders, lambda: self.problems, lambda _: None, PageUrls(), self.disk, ()
        )
        self.alerts.home, self.states = self, {}
        self.hear("interrupted")
        self.beat()

    def heal(self):
        for name in self.faults:
            self.mend(name)

    # The daemon's beat, and its receivers.

    def beat(self):
        if not self.alerts:
            return
        now_s = self.now().steady_s
        for source in SITES:
            state = "offline" if source in self.deaf else "listening"
            cause = "it is offline" if source in self.deaf else ""
            self.health.note(source, cause, source in self.is_off, now_s)
            if self.states.get(source) != state:
                self.states[source] = state
                self.alerts.send(status(source=source, state=state, detail=cause))
        self.alerts.tick()
        self.problems = self.health.problems(self.alerts.failures(), now_s)
        self.check_duties()

    def receive(self, alerts, attempt):
        name, notice = ALERTS[attempt.recipient].name, attempt.notice
        fault = self.faults[name]
        if fault == "slow" or (fault == "hangs on the lesser" and not notice.is_urgent):
            return
        error = None
        if fault in ("down", "refusing"):
            error = DeliveryError(f"it is {fault}", refused=fault == "refusing")
        elif notice.is_urgent:
            self.delivered.append((name, notice.message, self.now_s))
        elif notice.kind == "health":
            text = letter_of(notice, 0, 0, None, PageUrls()).sentence
            self.deafness_told |= {(name, each) for each in SITES if f"Cannot hear {each}" in text}
        alerts._engine.finish(attempt, error, self.now())
        if not error:
            self.at(self.now_s, lambda: None)

    # The invariant.

    def check_heard(self, source, label):
        if self.alerts is None:  # the heartbeat has stopped
            self.counts["while the daemon was dead"] += 1
        elif not self.hears(source, label):
            self.beat()
            if not any(problem.source == source for problem in self.problems):
                raise Violation(f"{label} in {source} went unheard, and health says nothing")
            self.counts["unheard, and health said why"] += 1

    def check_deafness_told(self, source, since_s, alerts):
        deaf_s = sum(
            min(end_s, self.now_s) - start_s
            for start_s, end_s in self.lost[source]
            if start_s >= since_s
        )
        if alerts is None or alerts is not self.alerts or deaf_s < 90:
            return
        for name in self.faults.keys() - self.ever_faulty:
            if (name, source) not in self.deafness_told:
                raise Violation(f"{source} keeps dropping out, and {name} was not told")

    def check_duties(self):
        owed = []
        for duty in self.duties:
            if any(_fulfils(duty, *delivery) for delivery in self.delivered):
                self.counts["delivered"] += 1
                continue
            owed.append(duty)
            waited_s = self.now_s - max(duty.since_s, self.started_s)
            is_broken = self.faults[duty.alert] not in (None, "hangs on the lesser")
            has_worked = not is_broken and self.working_since_s[duty.alert] < duty.chain_s - 30
            if has_worked and waited_s > _PROMPT_S:
                raise Violation(f"{duty.onset.label} waited {waited_s:.0f} s for {duty.alert}")
            if waited_s > _LOUD_S and f"alert {duty.alert}" not in [p.key for p in self.problems]:
                raise Violation(f"{duty.alert} has failed for long, and health says nothing")
        self.duties = owed


def _kind(message):
    return SITES[message.source], family_of(message.label)


def _fulfils(duty, alert, message, time_s):
    if alert != duty.alert or not isinstance(message, Incident):
        return alert == duty.alert and message.id == duty.onset.id
    is_as_grave = rank_of(message.label) >= rank_of(duty.onset.label)
    return _kind(message) == _kind(duty.onset) and is_as_grave and time_s >= duty.chain_s


def simulate(seeds):
    """What became of the urgent sounds in these histories. Raises Violation."""
    counts, home = Counter(), None
    with mock.patch.object(clock, "now", lambda: home.now()):
        for seed in seeds:
            home = Home(seed)
            try:
                home.run()
            except Violation as violation:
                raise Violation(f"in history {seed}, at {home.now_s:.0f} s: {violation}") from None
            counts += home.counts
    return counts
