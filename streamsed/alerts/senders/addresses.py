"""The URLs of ntfy and Pushover, in the forms that Apprise has made usual."""

import base64
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from streamsed.errors import UsageError

PUBLIC_NTFY = "https://ntfy.sh"

# More lenient than `urlsplit`: a password may have brackets, and Pushover's groups have a #.
_URL = re.compile(r"(\w+)://(?:([^/?]*)@)?([^/?]*)([^?]*)(?:\?(.*))?", re.DOTALL)
_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?")
_TOPIC = re.compile(r"[\w-]{1,64}", re.ASCII)


class ServiceUrl(NamedTuple):
    scheme: str
    user: str
    password: str
    host: str  # with its port
    path: str
    options: dict[str, str]

    @property
    def targets(self) -> list[str]:
        named = f"{unquote(self.path)} {self.options.get('to', '')}"
        return [target for target in re.split(r"[\s,;/]+", named) if target]

    @property
    def is_ntfy(self) -> bool:
        is_public = self.scheme in ("http", "https") and self.host.lower() == "ntfy.sh"
        return is_public or self.scheme in ("ntfy", "ntfys")

    def is_on(self, option: str, default: bool = False) -> bool:
        if not (value := self.options.get(option, "").lower()):
            return default
        return not value.startswith(("n", "f", "0", "of", "di", "de"))


class NtfyAddress(NamedTuple):
    server: str
    topic: str
    login: dict[str, str]  # as headers


def split_service_url(url: str) -> ServiceUrl:
    found = _URL.fullmatch(url.strip())
    scheme, login, host, path, query = found.groups("") if found else [""] * 5
    user, _, password = login.partition(":")
    options = {key.lower(): value for key, value in parse_qsl(query.replace("+", "%2B"))}
    user, password = options.get("user", unquote(user)), options.get("pass", unquote(password))
    return ServiceUrl(scheme.lower(), user, password, host, path, options)


def ntfy_addresses(setting: str, url: ServiceUrl) -> list[NtfyAddress]:
    """One for each topic. A URL without a server, such as ntfy://TOPIC, is for the public one."""
    topics, mode = url.targets, url.options.get("mode", "").lower()
    is_bare_topic = not (url.path or url.user or mode == "private") and _TOPIC.fullmatch(url.host)
    if url.host.lower() == "ntfy.sh":
        server = PUBLIC_NTFY
    elif mode == "cloud" or is_bare_topic or not url.host:
        server, topics = PUBLIC_NTFY, [*filter(None, [url.host]), *topics]
    elif _HOST.fullmatch(url.host):
        server = f"{'https' if url.scheme == 'ntfys' else 'http'}://{url.host}"
    else:
        raise UsageError(f"{setting} names no server; write it like ntfys://ntfy.sh/TOPIC")
    if not topics or not all(map(_TOPIC.fullmatch, topics)):
        raise UsageError(
            f"{setting} names no topic; after the server's name and a /, put up to 64 letters, "
            "digits, - and _"
        )
    return [NtfyAddress(server, topic, _ntfy_login(url)) for topic in sorted({*topics})]


def _ntfy_login(url: ServiceUrl) -> dict[str, str]:
    is_token = "token" in url.options or (url.user.startswith("tk_") and not url.password)
    if url.options.get("auth", "token" if is_token else "basic").lower() == "token":
        return {"Authorization": f"Bearer {url.options.get('token') or url.password or url.user}"}
    if url.user:
        pair = base64.b64encode(f"{url.user}:{url.password}".encode()).decode()
        return {"Authorization": f"Basic {pair}"}
    return {}
