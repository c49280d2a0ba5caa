"""Where the page listens, and by which names it may be asked for."""

import io
import ipaddress
import re
import socket
from typing import NamedTuple

from streamsed.config.schema import WebSettings
from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing.urls import is_loopback, split_url

_BIND = re.compile(r"\s*(?:(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:/\s]*)):)?(?P<port>[0-9]{1,5})\s*")
_VIRTUAL_ADAPTERS = ("docker", "br-", "veth", "virbr")


class Address(NamedTuple):
    listener: socket.socket
    has_tls: bool
    shown: str  # for the log
    public: str | None  # for links in alerts, if another machine can follow them
    for_phones: str | None  # that, or else the best guess
    names: frozenset[str]  # besides numeric addresses

    @property
    def port(self) -> int:
        return int(self.listener.getsockname()[1])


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
    has_tls = (not local or bool(settings.cert_file)) if settings.tls is None else settings.tls
    scheme, port = "https" if has_tls else "http", listener.getsockname()[1]
    if public and has_tls:
        public = public.replace("http://", "https://") if split_url(public).port else public
    everywhere = ipaddress.ip_address(place[0]).is_unspecified
    if everywhere:
        names.remove(host.lower())
    shown_host = network_host() if everywhere else f"[{host}]" if ":" in host else host
    shown = f"{scheme}://{shown_host}:{port}"
    machine = socket.gethostname().lower()
    names |= set() if local else {machine, f"{machine}.local"}
    for_phones = public or (None if local else shown)
    public = public or (None if local or everywhere else shown)
    return Address(listener, has_tls, shown, public, for_phones, frozenset(names))


def _public_url(url: str) -> str:
    parts = split_url(url.strip()) if url.strip().startswith(("http://", "https://")) else None
    if not parts or parts.username or parts.path.strip("/") or parts.query:
        raise UsageError("web.url must have no path and no password, as https://pi.local:8556 has")
    return f"{parts.scheme}://{parts.netloc}"


def own_addresses() -> list[str]:
    """This machine's IPv4 addresses, as other machines know them."""
    import ifaddr

    return [
        each.ip
        for adapter in ifaddr.get_adapters()
        if not adapter.name.startswith(_VIRTUAL_ADAPTERS)
        for each in adapter.ips
        if isinstance(each.ip, str) and not is_loopback(each.ip)
    ]


def network_host() -> str:
    """An address, since many phones cannot look a machine's name up."""
    return next(iter(own_addresses()), socket.gethostname().lower())


def qr_lines(url: str) -> list[str]:
    import segno

    segno.make_qr(url).terminal(text := io.StringIO(), border=2, compact=True)
    return text.getvalue().splitlines()
