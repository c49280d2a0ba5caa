"""Options that several commands share."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from streamsed.errors import UsageError
from streamsed.plumbing.names import split_list

_TUNING = {"device", "engine", "threads", "channel", "channels", "sample_rate", "pcm_format"}
_TUNING |= {"actual_sample_rate", "bind", "wait_for_subscriber"}


class TunableCommand(TyperCommand):
    """Its --help has what a newcomer needs, and its --help-all has the tuning flags too."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._tuning = [parameter for parameter in self.params if parameter.name in _TUNING]
        self._names = ", ".join(parameter.opts[0] for parameter in self._tuning)

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        if "--help-all" in arguments:
            arguments = ["--help"]
        elif self._tuning and {"-h", "--help"} & {*arguments}:
            self.epilog = f"--help-all explains the tuning flags too: {self._names}."
            for parameter in self._tuning:
                parameter.hidden = True  # type: ignore[attr-defined]
        return super().parse_args(context, arguments)


def _not_empty(labels: str | None) -> str | None:
    if labels is not None and not split_list(labels):
        raise UsageError("--labels is empty; name some, such as --labels knock,doorbell")
    return labels


def finite(number: float) -> float:
    if not math.isfinite(number):
        raise BadParameter(f"{number} is not a finite number")
    return number


Config = Annotated[
    Path | None, Option("--config", metavar="FILE", help="A TOML configuration. Flags win over it.")
]
Model = Annotated[
    str | None,
    Option(
        "--model", metavar="NAME_OR_DIR", help="A shipped model or a model folder. [default: home]"
    ),
]
Device = Annotated[
    Literal["auto", "cpu", "cuda"] | None,
    Option("--device", help="Where the network runs. [default: auto]"),
]
Engine = Annotated[
    Literal["onnx", "torch", "window"] | None,
    Option(
        "--engine",
        help="What runs it; `window` is the slow reference. [default: onnx, or torch on a card]",
    ),
]
Labels = Annotated[
    str | None, Option("--labels", metavar="A,B", help="Only these labels.", callback=_not_empty)
]
Sensitivity = Annotated[
    Literal["low", "normal", "high"] | None,
    Option(
        "--sensitivity", help="Low raises fewer false alerts, high misses less. [default: normal]"
    ),
]
Threads = Annotated[
    int | None,
    Option(
        "--threads", metavar="N", min=1, max=256, help="CPU threads for the network. [default: 1]"
    ),
]
Channel = Annotated[
    int | None,
    Option(
        "--channel", metavar="N", min=1, help="Take one channel, counted from 1, and not the mix."
    ),
]
Bind = Annotated[
    str | None,
    Option(
        "--bind", metavar="ENDPOINT", help="Where ZeroMQ publishes. [default: tcp://127.0.0.1:5556]"
    ),
]
Mqtt = Annotated[
    str | None,
    Option("--mqtt", metavar="URL", help="Also publish to this broker, such as mqtt://localhost."),
]
Sources = Annotated[
    list[str] | None,
    Argument(
        metavar="[SOURCE]...",
        help=(
            "mic, mic:NAME, rtsp://..., http://..., or - for raw PCM. "
            "NAME=SOURCE names one. [default: mic]"
        ),
    ),
]
Notify = Annotated[
    list[str] | None,
    Option("--notify", metavar="URL", help="Send alerts here, such as ntfys://ntfy.sh/TOPIC."),
]
Web = Annotated[
    str | None, Option("--web", metavar="[HOST:]PORT", help="Also serve the review page there.")
]
Speed = Annotated[
    float,
    Option(
        "--speed",
        metavar="X",
        min=0,
        callback=finite,
        help="1 is real time, and 0 as fast as possible.",
    ),
]
WaitForSubscriber = Annotated[
    bool, Option("--wait-for-subscriber", help="Begin when another program has subscribed.")
]
Endpoints = Annotated[
    list[str] | None,
    Argument(metavar="[ENDPOINT]...", help="Daemons to follow. [default: tcp://127.0.0.1:5556]"),
]
ServerKey = Annotated[
    Path | None, Option("--server-key", metavar="FILE", help="The daemon's public CURVE key.")
]
ClientKey = Annotated[
    Path | None, Option("--client-key", metavar="FILE", help="This subscriber's secret CURVE key.")
]
Data = Annotated[
    Path,
    Option(
        "--data",
        metavar="PATH",
        help="A label file, a published data set, or one folder per class.",
    ),
]
Audio = Annotated[
    Path | None,
    Option("--audio", metavar="DIR", help="Where the recordings are, if not beside the labels."),
]
Folds = Annotated[
    str | None, Option("--folds", metavar="1,2", help="Only the recordings of these folds.")
]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The model folder to write.")]
