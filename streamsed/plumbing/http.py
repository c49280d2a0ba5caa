"""HTTP requests, to URLs that may be secrets."""

import asyncio
import functools
import ssl
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import streamsed
from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing import tls
from streamsed.plumbing.urls import split_url

if TYPE_CHECKING:
    import httpx2

DEADLINE_S = 10.0


class NoAnswerError(StreamsedError):
    pass


class RefusedError(NoAnswerError):
    pass


def check_http_url(setting: str, url: str) -> str:
    if not url.strip().lower().startswith(("http://", "https://")):
        raise UsageError(f"{setting} must be an HTTP or HTTPS URL")
    return split_url(url.strip()).geturl()


@functools.cache
def prepare() -> None:
    """Load the client now. That takes 0.15 s, for which the first alarm should not wait."""
    import httpx2

    httpx2.AsyncClient(verify=tls.system_context(), trust_env=False)  # it connects to nothing


def request(
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] = {},
    method: str = "",
    *,
    auth: "httpx2.Auth | tuple[str, str] | None" = None,
    verify: ssl.SSLContext | bool = True,
    with_content: bool = False,
    is_direct: bool = False,
) -> "httpx2.Response":
    """By default a POST of `body`, or else a GET, within the deadline. It follows no redirect."""
    import httpx2

    async def exchange() -> httpx2.Response:
        # The client's own timeouts are for each read, and a server that trickles never meets them.
        async with (
            asyncio.timeout(DEADLINE_S),
            httpx2.AsyncClient(
                auth=auth,
                headers={"User-Agent": f"streamsed/{streamsed.__version__}", **headers},
                verify=tls.system_context() if verify is True else verify,
                timeout=None,
                trust_env=not is_direct and _may_use_a_proxy(url),
            ) as client,
            client.stream(
                method or ("GET" if body is None else "POST"), url, content=body
            ) as response,
        ):
            if with_content:
                await response.aread()
            return response

    try:
        return asyncio.run(exchange())
    except (TimeoutError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise NoAnswerError(why_no_answer(error)) from None


def lines(url: str, headers: Mapping[str, str], verify: bool, quiet_s: float) -> Iterator[str]:
    """Of an answer that has no end. It counts as lost after `quiet_s` without a line."""
    import httpx2

    context = tls.system_context() if verify else False
    try:
        with httpx2.stream(
            "GET",
            url,
            headers=headers,
            verify=context,
            timeout=quiet_s,
            trust_env=_may_use_a_proxy(url),
        ) as response:
            if not response.is_success:
                raise RefusedError(f"its server answers {response.status_code}")
            yield from filter(None, response.iter_lines())
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise NoAnswerError(why_no_answer(error)) from None


def _may_use_a_proxy(url: str) -> bool:
    """Only if it would see nothing but the host. A path, a login and a body can all be secrets."""
    return url.lower().startswith("https://")


def why_no_answer(error: BaseException) -> str:
    """From the first cause. The whole text of an error may quote the URL."""
    while not isinstance(error, TimeoutError) and (cause := error.__cause__ or error.__context__):
        error = cause
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate was refused ({error.verify_message})"
    return (
        f"its server does not answer ({getattr(error, 'strerror', None) or type(error).__name__})"
    )
