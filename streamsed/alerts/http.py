"""One HTTP request to a URL that is a secret."""

import base64
import http.client
import ssl
import string
import urllib.error
import urllib.request
from http import HTTPStatus
from urllib.parse import quote, unquote

import streamsed
from streamsed import tls
from streamsed.errors import StreamsedError, UsageError
from streamsed.urls import split_url

_TIMEOUT_S = 10
_LONGEST_WAIT_S = 300


class DeliveryError(StreamsedError):
    """`refused` means that the receiver is there, and may well take another message."""

    def __init__(self, cause: str, refused: bool = False, wait_s: float = 0.0) -> None:
        super().__init__(cause)
        self.refused, self.wait_s = refused, wait_s


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one as a GET, without the body, and call that a success."""

    def redirect_request(self, *_: object) -> None:
        return None


class HttpTarget:
    def __init__(self, setting: str, url: str) -> None:
        if not url.strip().lower().startswith(("http://", "https://")):
            raise UsageError(f"{setting} must be an HTTP or HTTPS URL")
        parts = split_url(url.strip())
        path, query = (quote(part, string.punctuation) for part in (parts.path, parts.query))
        self._url = parts._replace(
            netloc=parts.netloc.rpartition("@")[2], path=path, query=query
        ).geturl()
        self._headers = {"User-Agent": f"streamsed/{streamsed.__version__}"}
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._opener = urllib.request.build_opener(
            _NoRedirects, urllib.request.HTTPSHandler(context=tls.client_context(None))
        )

    def request(self, json: bytes | None = None) -> None:
        """A POST of `json`, or else a GET."""
        headers = self._headers | ({"Content-Type": "application/json"} if json else {})
        try:
            request = urllib.request.Request(self._url, json, headers)
            self._opener.open(request, timeout=_TIMEOUT_S).close()
        except urllib.error.HTTPError as answer:
            with answer:
                raise _failure(answer.code, answer.headers.get("Retry-After", "")) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise DeliveryError(
                    f"its certificate was refused ({cause.verify_message})"
                ) from None
            # The whole text of an error may quote the URL.
            shown = getattr(cause, "strerror", None) or type(cause).__name__
            raise DeliveryError(f"its server does not answer ({shown})") from None


def _failure(status: int, retry_after: str) -> DeliveryError:
    if status < HTTPStatus.BAD_REQUEST:
        return DeliveryError(f"its server redirects ({status}); give the URL that it leads to")
    busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500
    wait_s = min(float(retry_after), _LONGEST_WAIT_S) if retry_after.isdecimal() else 0.0
    return DeliveryError(f"its server answers {status}", not busy, wait_s)
