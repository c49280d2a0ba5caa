"""The page's own certificate, from an authority that a phone can safely be told to trust.

The authority signs twenty years of certificates for this machine at once, and its key is never
stored. Name constraints would not do, since Android ignores them on an authority that a user adds.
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

_LIFE = timedelta(days=397)  # Apple takes 825 from a private authority, and 398 from any
_AUTHORITY_LIFE = timedelta(days=7300)
_RENEWAL = timedelta(days=30)


class _Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


class _Series(NamedTuple):
    authority: x509.Certificate
    certificates: list[x509.Certificate]  # each begins before the one before it ends
    key: ec.EllipticCurvePrivateKey  # theirs


class OwnCertificate:
    """`series.pem` holds all. The other two files are copied from it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._series_file = folder, folder / "series.pem"
        self.file, self._authority_file = folder / "page.pem", folder / "authority.pem"

    def authority_der(self) -> bytes:
        return self._authority().public_bytes(pem.Encoding.DER)

    def fingerprint(self) -> str:
        return self._authority().fingerprint(hashes.SHA256()).hex(" ").upper()

    def _authority(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self._authority_file.read_bytes())

    def renew(
        self, hosts: Collection[str], addresses: Collection[str] = (), now: datetime | None = None
    ) -> None:
        """Raises OSError. A new authority must be installed on every phone, so one is made only
        for a new host, or when the machine has none of its earlier `addresses` left."""
        now, needed = now or datetime.now(UTC), set(map(_name, hosts))
        offered = set(map(_name, addresses))
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._folder / "lock"):
            series = self._stored_series() or self._first_series(needed | offered, now)
            names = _names_of(series.certificates[0])
            is_elsewhere = offered and offered.isdisjoint(names)
            if is_elsewhere or not needed <= names or not _present(series, now):
                series = _new_series(_new_authority(now), names | needed | offered, now)
            certificate = _present(series, now) or series.certificates[0]
            _write(self._series_file, [series.authority, *series.certificates], series.key)
            _write(self.file, [certificate], series.key)
            _write(self._authority_file, [series.authority])

    def _stored_series(self) -> _Series | None:
        certificates, key = _read(self._series_file)
        return _Series(certificates[0], certificates[1:], key) if key and certificates[1:] else None

    def _first_series(self, names: set[x509.GeneralName], now: datetime) -> _Series:
        """An earlier release kept its authority's key. That signs once more, for what it had."""
        (authorities, key), (pages, _) = _read(self._authority_file), _read(self.file)
        if key and pages:
            return _new_series(_Pair(authorities[0], key), _names_of(pages[0]), now)
        return _new_series(_new_authority(now), names, now)


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _names_of(certificate: x509.Certificate) -> set[x509.GeneralName]:
    return set(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)


def _present(series: _Series, now: datetime) -> x509.Certificate | None:
    """A machine without a battery starts with a slow clock, which gets the first one."""
    good = (each for each in series.certificates if now < each.not_valid_after_utc - _RENEWAL)
    return next(good, None)


def _read(path: Path) -> tuple[list[x509.Certificate], ec.EllipticCurvePrivateKey | None]:
    """Nothing if it is missing, damaged or without a key."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        content = path.read_bytes()
        key = pem.load_pem_private_key(content, None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return x509.load_pem_x509_certificates(content), key
    return [], None


def _write(
    path: Path, certificates: list[x509.Certificate], key: ec.EllipticCurvePrivateKey | None = None
) -> None:
    content = b"".join(each.public_bytes(pem.Encoding.PEM) for each in certificates)
    if key:
        content += key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    if not path.exists() or path.read_bytes() != content:
        replace_file(path, content, private=True)


def _new_authority(now: datetime) -> _Pair:
    key = ec.generate_private_key(ec.SECP256R1())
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
    )
    return _Pair(builder.sign(key, hashes.SHA256()), key)


def _new_series(authority: _Pair, names: Collection[x509.GeneralName], now: datetime) -> _Series:
    key, certificates = ec.generate_private_key(ec.SECP256R1()), list[x509.Certificate]()
    issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    while not certificates or now + _LIFE < authority.certificate.not_valid_after_utc:
        certificates.append(
            _builder(_subject("streamsed page"), authority.certificate.subject, key, now, _LIFE)
            .add_extension(x509.SubjectAlternativeName(names), False)
            .add_extension(issuer_key, False)
            .sign(authority.key, hashes.SHA256())
        )
        now += _LIFE - 2 * _RENEWAL
    return _Series(authority.certificate, certificates, key)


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
