import os

import typer

from streamsed.cli import options
from streamsed.plumbing.escaping import printable


def check(
    sources: options.Sources = None,
    config: options.Config = None,
    notify: options.Notify = None,
    mqtt: options.Mqtt = None,
) -> None:
    """Try every source, the broker and every alert, and say what works.

    It really sends a test to each alert. The exit code is 1 if anything fails.
    """
    from streamsed.audio.sources.portaudio import PORTAUDIO
    from streamsed.daemon.trial import try_everything
    from streamsed.detection.settings import gather

    settings = gather(config, live=True, sources=sources or (), mqtt=mqtt, notify=notify)
    failed = False
    for part, works, detail in try_everything(settings):
        print(printable(f"{'ok' if works else 'FAILED':6}  {part}: {detail}"), flush=True)
        failed |= not works
    if not settings.config.alerts and not settings.config.mqtt.url:
        print("No alert is set up, so nobody would be told. Add one with --notify URL.", flush=True)
    if PORTAUDIO.hangs:  # so would a normal exit
        os._exit(1)
    raise typer.Exit(int(failed))
