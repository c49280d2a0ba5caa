from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamsed.cli import options


def replay(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...", help="Recordings or folders. Each file is a source of its own."
        ),
    ],
    speed: options.Speed = 1.0,
    wait_for_subscriber: options.WaitForSubscriber = False,
    config: options.Config = None,
    notify: options.Notify = None,
    web: options.Web = None,
    alerts: Annotated[
        bool, Option("--alerts", help="Set off the configuration's alerts, for real.")
    ] = False,
    model: options.Model = None,
    labels: options.Labels = None,
    sensitivity: options.Sensitivity = None,
    bind: options.Bind = None,
    mqtt: options.Mqtt = None,
    channel: options.Channel = None,
    device: options.Device = None,
    engine: options.Engine = None,
    threads: options.Threads = None,
) -> None:
    """Stream recordings through the daemon, as if they were live.

    Several play together. It writes no history, alerts nobody unless asked, and uses MQTT only
    with --mqtt, as another device. With --web it stays until Ctrl-C.
    """
    from streamsed.audio.files import expand_folders, read_blocks
    from streamsed.audio.sources.choice import NamedSource, unused_name
    from streamsed.audio.sources.playback import Playback
    from streamsed.cli.serving import serve
    from streamsed.detection.settings import gather

    settings = gather(
        config,
        model=model,
        labels=labels,
        sensitivity=sensitivity,
        bind=bind,
        mqtt=mqtt,
        notify=notify,
        web=web,
        alerts=alerts,
        device=device,
        engine=engine,
        threads=threads,
    )
    files = expand_folders(files)
    if len(files) == 1:  # among several, a bad file is reported and the rest go on
        next(read_blocks(files[0], channel), None)
    sources: dict[str, NamedSource] = {}
    for file in files:
        name = unused_name(file.stem, sources)
        sources[name] = NamedSource(
            name,
            Playback(partial(read_blocks, file, channel), speed, settings.model.spec.slice_samples),
        )
    serve(settings, list(sources.values()), wait_for_subscriber)
