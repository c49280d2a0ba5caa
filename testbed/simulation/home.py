"""A home whose every part fails at random, on a fake clock. The alerts and the health are real.

It holds them to the `invariant`, and to what `people` expect.
"""

import heapq
import itertools
import json
import random
import threading
from collections import Counter
from functools import partial
from unittest import mock

from streamsed.alerts import clock
from streamsed.alerts.engine import Engine, Recipient
from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.planning import Alert
from streamsed.alerts.storage import decode_state
from streamsed.alerts.wording import Context, PageUrls, letter_of
from streamsed.config.schema import AlertSettings
from streamsed.daemon.health import Health
from streamsed.messages import iso_time, offset_of
from testbed.daemons import onset, spec_of, status
from testbed.simulation.invariant import SITES, Duty, Invariant
from testbed.simulation.people import ALARMS, Message, People, Violation
from testbed.simulation.stand_ins import Disk, Receiver, SimulatedAlerts

URGENT = (*ALARMS, "glass_break")
LABELS = (*URGENT, "doorbell", "dog_bark")
READERS = {
    "phone": AlertSettings(notify="x", until_acknowledged=True, max_age_s=100),
    "hub": AlertSettings(webhook="x", max_age_s=100),
    "neighbour": AlertSettings(notify="x", unacknowledged_after_s=40, max_age_s=100),
}

_LENGTH_S, _HEALING_S = 240, 100
_LONGEST_GAP_S = 52  # within one incident: a restart, and then the time to hear it again


