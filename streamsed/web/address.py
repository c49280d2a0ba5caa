"""Where the page listens, and by which names it may be asked for."""

import ipaddress
import re
import socket
from typing import NamedTuple

from streamsed.config.schema import WebSettings
from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing.urls import is_loopback, split_url

_BIND = re.compile(r"\s*(?:(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:/\s]*)):)?(?P<port>[0-9]{1,5})\s*")


class Address(NamedTuple):
    listener: socket.socket
    shown: str  # for the log
    public: str | None  # for links in alerts, if another machine can follow them
    names: frozenset[str]  # besides the address that a request came to


def open_address(settings: WebSettings) -> Address:
    found = _BIND.fullmatch(str(settings.bind))
    if not found or int(found["port"]) > 65_535:
        raise UsageError("the page's address must be PORT or HOST:PORT, such as 8556")
    host = (found["six"] or found["host"] or "127.0.0.1").replace("*", "0.0.0.0")
    public = _public_url(settings.url) if settings.url else None
    names = {"localhost", host.lower(), *([split_url(public).hostname or ""] if public else [])}
    try:
        family, *_, place = socket.getaddrinfo(host, found["port"], type=socket.SOCK_STREAM)[0]
        local = is_loopback(str(place[0]))
        if not settings.password and not (local and all(map(is_loopback, names - {host}))):
            raise UsageError(
                "the page holds recordings of your home, so beyond this machine it needs a "
                "password; set web.password in the configuration"
            )
        listener = socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "no such host"
        raise StreamsedError(
            f"the page cannot listen on {found[0].strip()} ({cause.partition(' (')[0]}); "
            "choose another address"
        ) from error
    everywhere = ipaddress.ip_address(place[0]).is_unspecified
    machine = socket.gethostname().lower()
    shown_host = machine if everywhere else f"[{host}]" if ":" in host else host
    shown = f"http://{shown_host}:{listener.getsockname()[1]}"
    names |= set() if local else {machine, f"{machine}.local"}
    return Address(
        listener, shown, public or (None if local or everywhere else shown), frozenset(names)
    )


def _public_url(url: str) -> str:
    parts = split_url(url.strip()) if url.strip().startswith(("http://", "https://")) else None
    if not parts or parts.username or parts.path.strip("/") or parts.query:
        raise UsageError("web.url must have no path and no password, as http://pi.local:8556 has")
    return f"{parts.scheme}://{parts.netloc}"
