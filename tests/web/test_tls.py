"""HTTPS, with the daemon's own certificate and with a user's."""

import http.client
import socket
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509 import verification

from streamsed.config.schema import WebSettings
from streamsed.web.address import open_address
from streamsed.web.certificate import (
    OwnCertificate,
    _new_authority,
    _new_series,
    _Pair,
    _read,
    _write,
)
from streamsed.web.transport import Tls
from testbed import sounds
from testbed.pages import attach_page, own_authority, with_page
from testbed.processes import free_endpoint, run, until

TLS = 'web = {tls = true, password = "hunter2"}\n'


def plainly(daemon, path, method="GET"):
    connection = http.client.HTTPConnection(daemon.url.removeprefix("https://"))
    connection.request(method, path)
    response = connection.getresponse()
    connection.close()
    return response


def test_beyond_loopback_it_speaks_tls_unless_told_not_to(monkeypatch):
    create_server = socket.create_server
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: create_server(("127.0.0.1", 0)))
    for settings, expected in (
        (WebSettings("0.0.0.0:0", "x", "http://pi.local:8556"), (True, "https://pi.local:8556")),
        (
            WebSettings("0.0.0.0:0", "x", "https://proxy.example", False),
            (False, "https://proxy.example"),
        ),
        (WebSettings(0), (False, None)),
    ):
        address = open_address(settings)
        address.listener.close()
        assert (address.has_tls, address.public) == expected


def test_plain_http_leads_to_https_and_only_acknowledges(processes, receiver):
    alert = f'alerts.hub = {{webhook = "{receiver.url}", send = "incidents"}}'
    daemon = with_page(processes, config=TLS + alert)
    with socket.create_connection(
        ("127.0.0.1", int(daemon.url.rpartition(":")[2]))
    ):  # says nothing
        assert plainly(daemon, "/wall?a=1").headers["Location"] == f"{daemon.url}/wall?a=1"
    assert plainly(daemon, "/login", "POST").status == 307
    assert "secure" in daemon.ask("/login", {"password": "hunter2"}).headers["Set-Cookie"].lower()
    authority = x509.load_der_x509_certificate(daemon.ask("/trust/streamsed.crt").body)
    assert authority == x509.load_pem_x509_certificate(own_authority().read_bytes())
    assert daemon.log().rpartition("authority is ")[2][:95] in daemon.ask("/trust").text
    assert own_authority().stat().st_mode & 0o077 == 0
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    url = until(lambda: receiver.taken)[0]["acknowledge"]
    assert (
        plainly(daemon, url.removeprefix(daemon.url.replace("https", "http")), "POST").status == 200
    )
    until(lambda: receiver.taken[-1]["acknowledged_by"])
    assert "Traceback" not in daemon.log()


def test_a_users_own_certificate_is_used_and_a_wrong_one_named(processes, certificate, tmp_path):
    config = f'web = {{cert_file = "{certificate.file}", key_file = "{certificate.key}"}}'
    daemon = processes.piped_daemon("--web", "0", config=config)
    attach_page(daemon, certificate.authority)
    assert daemon.ask("/").status == 200 and not own_authority().exists()
    for file, cause in (
        (certificate.file, "no certificate with its key"),
        ("gone", "No such file"),
    ):
        (tmp_path / "c.toml").write_text(f'web = {{bind = 0, cert_file = "{file}"}}')
        arguments = "--config", tmp_path / "c.toml", "--bind", free_endpoint()
        assert cause in run("listen", "-", *arguments, code=1).stderr


def test_a_disk_that_cannot_take_the_certificate_costs_no_alert(processes, receiver):
    own_authority().parent.parent.mkdir(parents=True, exist_ok=True)
    own_authority().parent.write_text("in the way of the folder")
    config = TLS + f'alerts.hub.webhook = "{receiver.url}"'
    daemon = processes.piped_daemon("--web", "0", config=config)
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    until(lambda: any(body.get("label") == "smoke_alarm" for body in receiver.taken))
    assert "cannot keep the page's certificate" in daemon.log()


def test_the_certificate_is_a_problem_until_it_can_be_written():
    own_authority().parent.parent.mkdir(parents=True, exist_ok=True)
    own_authority().parent.write_text("in the way of the folder")
    address = open_address(settings := WebSettings(0, tls=True))
    address.listener.close()
    tls = Tls(settings, address)
    assert [failure.name for failure in tls.failures()] == ["the page's certificate"]
    own_authority().parent.unlink()
    tls.tick()
    assert tls.context and not tls.failures()


def test_the_certificate_is_renewed_only_when_it_must_be_and_keeps_its_authority(tmp_path):
    own, now = OwnCertificate(tmp_path), datetime.now(UTC)

    def renewed(*hosts, addresses=("192.168.1.5",), days=0):
        own.renew(["pi.local", *hosts], addresses, then := now + timedelta(days=days))
        authority = x509.load_der_x509_certificate(own.authority_der())
        page = x509.load_pem_x509_certificate(own.file.read_bytes())
        policy = verification.PolicyBuilder().store(verification.Store([authority])).time(then)
        policy.build_server_verifier(x509.DNSName("pi.local")).verify(page, [])
        assert page.not_valid_after_utc - page.not_valid_before_utc < timedelta(days=398)
        return page, authority

    first, authority = renewed()
    assert renewed(days=300, addresses=["10.8.0.2", "192.168.1.5"]) == (first, authority)
    assert renewed(addresses=[]) == (first, authority)
    assert {renewed(days=days)[1] for days in range(0, 6800, 97)} == {authority}
    own.file.write_text("damaged")
    assert renewed(days=380)[1] == authority
    moved = renewed(addresses=["192.168.1.6"])[1]
    assert len({authority, moved, renewed("other.example")[1], renewed(days=7400)[1]}) == 4


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_no_stored_key_can_vouch_for_another_site(tmp_path, is_upgraded):
    own, now = OwnCertificate(tmp_path / "tls"), datetime.now(UTC)
    if is_upgraded:  # release 0.3 kept the authority with its key
        earlier, names = _new_authority(now), [x509.DNSName("pi.local")]
        series = _new_series(earlier, names, now)
        own.file.parent.mkdir()
        _write(own.file, series.certificates[:1], series.key)
        _write(own.file.with_name("authority.pem"), [earlier.certificate], earlier.key)
    own.renew(["pi.local"])
    authority = x509.load_der_x509_certificate(own.authority_der())
    assert not is_upgraded or authority == earlier.certificate
    stored = [_read(path) for path in own.file.parent.iterdir()]
    keys = [key for _, key in stored if key]
    assert keys and all(key.public_key() != authority.public_key() for key in keys)
    page = x509.load_pem_x509_certificate(own.file.read_bytes())
    forged = _new_series(_Pair(page, keys[0]), [name := x509.DNSName("bank.example")], now)
    policy = verification.PolicyBuilder().store(verification.Store([authority]))
    with pytest.raises(verification.VerificationError):
        policy.build_server_verifier(name).verify(forged.certificates[0], [page])
