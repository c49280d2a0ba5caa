"""TLS and plain HTTP on one port, told apart by a connection's first byte."""

import asyncio
import contextlib
import logging
import socket
import ssl
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from streamsed.config.paths import data_folder
from streamsed.config.schema import WebSettings
from streamsed.errors import StreamsedError
from streamsed.plumbing.output import Failure
from streamsed.web.address import Address, own_addresses
from streamsed.web.certificate import OwnCertificate

log = logging.getLogger(__name__)

_TLS_HANDSHAKE = b"\x16"
_GREETING_S = 10
_RENEWAL_INTERVAL_S, _RETRY_S = 3600, 30
_MAX_CONNECTIONS = 200
_CHUNK_BYTES = 1 << 16


class Tls:
    """Keeps the certificate fresh. A disk that cannot take ours costs the page, and no alert."""

    name = "the page's certificate"
    interval_s: float = _RENEWAL_INTERVAL_S

    def __init__(self, settings: WebSettings, address: Address) -> None:
        self._settings, self._address = settings, address
        self._failure: tuple[float, str] | None = None  # since when, and why
        self.own = None if settings.cert_file else OwnCertificate(data_folder() / "tls")
        self.context = None if self.own else self._load()  # a wrong setting is refused at once
        self.tick()

    def tick(self) -> None:
        """Also takes up a certificate that another program has renewed."""
        try:
            self.context, self._failure = self._load(), None
        except StreamsedError as error:
            if self._failure is None:
                log.error("%s", error)
                self._failure = time.monotonic(), str(error)
        self.interval_s = _RETRY_S if self._failure else _RENEWAL_INTERVAL_S

    def failures(self) -> Sequence[Failure]:
        if (failure := self._failure) is None:
            return ()
        return [Failure(self.name, time.monotonic() - failure[0], failure[1])]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self.own is None:
            names = self._settings.cert_file, self._settings.key_file
            files = [Path(name).expanduser() for name in names if name]
            try:
                context.load_cert_chain(files[0], files[-1], password="")
            except OSError as error:
                cause = (
                    "it is no certificate with its key" if isinstance(error, ssl.SSLError) else ""
                )
                raise StreamsedError(
                    f"cannot use {' and '.join(map(str, files))} ({cause or error.strerror}); "
                    "give PEM files without a password as web.cert_file and web.key_file"
                ) from error
            return context
        try:
            self.own.renew({*self._address.names, "127.0.0.1"}, own_addresses())
            context.load_cert_chain(self.own.file)
        except OSError as error:
            raise StreamsedError(
                f"cannot keep the page's certificate in {self.own.file.parent} ({error.strerror}); "
                "check that folder, or give your own as web.cert_file"
            ) from error
        return context


async def serve(
    app: ASGIApp, listener: socket.socket, tls: Tls | None, stop: threading.Event
) -> None:
    # Its log would go among the events, and says nothing that the user can act on.
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    servers = {_server(app): listener}
    async with contextlib.AsyncExitStack() as opened:
        if tls:
            # uvicorn speaks one of the two on a socket, so each gets a private one behind a relay.
            plain, secure = _private_socket(), _private_socket()
            servers = {_server(app): plain, _server(app, tls): secure}
            relay = _Relay(plain.getsockname(), secure.getsockname())
            opened.callback((await asyncio.start_server(relay.pass_on, sock=listener)).close)
        serving = asyncio.gather(*(server.serve([own]) for server, own in servers.items()))
        while not stop.is_set():
            await asyncio.sleep(0.1)
        for server in servers:
            server.should_exit = True
        await serving


def _server(app: ASGIApp, tls: Tls | None = None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=0,
        ssl_context_factory=(lambda *_: _following(tls)) if tls else None,
    )
    return uvicorn.Server(config)


def _following(tls: Tls) -> ssl.SSLContext:
    """Each handshake gets the certificate of that moment. It fails while there is none."""

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = tls.context or connection.context

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = choose
    return context


def _private_socket() -> socket.socket:
    """Linux gives it a name of its own, outside the file system."""
    private = socket.socket(socket.AF_UNIX)
    private.bind("")
    private.listen()
    return private


class _Relay:
    def __init__(self, plain: bytes, secure: bytes) -> None:
        self._plain, self._secure, self._count = plain, secure, 0

    async def pass_on(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._count += 1
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            if self._count <= 2 * _MAX_CONNECTIONS:
                first = await asyncio.wait_for(reader.read(1), _GREETING_S)
                name = self._secure if first == _TLS_HANDSHAKE else self._plain
                answers, requests = await asyncio.open_unix_connection(name.decode())
                requests.write(first)
                await asyncio.gather(_copy(reader, requests), _copy(answers, writer))
        self._count -= 1


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
