"""TLS to a camera whose certificate no authority has signed: the first one seen is the true one.

FFmpeg cannot check a certificate by its fingerprint. So it speaks plainly to a port on loopback,
and its bytes go on only through a connection that has been checked here.
"""

import contextlib
import hashlib
import logging
import selectors
import socket
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from streamsed.config.paths import data_folder
from streamsed.errors import StreamsedError
from streamsed.plumbing import tls
from streamsed.plumbing.files import Stored, read_json, write_json

log = logging.getLogger(__name__)

_TIMEOUT_S = 8
_CHUNK_BYTES = 1 << 16
_SIGNED = "signed by an authority"  # such a certificate is renewed often, and needs no pin


class ChangedCertificateError(StreamsedError):
    pass


class _Pin(Stored):
    sha256: str = ""


class PinnedServer:
    def __init__(self, host: str, port: int) -> None:
        self._address = host, port
        self._path: Path = data_folder() / "certificates" / f"{quote(host, '')}_{port}.json"
        self._unsaved: _Pin | None = None

    @contextlib.contextmanager
    def tunnel(self) -> Iterator[int]:
        """A port on loopback that leads to it, for as long as the block lasts."""
        self._connect().close()  # so that a refusal is raised here, with its cause
        with socket.create_server(("127.0.0.1", 0)) as listener:
            threading.Thread(target=self._accept, args=[listener], name="TLS", daemon=True).start()
            try:
                yield listener.getsockname()[1]
            finally:
                listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                plain = listener.accept()[0]
                threading.Thread(target=self._relay, args=[plain], name="TLS", daemon=True).start()

    def _relay(self, plain: socket.socket) -> None:
        failures = contextlib.suppress(OSError, StreamsedError)
        with failures, plain, self._connect() as secure, selectors.DefaultSelector() as selector:
            selector.register(plain, selectors.EVENT_READ)
            selector.register(secure, selectors.EVENT_READ)
            while True:
                for key, _ in selector.select():
                    if not _pass_on(plain, secure, key.fileobj is secure):
                        return

    def _connect(self) -> ssl.SSLSocket:
        pin = read_json(self._path, _Pin) or self._unsaved
        secure = self._shake_hands(_any_certificate())
        seen = hashlib.sha256(secure.getpeercert(binary_form=True) or b"").hexdigest()
        if pin and pin.sha256 == seen:
            return secure
        with contextlib.suppress(ssl.SSLError):
            signed = self._shake_hands(tls.system_context())
            secure.close()
            self._remember(_SIGNED, pin)
            return signed
        if pin:
            secure.close()
            raise ChangedCertificateError(
                "its certificate has changed, so it is not given the password; "
                f"if you have reset or replaced it, accept the new one by deleting {self._path}"
            )
        self._remember(seen, pin)
        return secure

    def _shake_hands(self, context: ssl.SSLContext) -> ssl.SSLSocket:
        with socket.create_connection(self._address, _TIMEOUT_S) as plain:
            return context.wrap_socket(plain, server_hostname=self._address[0])

    def _remember(self, sha256: str, earlier: _Pin | None) -> None:
        if earlier != _Pin(sha256=sha256):
            try:
                write_json(self._path, _Pin(sha256=sha256))
            except OSError as error:
                self._unsaved = _Pin(sha256=sha256)
                log.warning(
                    "cannot write %s (%s); it holds until a restart", self._path, error.strerror
                )


def _any_certificate() -> ssl.SSLContext:
    """Also with the old ciphers of old cameras."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    return context


def _pass_on(plain: socket.socket, secure: ssl.SSLSocket, inwards: bool) -> bool:
    """False once that side has closed."""
    if not inwards:
        secure.sendall(data := plain.recv(_CHUNK_BYTES))
        return bool(data)
    secure.setblocking(False)  # what has arrived may be no data, or only a part of a record
    try:
        while data := secure.recv(_CHUNK_BYTES):
            plain.sendall(data)
    except ssl.SSLWantReadError:
        return True
    finally:
        secure.settimeout(_TIMEOUT_S)
    return False
