"""A systemd unit that runs this installation."""

import grp
import os
import pwd
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from streamsed.config.schema import SourceSettings
from streamsed.detection.settings import gather
from streamsed.errors import UsageError

_SERVICE = """\
StartLimitIntervalSec=0

[Service]
Type=notify
WorkingDirectory={folder}
ExecStart={command}
ExecReload=/bin/kill -HUP $MAINPID
EnvironmentFile=-{secrets}
WatchdogSec=30
Restart=on-failure
RestartSec=5
# A wrong configuration does not get better by trying again.
RestartPreventExitStatus=2
NoNewPrivileges=yes
# Events are in the history, so the journal gets the log alone.
StandardOutput=null
StandardError=journal
"""

_FOR_USER = """\
# streamsed service ... > streamsed.service
# systemctl --user enable --now "$PWD/streamsed.service"
# loginctl enable-linger   # so that it runs when you are not logged in
# sudo usermod -aG audio "$USER"   # and reboot, or it loses the microphone when you log out
[Unit]
Description=streamsed sound event detector
After=pipewire-pulse.service pulseaudio.service
{service}
[Install]
WantedBy=default.target
"""

_FOR_SYSTEM = """\
# streamsed service --system ... | sudo tee /etc/systemd/system/streamsed.service
# sudo systemctl enable --now streamsed
[Unit]
Description=streamsed sound event detector
Wants=network-online.target
After=network-online.target sound.target user@{uid}.service
{service}
User={uid}
# The microphone: a sound card itself, or this user's sound server if one holds the card.
SupplementaryGroups=audio
Environment=XDG_RUNTIME_DIR=/run/user/{uid}

[Install]
WantedBy=multi-user.target
"""


def service_unit(config: Path | None, is_system: bool) -> str:
    """Refuses one that could not listen."""
    sources = list(gather(config).config.sources.values()) or [SourceSettings()]
    if any(source.input == "-" for source in sources):
        raise UsageError("a service has no standard input; give that source a microphone or a URL")
    if (
        not is_system
        and any(source.input.startswith("mic") for source in sources)
        and _lacks_audio()
    ):
        raise UsageError(
            "you are not in the group audio, so this service would lose its microphone at "
            'logout; run `sudo usermod -aG audio "$USER"` and log in again, or use --system'
        )
    arguments = ["listen", *(["--config", str(config.absolute())] if config else [])]
    user = pwd.getpwuid(int(os.environ.get("SUDO_UID", os.getuid()))) if is_system else None
    return unit_text(arguments, secrets_file(config), user)


def secrets_file(config: Path | None) -> Path:
    return (config.absolute().parent if config else Path.cwd()) / "secrets"


def _lacks_audio() -> bool:
    """Without the group, a sound card is lent only to whoever is logged in at the screen."""
    if os.getuid() == 0 or not Path("/dev/snd").exists():
        return False
    return not any(
        group.gr_name == "audio" and group.gr_gid in os.getgroups() for group in grp.getgrall()
    )


def unit_text(
    arguments: Sequence[str], secrets: Path, system_user: pwd.struct_passwd | None
) -> str:
    """It runs `streamsed` with these arguments, in the present folder."""
    # -P, or a folder named streamsed there would hide the installed package.
    words = [f'"{_literal(word)}"'.replace("$", "$$") for word in ("-Pm", "streamsed", *arguments)]
    service = _SERVICE.format(
        folder=_literal(str(Path.cwd())),
        command=" ".join([f'"{_literal(sys.executable)}"', *words]),
        secrets=_literal(str(secrets)),
    )
    if system_user:
        return _FOR_SYSTEM.format(service=service, uid=system_user.pw_uid)
    return _FOR_USER.format(service=service)


def _literal(text: str) -> str:
    if re.search(r'["\\]', text) or not text.isprintable() or text != text.strip():
        raise UsageError(f"a unit cannot hold the path {text!r}; use one with plainer characters")
    return text.replace("%", "%%")
