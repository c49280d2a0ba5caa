import contextlib
import math
import sqlite3
import threading

from streamsed import messages
from streamsed.audio.sources.choice import NamedSource
from streamsed.config.schema import HistorySettings
from streamsed.daemon.daemon import Daemon
from streamsed.detection.settings import gather
from streamsed.plumbing.output import Output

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


def make_daemon(model, *outputs, silence_s=0, **sources):
    named = [NamedSource(name, source, silence_s) for name, source in sources.items()]
    daemon = Daemon(gather(None, model=str(model.folder), device="cpu"), named)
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
