import itertools
import time

import typer

from streamsed.cli import options
from streamsed.errors import StreamsedError
from streamsed.plumbing.escaping import printable

_WAIT_S = 2.5  # each source reports once a second


def status(
    endpoints: options.Endpoints = None,
    server_key: options.ServerKey = None,
    client_key: options.ClientKey = None,
) -> None:
    """Say what each source of a running daemon is doing, and what problems there are.

    The exit code is 1 unless it is healthy.
    """
    from streamsed.client.subscriber import Subscriber
    from streamsed.messages import DEFAULT_ENDPOINT, Overview, Status

    topics = ["status/", "daemon/"]
    subscriber = Subscriber(endpoints or [DEFAULT_ENDPOINT], topics, server_key, client_key)
    latest: dict[tuple[str, str], Status] = {}
    problems: dict[str, list[str]] = {}
    deadline = time.monotonic() + _WAIT_S
    while (left_s := deadline - time.monotonic()) > 0:
        for endpoint, message in subscriber.receive(left_s):
            if isinstance(message, Status):
                latest[endpoint, message.source] = message
            elif isinstance(message, Overview):
                problems[endpoint] = message.problems
    subscriber.close()
    for each in latest.values():
        detail = f" ({each.detail})" if each.detail else ""
        print(printable(f"{each.source}: {each.state}{detail}"))
    for problem in itertools.chain(*problems.values()):
        print(printable(f"problem: {problem}"))
    if unheard := subscriber.sockets.keys() - problems.keys():
        raise StreamsedError(f"no daemon answers on {min(unheard)}; start it, or give its endpoint")
    raise typer.Exit(int(any(problems.values())))
