"""The page's own certificate, from an authority that a phone can safely be told to trust.

The authority can vouch only for this machine's names and for private addresses.
"""

import contextlib
import ipaddress
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from filelock import FileLock

from streamsed.plumbing.files import replace_file

_LIFE = timedelta(days=397)  # browsers refuse more
_AUTHORITY_LIFE = timedelta(days=7300)
_RENEWAL = timedelta(days=30)
_PRIVATE = (
    *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
    *("169.254.0.0/16", "::1/128", "fc00::/7", "fe80::/10"),
)


class _Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


class OwnCertificate:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.file, self._authority_file = folder / "page.pem", folder / "authority.pem"

    def authority_der(self) -> bytes:
        return self._authority().public_bytes(pem.Encoding.DER)

    def fingerprint(self) -> str:
        return self._authority().fingerprint(hashes.SHA256()).hex(" ").upper()

    def _authority(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self._authority_file.read_bytes())

    def renew(self, hosts: Collection[str], now: datetime | None = None) -> None:
        """Only if it must, since a browser warns anew of each certificate. Raises OSError."""
        now, names = now or datetime.now(UTC), set(map(_name, hosts))
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._folder / "lock"):
            authority, own = _read(self._authority_file, now), _read(self.file, now)
            if own:
                names |= _names_of(own)
            if not authority or not all(_may_vouch(authority, name) for name in names):
                authority, own = _write(self._authority_file, _new_authority(names, now)), None
            if not own or names != _names_of(own):
                _write(self.file, _new_certificate(authority, names, now))


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _names_of(pair: _Pair) -> set[x509.GeneralName]:
    return set(
        pair.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    )


def _may_vouch(authority: _Pair, name: x509.GeneralName) -> bool:
    constraints = authority.certificate.extensions.get_extension_for_class(x509.NameConstraints)
    permitted = constraints.value.permitted_subtrees or []
    if isinstance(name, x509.IPAddress):
        networks = (each.value for each in permitted if isinstance(each, x509.IPAddress))
        return any(name.value in ipaddress.ip_network(network) for network in networks)
    return name in permitted


def _read(path: Path, now: datetime) -> _Pair | None:
    """None if it is missing, damaged or out of date."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        content = path.read_bytes()
        certificate = x509.load_pem_x509_certificate(content)
        key = pem.load_pem_private_key(content, None)
        begins, ends = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        # A machine without a battery starts with a slow clock, which must not replace them.
        if isinstance(key, ec.EllipticCurvePrivateKey) and begins - _LIFE < now < ends - _RENEWAL:
            return _Pair(certificate, key)
    return None


def _write(path: Path, pair: _Pair) -> _Pair:
    key = pair.key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    replace_file(path, pair.certificate.public_bytes(pem.Encoding.PEM) + key, private=True)
    return pair


def _new_authority(names: Collection[x509.GeneralName], now: datetime) -> _Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    permitted: list[x509.GeneralName] = [x509.IPAddress(ipaddress.ip_network(n)) for n in _PRIVATE]
    permitted += [
        x509.IPAddress(ipaddress.ip_network(n.value)) if isinstance(n, x509.IPAddress) else n
        for n in names
    ]
    subject = _subject(f"streamsed authority {now:%Y-%m-%d %H:%M}")
    signs_certificates = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        _builder(subject, subject, key, now, _AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(True, 0), True)
        .add_extension(signs_certificates, True)
        .add_extension(x509.NameConstraints(permitted, None), True)
    )
    return _Pair(builder.sign(key, hashes.SHA256()), key)


def _new_certificate(authority: _Pair, names: Collection[x509.GeneralName], now: datetime) -> _Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = (
        _builder(_subject("streamsed page"), authority.certificate.subject, key, now, _LIFE)
        .add_extension(x509.SubjectAlternativeName(names), False)
        .add_extension(issuer_key, False)
    )
    return _Pair(builder.sign(authority.key, hashes.SHA256()), key)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    life: timedelta,
) -> x509.CertificateBuilder:
    begins, public = now - timedelta(days=1), key.public_key()
    return (
        x509.CertificateBuilder(
            issuer, subject, public, x509.random_serial_number(), begins, begins + life
        )
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
    )
