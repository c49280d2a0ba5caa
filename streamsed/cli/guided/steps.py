"""The questions, in order. Nothing is written before the end. A file that is there is edited."""

import logging
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import typer

from streamsed.alerts.senders.programs import call
from streamsed.cli.guided.asking import keeps, secret, until_it_works
from streamsed.cli.guided.hearing import choose_rooms, choose_sounds
from streamsed.cli.guided.phones import choose_people
from streamsed.config.editing import Draft
from streamsed.config.schema import VERSION
from streamsed.config.settings_files import read_settings_text
from streamsed.daemon.unit import service_unit
from streamsed.detection.settings import settings_of
from streamsed.errors import StreamsedError, UsageError
from streamsed.household.people import checked_name
from streamsed.plumbing.escaping import printable
from streamsed.plumbing.http import check_http_url
from streamsed.store.identity import living_daemons
from streamsed.web.address import network_host, qr_lines

log = logging.getLogger(__name__)

SHORTEST_PASSWORD = 8

_PORT = 8556
_NEW_FILE = f"""\
# Written by `streamsed setup`, which you can run again to change it. So can the page at /settings.
# Its addresses are secrets: keep this file to yourself.
# `streamsed check --config FILE` tries it, and `streamsed listen --config FILE` runs it.
version = {VERSION}
sensitivity = "normal"  # "high" misses less, and "low" raises fewer false alerts
"""


def run_setup(out: Path, model: str | None) -> None:
    before = read_settings_text(out) if out.exists() else ""
    draft, is_new = Draft(before if before.strip() else _NEW_FILE), not before.strip()
    if model:
        draft.set(["model"], str(Path(model).resolve()) if Path(model).is_dir() else model)
    settings_of(draft.text, out)  # a mistake in it is named before any question
    try:
        print("streamsed is an extra pair of ears, and no replacement for a certified alarm.")
        if not is_new:
            print(printable(f"This changes {out}. Enter keeps what is there."))
        print("\n1. This home")
        until_it_works(partial(_choose_name, draft))
        print("\n2. Rooms")
        source = choose_rooms(draft, out, is_new)
        print("\n3. Sounds")
        choose_sounds(draft, out, is_new, source)
        print("\n4. The page")
        _choose_page(draft)
        print("\n5. People")
        choose_people(draft)
        print("\n6. Keeping it running")
        until_it_works(partial(_choose_heartbeat, draft))
        is_running = str(out.resolve()) in [record.config_file for record in living_daemons()]
        as_service = not is_running and typer.confirm(
            "Start it now and at every boot, as a service?", False
        )
    except typer.Abort:
        print("\nStopped. No configuration was written.", file=sys.stderr)
        raise
    settings_of(draft.text, out)
    out.parent.mkdir(parents=True, exist_ok=True)
    draft.save(out, before)
    print(printable(f"Wrote {out}."))
    if is_running:
        print('streamsed is running. Reload it, or press "Use the file as it is now" at /settings.')
    elif not (as_service and _start_service(out)):
        print(printable(f"Start with: streamsed listen --config {shlex.quote(str(out))}"))
    if url := draft.get("web", "url"):
        print(printable(f"Scan this with a phone, or open {url} on it."))
        print(*qr_lines(url), sep="\n")
        print("Its browser will warn of the certificate. Go on: the page explains that.")
    elif bind := draft.get("web", "bind"):
        print(printable(f"The page is at {bind}, and the settings are under /settings."))
    if draft.get("alerts"):
        print("Once it runs, practise with: streamsed drill")


def _choose_name(draft: Draft) -> None:
    before = draft.get("name") or ""
    question = "What should messages call this home, such as Garden flat?"
    if (typed := typer.prompt(question, before, show_default=bool(before))) != before:
        draft.set(["name"], checked_name(typed))


def _choose_page(draft: Draft) -> None:
    print("In a browser, you can change the settings and look at events. Spare phones can be")
    print("microphones for other rooms, and tablets can show alarms.")
    if draft.get("web", "password"):
        wants_password = not keeps("the page's password")
    else:
        wants_password = typer.confirm("Serve the page, with a password?", True)
    if wants_password:
        draft.set(["web", "password"], until_it_works(_choose_password), is_secret=True)
        draft.set(["web", "bind"], draft.get("web", "bind") or f"127.0.0.1:{_PORT}")
    host, _, port = str(draft.get("web", "bind") or "").rpartition(":")
    is_local = host in ("", "127.0.0.1", "localhost") and not draft.get("web", "url")
    may_open = is_local and port and draft.get("web", "password")
    if may_open and typer.confirm("Open it to your home network, for phones and tablets?", False):
        draft.set(["web", "bind"], f"0.0.0.0:{port}")
        draft.set(["web", "url"], f"https://{network_host()}:{port}")
    print("Clips keep up to 30 s of each event, speech included, on this machine. With them")
    print("you can listen to each event on the page, and correct mistakes.")
    kept = bool(draft.get("clips", "enabled"))
    if typer.confirm("Keep clips?", kept) != kept:
        draft.set(["clips", "enabled"], not kept)


def _choose_password() -> str:
    if len(password := secret("The page's password")) < SHORTEST_PASSWORD:
        raise UsageError(
            f"it guards who is told of a fire, so it needs at least {SHORTEST_PASSWORD} characters"
        )
    if password != secret("The same again"):
        raise UsageError("the two differ; type them again")
    return password


def _choose_heartbeat(draft: Draft) -> None:
    if draft.get("heartbeat", "url") and keeps("the heartbeat"):
        return
    print("A dead machine sends no alert. A monitor such as healthchecks.io can tell you, if")
    print("streamsed fetches its address every minute: a heartbeat.")
    if url := secret("Its address, or Enter for none"):
        call(check_http_url("the heartbeat", url))
        print("The monitor took it.")
    draft.set(["heartbeat", "url"], url or None, is_secret=True)


def _start_service(config: Path) -> bool:
    unit = config.absolute().with_name("streamsed.service")
    try:
        if not unit.exists():
            unit.write_text(service_unit(config, is_system=False))
        for command in (
            ["systemctl", "--user", "enable", "--now", str(unit)],
            ["loginctl", "enable-linger"],
        ):
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError, StreamsedError) as error:
        log.error("the service is not set up (%s); see docs/service.md", str(error).rstrip("."))
        return False
    print("It is running, and will start at every boot.")
    return True
