"""URLs, any part of which but the scheme, the host and the port may be a secret."""

import ipaddress
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from urllib.parse import SplitResult, urlsplit

from streamsed.errors import UsageError

_ANY_URL = re.compile(r"\b[A-Za-z][A-Za-z0-9+]*://\S*[^\s'\"):;,.]")
_LOCAL_SCHEMES = ("ipc", "inproc")  # a path follows, and no password


def split_url(url: str) -> SplitResult:
    """Refuses one whose password could be taken for its host."""
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and not _password_runs_on(url, parts):
            return parts
    except ValueError:
        pass
    raise UsageError(
        f"cannot tell the host of a URL of the kind {url.partition(':')[0]}; in a password, write "
        "# as %23, ? as %3F, / as %2F, [ as %5B and ] as %5D, and after the host write @ as %40"
    )


def _password_runs_on(url: str, parts: SplitResult) -> bool:
    """In me:12/34@host, `me` would be the host. In host:80/a?user=me@home, the @ is harmless."""
    rest = url.partition(parts.netloc)[2]
    if "@" not in rest or ":" not in parts.netloc:
        return False
    try:
        ipaddress.ip_address(parts.hostname or "")
    except ValueError:
        return not re.search(r"\w=[^=@]+@", rest) or "#" in rest.rpartition("@")[0]
    return False


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def shown_url(url: str) -> str:
    scheme = url.partition(":")[0]
    if scheme in _LOCAL_SCHEMES:
        return url
    try:
        return f"{scheme}://{split_url(url).netloc.rpartition('@')[2]}"
    except UsageError:
        return f"{scheme}://..."


def redacted(text: str, given: Iterable[str] = ()) -> str:
    """With each URL cut down to what may be shown.

    Where a URL with a space in it ends cannot be told from `text`, so those that the user has
    `given` are looked for whole: as they are, quoted, and taken for a path.
    """
    for argument in given:
        if found := re.search(r"[A-Za-z][A-Za-z0-9+]*://.*", argument, re.DOTALL):
            for form in (found[0], repr(found[0])[1:-1], str(PurePosixPath(found[0]))):
                text = text.replace(form, shown_url(found[0]))
    return _ANY_URL.sub(lambda found: shown_url(found[0]), text)
