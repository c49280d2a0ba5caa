"""The people who are alerted: each is an alert with `notify`."""

import secrets
from typing import NamedTuple
from urllib.parse import quote

from streamsed.alerts.senders.addresses import PUBLIC_NTFY, ntfy_addresses, split_service_url
from streamsed.alerts.senders.pushover import rings_until_answered
from streamsed.audio.sources.choice import unused_name
from streamsed.config.editing import Draft
from streamsed.config.schema import AlertSettings
from streamsed.errors import UsageError
from streamsed.plumbing.names import MAX_NAME_LENGTH, label_for

SECOND_AFTER_S = 120


class Person(NamedTuple):
    """What a form shows of one, and can change."""

    name: str
    sounds: tuple[str, ...]
    quiet: tuple[str, str] | None  # from and until
    after_s: float  # 0 to be told at once, and else only if nobody has answered by then
    hears_problems: bool


class Subscription(NamedTuple):
    """What the ntfy app asks for."""

    server: str
    topic: str

    @property
    def link(self) -> str:
        """It opens the app on Android."""
        scheme, _, host = self.server.partition("://")
        return f"ntfy://{host}/{self.topic}" + ("" if scheme == "https" else "?secure=false")


def person_from(name: str, alert: AlertSettings, sounds: tuple[str, ...]) -> Person:
    quiet = None
    if len(alert.hours) == 1:
        begin, end = (
            each.strip().zfill(5) for each in alert.hours[0].replace("\u2013", "-").split("-")
        )
        quiet = end.replace("24:", "00:"), begin
    hears_problems = alert.problems and alert.deaf_after_s > 0
    return Person(name, sounds, quiet, alert.unacknowledged_after_s, hears_problems)


def checked_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not any(map(str.isalnum, name)) or len(name) > MAX_NAME_LENGTH:
        raise UsageError(f"a name needs a letter or a digit, and can have up to {MAX_NAME_LENGTH}")
    return name


def new_ntfy_url(server: str, is_iphone: bool) -> str:
    """With a fresh topic, unless the `server`'s address has one. It is empty for the public one."""
    url = split_service_url(server if "://" in server else f"https://{server or 'ntfy.sh'}")
    schemes = {"http": "ntfy", "https": "ntfys", "ntfy": "ntfy", "ntfys": "ntfys"}
    if url.scheme not in schemes or not url.host or url.options or len(url.targets) > 1:
        raise UsageError("give the server's address like https://ntfy.example.org")
    topic = url.targets[0] if url.targets else f"streamsed-{secrets.token_hex(8)}"
    login = ":".join(quote(part, safe="") for part in (url.user, url.password) if part)
    address = f"{schemes[url.scheme]}://{login}{'@' if login else ''}{url.host}/{topic}"
    is_upstream = is_iphone and url.host.lower() != "ntfy.sh"
    return f"{address}?upstream=yes" if is_upstream else address


def service_url(typed: str) -> str:
    """Pushover rings until it is answered only at its emergency priority."""
    url, typed = split_service_url(typed), typed.strip()
    if not url.scheme:
        raise UsageError("give the service's Apprise URL, such as pover://USER@TOKEN")
    if url.scheme == "pover" and "priority" not in url.options:
        return f"{typed}{'&' if '?' in typed else '?'}priority=emergency"
    return typed


def subscription_of(notify: str) -> Subscription | None:
    url = split_service_url(notify)
    return Subscription(*ntfy_addresses("its URL", url)[0][:2]) if url.is_ntfy else None


def has_a_button(notify: str) -> bool:
    url = split_service_url(notify)
    return url.is_ntfy or (url.scheme == "pover" and rings_until_answered(url))


def free_name(draft: Draft, typed: str, but: str | None = None) -> str:
    """One that no alert has, `but` perhaps this one."""
    name = checked_name(typed)
    for key, own in (draft.get("alerts") or {}).items():
        if key != but and own.get("name", key.replace("_", " ")).casefold() == name.casefold():
            raise UsageError(f"{name} is there already; choose another name")
    return name


def add_person(draft: Draft, name: str, notify: str, is_second: bool, persists: bool) -> str:
    """Returns the name of their alert. With `persists`, an alarm repeats until it is answered."""
    name = free_name(draft, name)
    key = unused_name(label_for(name), draft.get("alerts") or ())
    draft.set(["alerts", key, "name"], name)
    draft.set(["alerts", key, "notify"], notify, is_secret=True)
    draft.set(["alerts", key, "unacknowledged_after_s"], SECOND_AFTER_S if is_second else None)
    draft.set(["alerts", key, "until_acknowledged"], True if persists and not is_second else None)
    return key


def change_person(draft: Draft, key: str, before: Person, after: Person) -> None:
    """Only what differs is written, so that all else stays as its author put it."""

    def put(setting: str, value: object) -> None:
        draft.set(["alerts", key, setting], value)

    if after.name != before.name:
        put("name", free_name(draft, after.name, key))
    if after.sounds != before.sounds:
        if not after.sounds:
            raise UsageError("tick at least one sound, or pause this person")
        # With a list of labels, `true` would repeat every doorbell until it is answered.
        written = draft.get("alerts", key)
        if written.get("until_acknowledged") and not written.get("labels"):
            put("until_acknowledged", "urgent")
        put("labels", sorted(after.sounds))
    if after.quiet != before.quiet:
        put("hours", after.quiet and [f"{after.quiet[1]}-{after.quiet[0]}"])
    if after.after_s != before.after_s:
        put("unacknowledged_after_s", round(after.after_s) or None)
    if after.hears_problems != before.hears_problems:
        put("problems", None if after.hears_problems else False)
        if draft.get("alerts", key, "deaf_after_s") == 0:
            put("deaf_after_s", None)


def phone_steps(is_iphone: bool, server: str = PUBLIC_NTFY) -> list[str]:
    """What makes ntfy ring a muted phone. None of it is on at first."""
    if not is_iphone:
        return [
            'In ntfy\'s settings, switch on "Keep alerting for highest priority". Nothing else '
            "sounds on a muted phone.",
            'Open the topic, and switch on "Instant delivery" in its menu. Without it, a sleeping '
            "phone can be minutes late.",
            'In Android\'s settings for ntfy, let its "Max priority" notifications override Do '
            "Not Disturb.",
        ]
    steps = [
        "Update ntfy to version 1.8 or later, and allow its notifications.",
        'Switch on critical alerts in ntfy\'s settings, and allow "Critical Alerts" in the '
        "iPhone's settings for ntfy. Nothing else passes the mute switch.",
    ]
    if server != PUBLIC_NTFY:
        steps.append(
            'On your ntfy server, set upstream-base-url: "https://ntfy.sh". Without it, an iPhone '
            "is not woken. Its messages then count towards ntfy.sh's 250 a day."
        )
    return steps
