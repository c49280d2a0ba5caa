import contextlib
import json
from pathlib import Path
from typing import Annotated

from typer import Option

from streamsed.cli import options
from streamsed.plumbing.names import split_labels


def subscribe(
    endpoints: options.Endpoints = None,
    labels: options.Labels = None,
    cursor: Annotated[
        Path | None,
        Option(metavar="FILE", help="Go on from where the last run with this file stopped."),
    ] = None,
    server_key: options.ServerKey = None,
    client_key: options.ClientKey = None,
) -> None:
    """Print the events of running daemons as JSON lines."""
    import msgspec

    from streamsed.client.subscription import Subscription
    from streamsed.messages import DEFAULT_ENDPOINT

    events = Subscription(
        endpoints or [DEFAULT_ENDPOINT],
        lambda offered: offered if labels is None else split_labels(labels, offered),
        server_key,
        client_key,
        cursor,
    ).events()
    with contextlib.suppress(KeyboardInterrupt):
        for message in events:
            # As ASCII, so that a stranger's text cannot drive the terminal.
            print(json.dumps(msgspec.to_builtins(message)), flush=True)
