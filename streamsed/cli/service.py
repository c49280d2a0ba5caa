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
    from streamsed.daemon.unit import unit_text
    from streamsed.detection.settings import gather

    if any(source.input == "-" for source in gather(config).config.sources.values()):
        raise UsageError("a service has no standard input; give that source a microphone or a URL")
    arguments = ["listen", *(["--config", str(config.absolute())] if config else [])]
    secrets = (config.absolute().parent if config else Path.cwd()) / "secrets"
    user = pwd.getpwuid(int(os.environ.get("SUDO_UID", os.getuid()))) if system else None
    print(unit_text(arguments, secrets, user), end="")
    if config and (names := variables_of(config)):
        lines = ", ".join(f"{name}=..." for name in names)
        log.info("the service reads %s from %s; give that file mode 600", lines, secrets)
