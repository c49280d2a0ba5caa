import logging
from typing import Annotated, Literal

from typer import Option

from streamsed.cli import options
from streamsed.errors import StreamsedError

log = logging.getLogger(__name__)


def listen(
    sources: options.Sources = None,
    config: options.Config = None,
    notify: options.Notify = None,
    web: options.Web = None,
    model: options.Model = None,
    labels: options.Labels = None,
    sensitivity: options.Sensitivity = None,
    bind: options.Bind = None,
    mqtt: options.Mqtt = None,
    channel: options.Channel = None,
    sample_rate: Annotated[
        int | None, Option(metavar="HZ", help="Raw PCM's rate. [default: 16000; G.711 8000]")
    ] = None,
    channels: Annotated[
        int | None, Option(metavar="N", help="How many channels raw PCM has. [default: 1]")
    ] = None,
    pcm_format: Annotated[
        Literal["s16le", "s32le", "f32le", "u8", "mulaw", "alaw"] | None,
        Option(help="Raw PCM's samples. [default: s16le]"),
    ] = None,
    actual_sample_rate: Annotated[
        int | None,
        Option(metavar="HZ", min=1000, max=768_000, help="For a source that declares a wrong one."),
    ] = None,
    device: options.Device = None,
    engine: options.Engine = None,
    threads: options.Threads = None,
) -> None:
    """Listen to microphones, cameras or a pipe, and publish events.

    Shows the dashboard on a terminal, and prints JSON lines otherwise.
    """
    from dataclasses import replace

    from streamsed.audio.sources.base import SourceLostError
    from streamsed.audio.sources.choice import open_source
    from streamsed.audio.sources.microphone import Microphone
    from streamsed.cli.serving import serve
    from streamsed.detection.settings import gather

    of_sources = {
        "channel": channel,
        "sample_rate": sample_rate,
        "channels": channels,
        "pcm_format": pcm_format,
        "actual_sample_rate": actual_sample_rate,
    }
    settings = gather(
        config,
        live=True,
        sources=sources or (),
        of_sources={name: value for name, value in of_sources.items() if value is not None},
        model=model,
        labels=labels,
        sensitivity=sensitivity,
        bind=bind,
        mqtt=mqtt,
        notify=notify,
        web=web,
        device=device,
        engine=engine,
        threads=threads,
    )
    for name, own in settings.sources.items():
        try:
            if own.input.strip().startswith("mic"):
                microphone = open_source(name, own).source
                assert isinstance(microphone, Microphone)
                microphone.check()
        except SourceLostError as error:
            # A microphone that was asked for may come late, as a USB one does at boot.
            if sources or settings.config.sources:
                continue
            if settings.config.web.bind is None:
                raise StreamsedError(
                    f"{error}, or run `streamsed listen mic` to wait for it"
                ) from error
            log.warning("this machine has no microphone; open /microphone on a phone")
            settings = replace(settings, has_default_microphone=False)
    serve(settings)
