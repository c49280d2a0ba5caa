"""CURVE keys, in ZeroMQ's own certificate format."""

import os
from pathlib import Path

import zmq
import zmq.auth

from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing.names import check_name

_KEY_LENGTH = 40


def create_keys(folder: Path, name: str) -> tuple[Path, Path]:
    """Write NAME.key and NAME.key_secret, readable by their owner alone."""
    check_name("key", name)
    for path in (folder / f"{name}.key", folder / f"{name}.key_secret"):
        if path.exists():
            raise UsageError(f"{path} exists; choose another name, or delete it")
    folder.mkdir(parents=True, exist_ok=True)
    previous = os.umask(0o077)
    try:
        public, secret = zmq.auth.create_certificates(folder, name)
    finally:
        os.umask(previous)
    return Path(public), Path(secret)


def read_public_key(path: Path) -> bytes:
    return _read(path)[0]


def read_key_pair(path: Path) -> tuple[bytes, bytes]:
    public, secret = _read(path)
    if secret is None or len(secret) != _KEY_LENGTH:
        raise UsageError(f"{path} holds no secret key; give the .key_secret file")
    return public, secret


def _read(path: Path) -> tuple[bytes, bytes | None]:
    try:
        public, secret = zmq.auth.load_certificate(path)
        if len(public) == _KEY_LENGTH:
            return public, secret
    except (OSError, ValueError):
        pass
    raise StreamsedError(f"{path} is missing or is not a key; make one with `streamsed keygen`")
