"""Checking a server's certificate in the same way on every version of Python."""

import functools
import ssl
from pathlib import Path


@functools.cache  # loading the authorities takes 20 ms
def system_context() -> ssl.SSLContext:
    return client_context(None)


def client_context(ca_file: str | None) -> ssl.SSLContext:
    """Trusts `ca_file` or else the system's authorities. Raises OSError if it cannot be loaded."""
    context = ssl.create_default_context(cafile=ca_file and Path(ca_file).expanduser())
    # Not Python 3.13's strict checks, which refuse the CAs that brokers' manuals have people make.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def refusal(error: ssl.SSLCertVerificationError) -> str:
    return (
        f"its certificate was refused ({error.verify_message.rstrip('.')}); "
        "name the authority that signed it with ca_file, and use the host that it was made for"
    )
