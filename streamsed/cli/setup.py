from pathlib import Path
from typing import Annotated

from typer import Option

from streamsed.cli import options


def setup(
    out: Annotated[
        Path,
        Option("--out", "--config", metavar="FILE", help="The configuration to write or change."),
    ] = Path("streamsed.toml"),
    model: options.Model = None,
) -> None:
    """Go from a microphone to a tested alert on your phone, and write a configuration.

    Run again, it changes the one that is there.
    """
    from streamsed.cli.guided.steps import run_setup

    run_setup(out, model)
