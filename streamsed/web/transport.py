"""TLS and plain HTTP on one port, told apart by a connection's first byte."""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamsed.config.paths import data_folder
from streamsed.config.schema import WebSettings
from streamsed.errors import StreamsedError
from streamsed.plumbing.output import Failure, Output
from streamsed.web.address import Address, own_addresses
from streamsed.web.certificate import OwnCertificate

log = logging.getLogger(__name__)

_TLS_HANDSHAKE = b"\x16"
_GREETING_S = 10
_RENEWAL_INTERVAL_S, _RETRY_S = 3600, 30
_MAX_GREETINGS = 200


class Tls(Output):
    """Keeps the certificate fresh. A disk that cannot take ours costs the page, and no alert."""

    name = "the page's certificate"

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
        self.tick_s = _RETRY_S if self._failure else _RENEWAL_INTERVAL_S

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


async def serve(server: uvicorn.Server, listener: socket.socket, tls: Tls | None) -> None:
    if tls is None:
        await server.serve([listener])
        return
    server.config.load()
    accepting = asyncio.create_task(_accept(server, listener, tls))
    await server.serve([])
    accepting.cancel()
    listener.close()


async def _accept(server: uvicorn.Server, listener: socket.socket, tls: Tls) -> None:
    loop = asyncio.get_running_loop()
    greetings: set[asyncio.Task[None]] = set()
    listener.setblocking(False)
    while True:
        try:
            connection, _ = await loop.sock_accept(listener)
        except OSError:  # out of descriptors, for the moment
            await asyncio.sleep(1)
            continue
        if len(greetings) >= _MAX_GREETINGS:
            connection.close()
            continue
        greetings.add(task := asyncio.create_task(_greet(server, connection, tls)))
        task.add_done_callback(greetings.discard)


async def _greet(server: uvicorn.Server, connection: socket.socket, tls: Tls) -> None:
    loop, has_spoken = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, has_spoken.set)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(has_spoken.wait(), _GREETING_S)
    loop.remove_reader(connection)
    try:
        is_tls = connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        if is_tls and tls.context is None:
            raise ConnectionRefusedError
        await loop.connect_accepted_socket(
            lambda: H11Protocol(server.config, server.server_state, {}),
            connection,
            ssl=tls.context if is_tls else None,
            ssl_handshake_timeout=_GREETING_S if is_tls else None,
        )
    except OSError:  # also each browser that has not yet accepted the certificate
        connection.close()
