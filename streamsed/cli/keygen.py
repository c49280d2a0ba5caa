from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def keygen(
    name: Annotated[
        str, Argument(metavar="NAME", help="Whose key it is, such as daemon or laptop.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write it.")] = Path(),
) -> None:
    """Make a CURVE key pair, for ZeroMQ beyond this machine."""
    from streamsed.outputs.zeromq.keys import create_keys

    public, secret = create_keys(out, name)
    print(
        f"{public}: the public key; give it to the other side\n{secret}: the secret key; "
        "keep it here"
    )
