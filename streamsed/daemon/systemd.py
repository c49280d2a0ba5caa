"""Telling systemd that the daemon is ready, and still working."""

import contextlib
import os
import socket


class Systemd:
    """Does nothing outside a service of Type=notify."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        interval = os.environ.get("WATCHDOG_USEC", "")
        self.watchdog_s = int(interval) / 1e6 if ours and interval.isdecimal() else 0.0

    def notify(self, line: str) -> None:
        if self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender,
            ):
                sender.sendto(line.encode(), socket.MSG_DONTWAIT, self._address)
