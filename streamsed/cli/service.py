import grp
import logging
import os
import pwd
from pathlib import Path
from typing import Annotated

from typer import Option

from streamsed.cli import options
from streamsed.errors import UsageError

log = logging.getLogger(__name__)


def service(
    config: options.Config = None,
    system: Annotated[
        bool, Option("--system/--user", help="A system service, or a service of your login.")
    ] = False,
) -> None:
    """Print a systemd unit for this installation and configuration.

    Its first lines say how to install it. Either kind runs as you.
    """
    from streamsed.config.loading import variables_of
    from streamsed.config.schema import SourceSettings
    from streamsed.daemon.unit import unit_text
    from streamsed.detection.settings import gather

    sources = list(gather(config).config.sources.values()) or [SourceSettings()]
    if any(source.input == "-" for source in sources):
        raise UsageError("a service has no standard input; give that source a microphone or a URL")
    arguments = ["listen", *(["--config", str(config.absolute())] if config else [])]
    secrets = (config.absolute().parent if config else Path.cwd()) / "secrets"
    user = pwd.getpwuid(int(os.environ.get("SUDO_UID", os.getuid()))) if system else None
    if not system and any(source.input.startswith("mic") for source in sources) and _lacks_audio():
        raise UsageError(
            "you are not in the group audio, so this service would lose its microphone at "
            'logout; run `sudo usermod -aG audio "$USER"` and log in again, or use --system'
        )
    print(unit_text(arguments, secrets, user), end="")
    if config and (names := variables_of(config)):
        lines = ", ".join(f"{name}=..." for name in names)
        log.info("the service reads %s from %s; give that file mode 600", lines, secrets)


def _lacks_audio() -> bool:
    """Without the group, a sound card is lent only to whoever is logged in at the screen."""
    if os.getuid() == 0 or not Path("/dev/snd").exists():
        return False
    return not any(
        group.gr_name == "audio" and group.gr_gid in os.getgroups() for group in grp.getgrall()
    )
