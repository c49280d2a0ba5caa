"""A systemd unit that runs this installation."""

import pwd
import re
import sys
from collections.abc import Sequence
from pathlib import Path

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
