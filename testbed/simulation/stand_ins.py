"""What takes the place of the disk, the receivers and the alerts' threads."""

from streamsed.alerts.senders.base import Sender
from streamsed.alerts.service import Alerts

_DEADLINE_S = 12  # after which an attempt counts as failed


class Disk:
    """In place of the saver and its file."""

    def __init__(self):
        self.fault, self.content, self.is_stale = None, None, False

    def save(self, content):
        self.is_stale = self.fault is not None
        self.content = self.content if self.fault else content

    def failures(self):
        return []

    def close(self, timeout_s):
        pass


class Receiver(Sender):
    deadline_s = _DEADLINE_S - 2


class SimulatedAlerts(Alerts):
    """Its attempts go to the home's receivers, and not to threads."""

    home = None

    def _start(self, attempt):
        self.home.receive(self, attempt)

    def _log_failures(self):
        pass