class Home:
    def __init__(self, seed):
        self.rng, self.counts = random.Random(seed), Counter()
        self.now_s, self.boot_s, self.clock_error_s = 0.0, -1000.0, 0.0
        self._agenda, self._order = [], itertools.count()
        self.disk, self.alerts, self.problems, self.is_leaving = Disk(), None, [], False
        self.faults = dict.fromkeys(READERS)
        self.working_since_s = dict.fromkeys(self.faults, -1000.0)
        self.deaf, self.is_off, self.people = set(), set(), People()
        self.names = {reader: reader for reader in READERS}  # of their alerts
        self.heard = {}  # by room and label: since when. It goes on while that cannot be heard
        self.lost, self.ever_faulty = {source: [] for source in SITES}, set()
        self.sounds, self.open, self.chains = Counter(), {}, {}
        self.invariant = Invariant(self)

    def now(self):
        return clock.Now(self.now_s - self.boot_s, 1.8e9 + self.now_s + self.clock_error_s)

    def at(self, time_s, action, *arguments):
        heapq.heappush(self._agenda, (time_s, next(self._order), partial(action, *arguments)))

    def run(self):
        self.start()
        self.draw()
        self.at(_LENGTH_S, self.heal)
        while self._agenda or (self.invariant.duties and self.now_s < _LENGTH_S + _HEALING_S):
            next_s = self.now_s + (5 if self.invariant.duties or self.deaf or self.heard else 30)
            self.now_s = min(next_s, self._agenda[0][0]) if self._agenda else next_s
            while self._agenda and self._agenda[0][0] <= self.now_s:
                heapq.heappop(self._agenda)[2]()
            self.beat()
        for duty in self.invariant.duties:
            raise Violation(f"{duty.alert} never got {duty.onset.label} in {duty.onset.source}")

    # What happens.

    def draw(self):
        rng = self.rng
        troubles = [self.gap, self.outage, self.flapping, self.bad_receiver, self.bad_receiver]
        troubles += [self.bad_disk, self.clock_step, self.reload, self.snooze, self.kill]
        troubles += [self.answer] * 4 + [self.replay, self.rename, self.stop, self.flood]
        for trouble in rng.choices(troubles, k=rng.randint(1, 8)):
            self.at(rng.uniform(0, 180), trouble, rng.choice(list(SITES)))
        for _ in range(rng.randint(1, 3)):
            start_s, length_s = rng.uniform(0, 180), rng.choice([2, 10, 50, 120] * 3 + [450])
            label = rng.choice(LABELS)
            for source in rng.sample(list(SITES), rng.choice([1, 1, 2])):
                self.at(start_s + rng.uniform(0, 1.5), self.sound, source, label, 1)
                self.at(start_s + length_s, self.sound, source, label, -1)

    def sound(self, source, label, change):
        self.sounds[source, label] += change
        if change > 0 and label in URGENT:
            self.counts["urgent sounds"] += 1
            self.at(self.now_s + 0.1, self.invariant.check_heard, source, label)
        if not self.sounds[source, label]:
            self.heard.pop((source, label), None)
        self.hear("ended")

    def hear(self, reason):
        """Bring the daemon's events into line with what sounds, and can be heard."""
        heard = {key for key, count in self.sounds.items() if count > 0 and self.hears(*key)}
        for source, label in sorted(self.open.keys() - heard):
            began, since_s = self.open.pop((source, label))
            kind = SITES[source], _family(label)
            pause_s = 1.0 if reason in ("ended", "disabled") else _LONGEST_GAP_S
            self.chains[kind][1] = max(self.chains[kind][1], self.now_s + pause_s)
            if self.alerts:
                self.alerts.push(offset_of(began, self.now_s - since_s, reason))
        for source, label in sorted(heard - self.open.keys()):
            self.begin(source, label)

    def hears(self, source, label):
        is_off = self.is_leaving or (source in self.is_off and label in URGENT)
        return self.alerts is not None and source not in self.deaf and not is_off

    def begin(self, source, label):
        time, kind = iso_time(self.now().unix_s), (SITES[source], _family(label))
        event = onset(
            id=f"{self.rng.getrandbits(64):016x}",
            **{"source": source, "label": label, "onset": 0.0, "time": time, "onset_time": time},
        )
        goes_on = any((SITES[s], _family(other)) == kind for s, other in self.open)
        if not goes_on and self.now_s > self.chains.get(kind, [0, -1])[1]:
            self.chains[kind] = [self.now_s, self.now_s]
        self.open[source, label] = event, self.now_s
        self.alerts.push(event)
        if label in ALARMS:
            self.heard.setdefault((source, label), self.now_s)
        if label in URGENT:
            duty = Duty("hub", event, self.now_s, self.chains[kind][0])
            self.invariant.duties += [duty, duty._replace(alert="phone")]
            self.at(self.now_s + 0.8, lambda: None)  # the daemon ticks quickly while it waits

    def gap(self, source):
        self.lose(source, 0.2, "gap")

    def outage(self, source):
        self.lose(source, self.rng.choice([10, 100]), "source_lost")

    def flapping(self, source):
        for cycle in range(2):
            self.at(self.now_s + 56 * cycle, self.lose, source, 50, "source_lost")
        self.at(
            self.now_s + 105, self.invariant.check_deafness_told, source, self.now_s, self.alerts
        )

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

    def on_the_wall(self):
        return [
            Message(self.now_s, "wall", each.label, each.sources, "", each.question)
            for each in (self.alerts.overview.incidents if self.alerts else ())
        ]

    def snooze(self, _):
        for message in self.on_the_wall()[:1]:
            self.people.snooze(message, self.now_s)
            self.alerts.snooze(self.alerts.question(message.button, "", ""), "the page")

    def answer(self, _):
        """On the wall, or in any notification, however old."""
        asking = [each for each in self.people.messages if each.button] + self.on_the_wall()[:1]
        if asking and self.alerts:
            message = self.rng.choice([asking[-1], self.rng.choice(asking)])
            self.people.press(message, self.now_s)
            self.send_press(message.button)
            self.counts["answers"] += 1

    def replay(self, _):
        """The server keeps each press, and sends it again whenever the daemon asks."""
        for button in self.people.pressed if self.alerts and not self.disk.is_stale else ():
            self.send_press(button)
        if self.heard:
            self.at(self.now_s + 20, self.replay, None)

    def send_press(self, button):
        self.alerts.use_key(button) or self.alerts.acknowledge(button, "the page")

    def rename(self, _):
        """With a reload, or before the next start."""
        self.names[self.rng.choice(["phone", "neighbour"])] += "_new"
        if self.alerts:
            self.alerts.configure(self.recipients(), SITES, spec_of(LABELS, URGENT), Context())

    def recipients(self):
        return [
            Recipient(Alert(self.names[reader], settings, LABELS, None), Receiver())
            for reader, settings in READERS.items()
        ]

    def stop(self, source):
        if self.alerts:
            alerts, self.is_leaving = self.alerts, True
            self.hear("shutdown")
            alerts.leave()
            self.is_leaving = False
            self.kill(source)

    def flood(self, source):
        for _ in range(self.rng.choice([5] * 19 + [210])):
            self.sounds[source, "dog_bark"] += 1
            self.hear("ended")
            self.sounds[source, "dog_bark"] -= 1
            self.hear("ended")

    def kill(self, _):
        if not self.alerts:
            return
        self.alerts.tick()
        self.alerts = None
        self.hear("interrupted")
        self.at(self.now_s + self.rng.choice([2, 60]), self.start, self.rng.random() < 0.3)

    def start(self, after_reboot=False):
        if self.disk.is_stale:  # with the daemon and its disk both gone, nothing can know of them
            self.counts["lost with both the daemon and its disk"] += len(self.invariant.duties)
            self.invariant.duties, self.people.pressed = [], []
            self.heard.clear()
        if after_reboot:
            self.boot_s = self.now_s - 20
        self.health, self.started_s = Health(SITES, self.now().steady_s), self.now_s
        self.alerts = self.open_alerts()
        self.alerts.home = self
        self.hear("interrupted")
        self.beat()

    def open_alerts(self):
        state = decode_state(self.disk.content, SITES)
        engine = Engine("run", SITES, spec_of(LABELS, URGENT), self.recipients(), state, self.now())
        return SimulatedAlerts(engine, lambda _: None, threading.RLock(), Context(), self.disk)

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
            off = URGENT if source in self.is_off else ()
            self.health.note(source, cause, off, now_s)
            fields = {"labels": dict.fromkeys(LABELS, 0.5), "paused": dict.fromkeys(off, "off")}
            fields["active"] = [event for event, _ in self.open.values() if event.source == source]
            self.alerts.push(status(source=source, state=state, detail=cause, **fields))
        self.report(now_s)
        self.invariant.check_duties()
        if self.faults["phone"] in (None, "hangs on the lesser"):
            # A receiver that has failed is tried again after a pause, and one notice at a time.
            reachable_s = max(self.started_s, self.working_since_s["phone"] + 30)
            for (room, label), (_, since_s) in self.open.items():
                if label in ALARMS:
                    began_s = self.heard.get((room, label), since_s)
                    self.people.check_asked(room, label, began_s, since_s, reachable_s, self.now_s)

    def report(self, now_s):
        self.problems = self.health.problems(self.alerts.failures(), now_s)
        self.alerts.report(self.problems)

    def receive(self, alerts, attempt):
        self.take(attempt.recipient.alert.name, attempt, alerts._engine.finish)

    def take(self, alert, attempt, finish):
        reader, notice = alert.partition("_")[0], attempt.notice
        fault, error = self.faults[reader], None
        if fault == "slow" or (fault == "hangs on the lesser" and not notice.is_urgent):
            return
        if fault in ("down", "refusing"):
            error = DeliveryError(f"it is {fault}", refused=fault == "refusing")
        else:
            self.read(reader, letter_of(notice, 0, 0, None, Context(PageUrls("page"))))
            self.at(self.now_s, lambda: None)
        finish(attempt, error, self.now())

    def read(self, reader, letter):
        fields, text = json.loads(letter.json), letter.sentence
        self.invariant.deafness_told |= {
            (reader, each) for each in SITES if f"Cannot hear {each}" in text
        }
        if letter.notice.is_urgent:
            self.invariant.delivered.append((reader, fields, self.now_s))
        if fields["type"] == "incident":
            button = fields["acknowledge"].rpartition("/")[2] if letter.notice.asks_answer else ""
            message = Message(self.now_s, reader, fields["label"], fields["sources"], text, button)
            sounding = [key for key, since_s in self.heard.items() if since_s < self.now_s - 1]
            self.people.receive(message, sounding)


def _family(label):
    return "alarm" if label in ALARMS else label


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
