"""The questions, in order. A mistake asks again, and nothing is written before the end."""

import logging
import secrets
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import typer

from streamsed.alerts.senders.choice import open_senders
from streamsed.alerts.senders.programs import call
from streamsed.audio.conditioning import level_dbfs
from streamsed.audio.dead_input import DeadInputDetector
from streamsed.audio.sources.base import Source, record
from streamsed.audio.sources.choice import open_source
from streamsed.audio.sources.microphone import input_devices
from streamsed.audio.sources.portaudio import import_sounddevice
from streamsed.cli.guided.answers import Answers, as_toml, page_url
from streamsed.cli.recording import record_examples
from streamsed.config.paths import data_folder
from streamsed.config.schema import AlertSettings, Compute, SourceSettings
from streamsed.daemon.trial import send_test
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import check_labels, resolve
from streamsed.errors import StreamsedError, UsageError
from streamsed.model.folder import load_model
from streamsed.plumbing.escaping import printable
from streamsed.plumbing.files import replace_file
from streamsed.plumbing.http import check_http_url
from streamsed.plumbing.names import check_name, split_labels, spoken
from streamsed.teaching.teach import Home, teach
from streamsed.units import Floats
from streamsed.web.address import qr_lines

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_LEVEL_S, _TRIAL_S, _EXAMPLE_S = 4, 20, 6
# (what the user sounds, the labels that count as hearing it)
_TRIALS = (("alarm", ("smoke_alarm", "co_alarm", "alarm")), ("doorbell", ("doorbell",)))


def run_setup(out: Path, model: str) -> None:
    loaded = load_model(model)
    answers = Answers(str(loaded.folder.resolve()) if Path(model).is_dir() else model)
    try:
        out = _free_path(out)
        print("streamsed is an extra pair of ears, and no replacement for a certified alarm.")
        print("\n1. What to listen to")
        source = _until_it_works(partial(_choose_source, answers))
        answers.source = _until_it_works(
            lambda: check_name("source", typer.prompt("Which room is it in?", "home").strip())
        )
        print("\n2. What to listen for")
        answers.labels = _until_it_works(partial(_choose_labels, answers.model))
        for sound, labels in _TRIALS:
            if {*labels} & {*answers.labels}:
                _until_it_works(partial(_try_sound, sound, labels, source, answers))
        print("\n3. Clips")
        print("Clips keep up to 30 s of each event, speech included, on this machine. With them")
        print("you can look at each event on the review page, and correct mistakes.")
        answers.clips = typer.confirm("Keep clips?", False)
        print("\n4. Spare phones and tablets")
        print("In a browser, they can be microphones for other rooms, and displays for alarms.")
        if typer.confirm("Open the page to your home network, with a password?", False):
            answers.password = _until_it_works(_choose_password)
        print("\n5. Your phone")
        urgent = bool({*answers.labels} & {*load_model(answers.model).spec.urgent})
        answers.notify = _until_it_works(partial(_choose_phone, "your", urgent))
        if not answers.notify:
            print("Nobody will be told of anything until you add an alert.")
        elif urgent:
            _choose_persistence(answers)
        print("\n6. A heartbeat")
        print("A dead machine sends no alert. A monitor such as healthchecks.io can tell you, if")
        print("streamsed fetches its address every minute.")
        answers.heartbeat = _until_it_works(_choose_heartbeat)
    except typer.Abort:
        print("\nStopped. No configuration was written.", file=sys.stderr)
        raise
    out.parent.mkdir(parents=True, exist_ok=True)
    replace_file(out, as_toml(answers).encode(), private=True)
    print(printable(f"Wrote {out}. Start with: streamsed listen --config {shlex.quote(str(out))}"))
    if answers.password:
        print(f"Then scan this with a phone, or open {(url := page_url())} on it.")
        print(*qr_lines(url), sep="\n")
        print("Its browser will warn of the certificate. Go on: the page explains that.")
    elif answers.clips or answers.has_page:
        print("The review page is then at http://127.0.0.1:8556")


def _until_it_works(step: Callable[[], Answer]) -> Answer:
    while True:
        try:
            return step()
        except StreamsedError as error:
            log.error("%s", error)


def _secret(question: str) -> str:
    """Not echoed, since it may hold a password."""
    answer = typer.prompt(question, "", show_default=False, hide_input=sys.stdin.isatty())
    return str(answer).strip()


def _free_path(out: Path) -> Path:
    while out.is_dir() or (out.exists() and not typer.confirm(f"{out} exists. Replace it?", False)):
        out = Path(typer.prompt("Which file instead?").strip()).expanduser()
    return out


def _choose_source(answers: Answers) -> Source:
    try:
        devices = sorted(input_devices(import_sounddevice()), key=lambda each: not each.default)
    except StreamsedError as error:
        log.warning("%s", error)
        devices = []
    choices = [*(printable(device.name) for device in devices), "A camera or another stream"]
    for number, choice in enumerate(choices, 1):
        print(f"  {number}  {choice}")
    chosen = typer.prompt("Which one?", 1, type=int)
    if not 1 <= chosen <= len(choices):
        raise UsageError(f"give a number from 1 to {len(choices)}")
    if chosen <= len(devices):
        # A card's number changes between boots.
        name = devices[chosen - 1].name
        short = name.partition(" (hw:")[0]
        answers.address = f"mic:{short if sum(short in d.name for d in devices) == 1 else name}"
    else:
        answers.address = _secret("Its rtsp:// or http:// address (not shown as you type)")
        if "://" not in answers.address:
            raise UsageError("give an address such as rtsp://user:password@camera.local/stream")
    source = open_source("setup", SourceSettings(input=answers.address)).source
    print("Make some noise, and watch the level.")
    parts = [_shown(block) for block in record(source, _LEVEL_S)]
    samples = np.concatenate(parts)
    print(f"\rThe level was {level_dbfs(samples):.0f} dBFS.".ljust(60))
    fault = DeadInputDetector(_LEVEL_S - 1).push(samples)
    if fault and not typer.confirm(f"{fault.capitalize()} Use it all the same?", False):
        raise StreamsedError("choose another source, or the same one once it is mended")
    return source


