import contextlib
import signal
import sys
import threading

from streamsed.cli import options
from streamsed.errors import UsageError


def dashboard(
    endpoints: options.Endpoints = None,
    server_key: options.ServerKey = None,
    client_key: options.ClientKey = None,
) -> None:
    """Watch one or more running daemons."""
    from streamsed.client.dashboard.screen import TOPICS, show
    from streamsed.client.dashboard.state import DashboardState
    from streamsed.client.subscriber import Subscriber
    from streamsed.messages import DEFAULT_ENDPOINT

    if not sys.stdout.isatty():
        raise UsageError("the dashboard needs a terminal; use `streamsed subscribe` for JSON lines")
    endpoints = endpoints or [DEFAULT_ENDPOINT]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is restored
    with contextlib.suppress(KeyboardInterrupt):
        show(
            Subscriber(endpoints, TOPICS, server_key, client_key),
            DashboardState(endpoints),
            threading.Event(),
        )
