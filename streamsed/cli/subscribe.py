import contextlib
import json

from streamsed.cli import options
from streamsed.names import split_labels


def subscribe(
    endpoints: options.Endpoints = None,
    labels: options.Labels = None,
    server_key: options.ServerKey = None,
    client_key: options.ClientKey = None,
) -> None:
    """Print the events of running daemons as JSON lines."""
    import msgspec

    from streamsed.messages import DEFAULT_ENDPOINT
    from streamsed.outputs.subscriber import EVENT_TOPICS, Subscriber, follow_events

    events = follow_events(
        Subscriber(endpoints or [DEFAULT_ENDPOINT], EVENT_TOPICS, server_key, client_key),
        lambda offered: offered if labels is None else split_labels(labels, offered),
    )
    with contextlib.suppress(KeyboardInterrupt):
        for message in events:
            # As ASCII, so that a stranger's text cannot drive the terminal.
            print(json.dumps(msgspec.to_builtins(message)), flush=True)