def _shown(block: Floats) -> Floats:
    if sys.stdout.isatty():
        level = float(level_dbfs(block))
        bar = "#" * round(np.clip(level + 80, 0, 80) / 2)
        print(f"\r  [{bar:40}] {level:4.0f} dBFS", end="", flush=True)
    return block


def _choose_labels(model: str) -> list[str]:
    spec = load_model(model).spec
    print(f"It knows: {', '.join(spec.names)}.")
    usual = ", ".join(name for name, traits in spec.traits.items() if traits.prominent)
    labels = split_labels(typer.prompt("Which should alert you?", usual), spec.names)
    labels = [label if label in spec.names else label.lower().replace(" ", "_") for label in labels]
    check_labels(labels or [""], spec.names)
    if "smoke_alarm" in labels and "alarm" in {*spec.names} - {*labels}:
        print("Added alarm, which hears the makes that smoke_alarm misses.")
        labels.append("alarm")
    return labels


def _try_sound(sound: str, labels: tuple[str, ...], source: Source, answers: Answers) -> None:
    own = f"my_{sound}"
    while typer.confirm(f"Try your {sound} now?", True):
        print(f"Sound it, and keep it going until it is heard, or for {_TRIAL_S} s.", flush=True)
        heard = _listen_for({*labels, own}, source, answers.model)
        if found := heard & {*labels, own}:
            print(f"\rHeard: {', '.join(map(spoken, sorted(found)))}.".ljust(60))
            return
        instead = f" It was taken for: {', '.join(sorted(heard))}." if heard else ""
        print(f"\rYour {sound} was not heard.{instead}".ljust(60))
        if own not in answers.labels and typer.confirm("Teach it, from five examples?", True):
            _teach(own, labels[-1], source, answers)


def _listen_for(labels: set[str], source: Source, model_name: str) -> set[str]:
    model = load_model(model_name)
    pipeline, heard = open_pipeline(model, Compute(device="cpu"), resolve(model.spec)), set()
    for block in record(source, _TRIAL_S):
        heard |= {change.label for change in pipeline.push(_shown(block)).changes}
        if heard & labels:
            break
    return heard


def _teach(name: str, like: str, source: Source, answers: Answers) -> None:
    """A label of its own leaves the general one as it is, and is as urgent."""
    model, out = load_model(answers.model), data_folder() / "models" / secrets.token_hex(4)
    room_tone, examples = record_examples(name, model, source, _EXAMPLE_S)
    print("Learning it. This takes some seconds.", flush=True)
    teach(model, name, examples, [], out, Home(room_tone), model.spec.traits.get(like))
    answers.model = str(out)
    answers.labels.append(name)


def _choose_persistence(answers: Answers) -> None:
    """ntfy has a button for the answer. Other services need the review page."""
    if not answers.notify.lower().startswith("ntfy"):
        print(
            "With this service, you acknowledge an alarm on the review page or in Home Assistant."
        )
        if not answers.password:
            print("docs/devices.md says how to reach the page from a phone.")
        answers.has_page = True
    else:
        print("An alarm's notification has a button with which to acknowledge it.")
    answers.until_acknowledged = typer.confirm(
        "Repeat an alarm until someone does so?", bool(answers.password) or not answers.has_page
    )
    if typer.confirm("Alert a second person if nobody has after two minutes?", False):
        answers.second_person = _until_it_works(partial(_choose_phone, "their", True))


def _choose_phone(whose: str, urgent: bool) -> str:
    print("  1  The ntfy app, through the public server ntfy.sh")
    print("  2  Another service, by its Apprise URL (Pushover, Telegram, email, your own ntfy)")
    print("  3  None for now")
    match typer.prompt("Which one?", type=int):
        case 1:
            topic = f"streamsed-{secrets.token_hex(8)}"
            url = f"ntfys://ntfy.sh/{topic}"
            print(f"Install ntfy on {whose} phone, and subscribe to the topic {topic}")
        case 2:
            url = _secret("Its URL (not shown as you type)")
        case 3:
            return ""
        case _:
            raise UsageError("give 1, 2 or 3")
    open_senders("phone", alert := AlertSettings(notify=url))
    if urgent:
        print(f"An alarm must get through at night. Mute {whose} phone, switch Do Not Disturb on,")
        print("and lock it.")
    typer.prompt("Press Enter to send a test", "", show_default=False)
    while True:
        send_test("phone", alert, None, urgent)
        noticed = "vibrate, flash or ring, though muted" if urgent else "show it"
        if typer.confirm(f"A test was sent. Did {whose} phone {noticed}?", True):
            return url
        print(
            "Allow the app's notifications, and let its highest priority override Do Not Disturb."
        )
        print("On an iPhone, ntfy cannot pass the mute switch; Pushover's critical alerts can.")
        if not typer.confirm("Send another?", True):
            raise StreamsedError("choose another service, or none for now")


def _choose_password() -> str:
    password = _secret("The page's password (not shown as you type)")
    if not password or password != _secret("The same again"):
        raise UsageError("the two differ, or are empty; type them again")
    return password


def _choose_heartbeat() -> str:
    if url := _secret("Its address (not shown as you type), or Enter for none"):
        call(check_http_url("the heartbeat", url))
        print("The monitor took it.")
    return url
