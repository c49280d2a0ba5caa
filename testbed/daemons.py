import contextlib
import functools
import math
import sqlite3
import threading
from pathlib import Path

import msgspec

from streamsed import messages
from streamsed.alerts.wording import PageUrls
from streamsed.audio.sources.choice import NamedSource
from streamsed.config.schema import HistorySettings
from streamsed.daemon.assembly import open_alerts
from streamsed.daemon.daemon import Daemon
from streamsed.detection.message_builder import new_run_id
from streamsed.detection.settings import gather
from streamsed.model.folder import Label, Traits, load_model
from streamsed.outputs.dispatch import Dispatcher
from streamsed.plumbing.output import Output
from streamsed.store.journal import Journal

ENVELOPE = {"source": "hall", "run": "r1", "seq": 0, "time": "2026-01-02T03:04:05.000Z"}


def onset(**fields):
    own = {
        "id": "0123456789abcdef",
        "label": "knock",
        "onset": 1.0,
        "detected_at": 1.5,
        "score": 0.9,
        "peak_dbfs": -30.0,
    }
    return messages.Onset(**ENVELOPE | own | {"onset_time": ENVELOPE["time"]} | fields)


def offset(**fields):
    shared = {name: getattr(onset(), name) for name in messages.Onset.__struct_fields__}
    return messages.Offset(**shared | {"offset": 2.0, "reason": "ended"} | fields)


def status(**fields):
    own = {
        "state": "listening",
        "detail": "",
        "live": True,
        "position": 3.0,
        "labels": {"knock": 0.8},
        **{"urgent": [], "paused": {}, "lasted_s": {}},
        **{"problems": [], "incidents": [], "snoozed": {}},
    }
    return messages.Status(
        **ENVELOPE
        | own
        | {"active": [], "level_dbfs": -40.0, "lag_s": 0.1, "dropped_s": 0.0}
        | fields
    )


def overview(**fields):
    own = {"source": "", "problems": [], "incidents": [], "recent": [], "snoozes": []}
    return messages.Overview(**ENVELOPE | own | fields)


@functools.cache
def spec_of(labels, urgent):
    """Of a model with these labels. One that begins with `my_` is a taught smoke alarm."""
    spec = load_model(Path(__file__).with_name("home")).spec
    classes = {name: "smoke" if name.startswith("my_") else "sound" for name in labels}
    own = [
        Label(name, spec.labels[0].rules, traits=Traits(name in urgent, False, classes[name]))
        for name in labels
    ]
    return msgspec.structs.replace(spec, labels=tuple(own), outputs=1)


def backdate_journal(seconds):
    """As if the daemon had stopped this long ago."""
    with contextlib.closing(sqlite3.connect(HistorySettings().file)) as connection, connection:
        connection.execute(
            "UPDATE journal SET made = made - :by, message = json_set(message, '$.time', "
            "strftime('%Y-%m-%dT%H:%M:%fZ', made - :by, 'unixepoch'))",
            {"by": seconds},
        )


class Scripted:
    """A source whose connections are the given generator functions, one after another."""

    live, jitter_s, sample_rate, lost_share = True, math.inf, 16_000, 0.0
    verdict = None

    def __init__(self, *connections, waits=True):
        self._connections, self.waits = iter(connections), waits

    def blocks(self, stop):
        return next(self._connections)(stop)


class Collector(Output):
    takes = (messages.Envelope,)

    def __init__(self):
        self.items = []

    def send(self, item):
        self.items.append(item)

    def of(self, kind):
        return [item for item in list(self.items) if item.type == kind]


def make_daemon(model, *outputs, silence_s=0, config=None, labels=None, mqtt=None, **sources):
    named = [NamedSource(name, source, silence_s) for name, source in sources.items()]
    settings = gather(config, model=str(model.folder), device="cpu", labels=labels, mqtt=mqtt)
    dispatcher = Dispatcher(Journal(new_run_id()))
    alerts = open_alerts(settings, list(sources), dispatcher, PageUrls())
    daemon = Daemon(settings, named, alerts, dispatcher)
    collector = Collector()
    for output in (collector, *outputs):
        daemon.add_output(output)
    return daemon, collector


@contextlib.contextmanager
def running(daemon):
    thread = threading.Thread(target=daemon.run)
    thread.start()
    try:
        yield
    finally:
        daemon.stop()
        thread.join()
