"""What a newcomer chose, as a commented configuration."""

import json
from dataclasses import dataclass, field

from streamsed.config.schema import VERSION
from streamsed.web.address import network_host


@dataclass
class Answers:
    model: str
    source: str = ""
    address: str = ""
    labels: list[str] = field(default_factory=list)
    clips: bool = False
    heartbeat: str = ""
    notify: str = ""
    until_acknowledged: bool = False
    second_person: str = ""
    has_page: bool = False
    password: str = ""  # of the page, if other devices may reach it


def page_url() -> str:
    return f"https://{network_host()}:8556"


def as_toml(answers: Answers) -> str:
    labels = f"[{', '.join(map(_text, answers.labels))}]"
    notify = _text(answers.notify or "ntfys://ntfy.sh/YOUR-SECRET-TOPIC")
    second_person = _text(answers.second_person or "ntfys://ntfy.sh/THEIR-SECRET-TOPIC")
    heartbeat = _text(answers.heartbeat or "https://monitor.example/ping/YOUR-ID")
    no_alert, no_repeats, no_second, no_heartbeat, no_page = (
        "" if chosen else "# "
        for chosen in (
            answers.notify,
            answers.notify and answers.until_acknowledged,
            answers.second_person,
            answers.heartbeat,
            answers.clips or answers.has_page,
        )
    )
    page = f'{no_page}bind = "127.0.0.1:8556"'
    if answers.password:
        page = f'bind = "0.0.0.0:8556"\npassword = {_text(answers.password)}\nurl = "{page_url()}"'
    return f"""\
# Written by `streamsed setup`. Its addresses are secrets: keep this file to yourself.
# `streamsed check --config FILE` tries it, and `streamsed listen --config FILE` runs it.
version = {VERSION}
model = {_text(answers.model)}

# What to listen for; `streamsed labels` lists all.
labels = {labels}
sensitivity = "normal"  # "high" misses less, and "low" raises fewer false alerts

[sources.{json.dumps(answers.source, ensure_ascii=False)}]
input = {_text(answers.address)}

# Any Apprise URL. Alarms go out as urgent.
{no_alert}[alerts.phone]
{no_alert}notify = {notify}
{no_repeats}until_acknowledged = true  # an alarm is repeated until someone answers
{no_alert}deaf_after_s = 60  # also tell me when the source has not been heard for this long

# A second person, for an alarm that nobody has acknowledged.
{no_second}[alerts.second_person]
{no_second}notify = {second_person}
{no_second}unacknowledged_after_s = 120
{no_second}deaf_after_s = 0

# Fetched every minute while all is well, so that a monitor can tell you if this machine dies.
{no_heartbeat}[heartbeat]
{no_heartbeat}url = {heartbeat}

# Each event's sound, kept on this machine, to review and to learn from.
[clips]
enabled = {json.dumps(answers.clips)}

# The page. For other devices it needs bind = "0.0.0.0:8556", a `password` and its `url`.
[web]
{page}
"""


def _text(value: str) -> str:
    """JSON's escapes are TOML's too. The configuration would expand a ${."""
    return json.dumps(value.replace("${", "$${"), ensure_ascii=False).replace("\x7f", r"\u007f")
