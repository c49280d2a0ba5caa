import contextlib
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from streamsed.cli import options
from streamsed.errors import StreamsedError
from streamsed.plumbing.escaping import printable

if TYPE_CHECKING:
    from streamsed.client.subscriber import Subscriber
    from streamsed.messages import Overview

_WAIT_S = 10  # a daemon reports once a second


def drill(
    endpoint: Annotated[
        str | None,
        Argument(metavar="[ENDPOINT]", help="The daemon's. [default: the configuration's]"),
    ] = None,
    config: options.Config = None,
    everyone: Annotated[
        bool, Option("--everyone", help="Also those who are told only if nobody answers.")
    ] = False,
    server_key: options.ServerKey = None,
    client_key: options.ClientKey = None,
) -> None:
    """Practise: have the running daemon send a marked alarm, and say who answers.

    It really rings their phones. The exit code is 0 once it is acknowledged. Ctrl-C ends it.
    """
    from streamsed.alerts.wording import drill_report
    from streamsed.client.subscriber import Subscriber

    endpoint = endpoint or _endpoint_of(config)
    with contextlib.closing(Subscriber([endpoint], ["daemon/"], server_key, client_key)) as feed:
        overviews = _overviews(feed, endpoint)
        first = next(overviews)
        earlier = first.drill.id if first.drill and first.drill.outcome != "running" else None
        who = "everyone" if everyone else "first"
        feed.request(endpoint, f"drill/{first.run}/{secrets.token_hex(4)}/{who}/")
        asked_at, shown = time.monotonic(), set[str]()
        for overview in overviews:
            if overview.drill is None or overview.drill.id == earlier:
                _check_it_may_begin(overview, time.monotonic() - asked_at)
                continue
            for line in ["The drill has begun.", *drill_report(overview.drill)]:
                if line not in shown:
                    print(printable(line), flush=True)
                    shown.add(line)
            if overview.drill.outcome != "running":
                raise typer.Exit(int(overview.drill.outcome != "acknowledged"))


def _endpoint_of(config: Path | None) -> str:
    """The running daemon's own word counts first, since a flag may have changed it."""
    from streamsed.config.loading import read_config
    from streamsed.config.schema import Config
    from streamsed.store.identity import living_daemons

    wanted = str(config.resolve()) if config else None
    living = [each for each in living_daemons() if wanted in (None, each.config_file)]
    if len(living) == 1 and living[0].endpoint:
        return living[0].endpoint
    filed = read_config(config, ("zeromq",)) if config else Config()
    return filed.zeromq.bind.replace("*", "127.0.0.1")


def _overviews(feed: "Subscriber", endpoint: str) -> Iterator["Overview"]:
    from streamsed.messages import Overview

    heard_at = time.monotonic()
    while time.monotonic() - heard_at < _WAIT_S:
        for _, message in feed.receive(0.5):
            if isinstance(message, Overview):
                heard_at = time.monotonic()
                yield message
    raise StreamsedError(f"no daemon answers on {endpoint}; start it, or give its endpoint")


def _check_it_may_begin(overview: "Overview", waited_s: float) -> None:
    if any(each.urgent and not each.drill for each in overview.incidents):
        raise StreamsedError("a real alarm is sounding or has not been answered; see to that first")
    if waited_s > _WAIT_S:
        raise StreamsedError("no drill began; run this on the machine of a `streamsed listen`")
