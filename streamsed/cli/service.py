import logging
from typing import Annotated

from typer import Option

from streamsed.cli import options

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
    from streamsed.daemon.unit import secrets_file, service_unit

    print(service_unit(config, system), end="")
    if config and (names := variables_of(config)):
        lines = ", ".join(f"{name}=..." for name in names)
        log.info(
            "the service reads %s from %s; give that file mode 600", lines, secrets_file(config)
        )
