"""The questions on rooms and sounds."""

import secrets
import sys
from functools import partial
from pathlib import Path

import numpy as np
import typer

from streamsed.audio.conditioning import level_dbfs
from streamsed.audio.dead_input import DeadInputDetector
from streamsed.audio.sources.base import Source, record
from streamsed.audio.sources.choice import open_source
from streamsed.audio.sources.listing import free_microphones
from streamsed.cli.guided.asking import choose, keeps, secret, until_it_works
from streamsed.cli.recording import record_examples
from streamsed.config.editing import Draft
from streamsed.config.loading import parse_config
from streamsed.config.paths import data_folder
from streamsed.config.schema import Compute, Config, SourceSettings
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import check_labels, resolve
from streamsed.detection.settings import settings_of
from streamsed.errors import StreamsedError
from streamsed.household import rooms
from streamsed.household.sounds import sounds_of
from streamsed.model.folder import ALARM, ALARMS, SMOKE_ALARM, Model, load_model
from streamsed.plumbing.names import split_labels, spoken
from streamsed.teaching.teach import Home, teach
from streamsed.units import Floats

_LEVEL_S, _TRIAL_S, _EXAMPLE_S = 4, 20, 6
# What the user sounds, the labels that count as hearing it, and the one that it is taught like.
_TRIALS = (("alarm", ALARMS, ALARM), ("doorbell", ("doorbell",), "doorbell"))


def choose_rooms(draft: Draft, path: Path, is_new: bool) -> Source | None:
    """Returns the first source that was added, on which sounds can be tried."""
    if not is_new and not draft.get("sources") and keeps("the default microphone"):
        rooms.add_room(draft, "mic", "mic")
    else:
        for name in draft.get("sources") or ():
            until_it_works(partial(_keep_or_remove, draft, path, name))
    added = []
    while not draft.get("sources") or typer.confirm("Add another room?", False):
        address, source = until_it_works(_choose_source)
        rooms.add_room(draft, until_it_works(partial(_choose_name, draft)), address)
        added.append(source)
    return added[0] if added else None


def _keep_or_remove(draft: Draft, path: Path, name: str) -> None:
    if not keeps(name):
        rooms.remove_room(draft, parse_config(draft.text, path, ()), name)


def _choose_name(draft: Draft) -> str:
    taken = draft.get("sources") or ()
    return rooms.free_room_name(
        typer.prompt("Which room is it in?", None if taken else "home"), taken
    )


def _choose_source() -> tuple[str, Source]:
    if not (microphones := free_microphones()):
        print("No free microphone was found. `streamsed devices` says why.")
    chosen = choose([*microphones.values(), "A camera or another stream"])
    if chosen < len(microphones):
        address = [*microphones][chosen]
    else:
        address = rooms.checked_camera(secret("Its rtsp:// or http:// address"))
    source = open_source("setup", SourceSettings(input=address)).source
    print("Make some noise, and watch the level.")
    samples = np.concatenate([_shown(block) for block in record(source, _LEVEL_S)])
    print(f"\rThe level was {level_dbfs(samples):.0f} dBFS.".ljust(60))
    fault = DeadInputDetector(_LEVEL_S - 1).push(samples)
    if fault and not typer.confirm(f"{fault.capitalize()}. Use it all the same?", False):
        raise StreamsedError("choose another source, or the same one once it is mended")
    return address, source


def _shown(block: Floats) -> Floats:
    if sys.stdout.isatty():
        level = float(level_dbfs(block))
        bar = "#" * round(np.clip(level + 80, 0, 80) / 2)
        print(f"\r  [{bar:40}] {level:4.0f} dBFS", end="", flush=True)
    return block


def choose_sounds(draft: Draft, path: Path, is_new: bool, source: Source | None) -> None:
    settings = settings_of(draft.text, path)
    spec = settings.model.spec
    before = [label for label, sound in sounds_of(settings).items() if sound.is_on]
    usual = [label for label in before if spec.traits[label].prominent or not is_new]
    print(f"It knows: {', '.join(spec.names)}.")
    labels = until_it_works(partial(_choose_labels, spec.names, usual))
    if is_new or {*labels} != {*before}:
        others = [label for label in draft.get("labels") or () if label not in spec.names]
        draft.set(["labels"], [*labels, *others])
        for label in {*labels} ^ {*before}:
            draft.remove(["rules", label, "enabled"])
    for sound, heard_as, like in _TRIALS:
        if source and {*heard_as} & {*labels}:
            until_it_works(partial(_try_sound, sound, heard_as, like, source, draft))


def _choose_labels(known: list[str], usual: list[str]) -> list[str]:
    labels = split_labels(typer.prompt("Which should it listen for?", ", ".join(usual)), known)
    labels = [label if label in known else label.lower().replace(" ", "_") for label in labels]
    check_labels(labels or [""], known)
    if SMOKE_ALARM in labels and ALARM in {*known} - {*labels}:
        print("Added alarm, which hears the makes that smoke_alarm misses.")
        labels.append(ALARM)
    return labels


def _try_sound(
    sound: str, labels: tuple[str, ...], like: str, source: Source, draft: Draft
) -> None:
    own = f"my_{sound}"
    while typer.confirm(f"Try your {sound} now?", True):
        model = load_model(draft.get("model") or Config().model)
        print(f"Sound it, and keep it going until it is heard, or for {_TRIAL_S} s.", flush=True)
        heard = _listen_for({*labels, own}, source, model)
        if found := heard & {*labels, own}:
            print(f"\rHeard: {', '.join(map(spoken, sorted(found)))}.".ljust(60))
            return
        instead = f" It was taken for: {', '.join(sorted(heard))}." if heard else ""
        print(f"\rYour {sound} was not heard.{instead}".ljust(60))
        if own not in model.spec.names and typer.confirm("Teach it, from five examples?", True):
            draft.set(["model"], str(_taught(own, like, source, model)))
            draft.set(["labels"], draft.get("labels") and [*draft.get("labels"), own])


def _listen_for(labels: set[str], source: Source, model: Model) -> set[str]:
    pipeline, heard = open_pipeline(model, Compute(device="cpu"), resolve(model.spec)), set()
    for block in record(source, _TRIAL_S):
        heard |= {change.label for change in pipeline.push(_shown(block)).changes}
        if heard & labels:
            break
    return heard


def _taught(name: str, like: str, source: Source, model: Model) -> Path:
    """A label of its own leaves the general one as it is, and is as urgent."""
    out = data_folder() / "models" / secrets.token_hex(4)
    room_tone, examples = record_examples(name, model, source, _EXAMPLE_S)
    print("Learning it. This takes some seconds.", flush=True)
    teach(model, name, examples, [], out, Home(room_tone), model.spec.traits.get(like))
    return out
