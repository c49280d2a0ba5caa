"""Running the page on a thread of the daemon."""

import asyncio
import contextlib
import logging
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from streamsed.alerts.wording import PageUrls
from streamsed.daemon.daemon import Daemon
from streamsed.detection.settings import LayeredSettings
from streamsed.model.learnt import LearntModels
from streamsed.store.identity import Identity
from streamsed.store.reviews import Reviews
from streamsed.teaching.background import Learning
from streamsed.web.access import Access, Password
from streamsed.web.actions import Actions
from streamsed.web.address import open_address, qr_lines
from streamsed.web.device_pages import DevicePages
from streamsed.web.devices import open_devices
from streamsed.web.editor import Editor
from streamsed.web.microphones import Microphones
from streamsed.web.pages import Pages
from streamsed.web.people_pages import PeoplePages
from streamsed.web.rendering import PROBLEMS, Renderer
from streamsed.web.settings_pages import SettingsPages
from streamsed.web.timeline import Timeline
from streamsed.web.transport import Tls, serve
from streamsed.web.wall import Wall

log = logging.getLogger(__name__)


@contextlib.contextmanager
def replay_settings(settings: LayeredSettings) -> Iterator[LayeredSettings]:
    """A replay's clips are temporary. So are its reviews, unless the configuration keeps clips."""
    with tempfile.TemporaryDirectory(prefix="streamsed-", ignore_cleanup_errors=True) as folder:
        learnt, flags = settings.learnt, replace(settings.flags, clips_folder=folder)
        learnt = (
            learnt if settings.config.clips.enabled else LearntModels(Path(folder), learnt.base)
        )
        yield replace(settings, flags=flags, learnt=learnt, stored_model=learnt.model())


class Page:
    """It is made before the daemon, so that a wrong address or certificate is refused at once."""

    def __init__(self, settings: LayeredSettings, identity: Identity | None) -> None:
        config = settings.config
        self.address = open_address(config.web)
        self._tls = Tls(config.web, self.address) if self.address.has_tls else None
        self.devices = open_devices(identity, self.address.port, config.clips.path)

    @property
    def urls(self) -> PageUrls:
        has_own_certificate = bool(self._tls and self._tls.own)
        return PageUrls(self.address.shown, self.address.public, has_own_certificate)

    def announce(self) -> None:
        if self.address.for_phones:
            log.info("on a phone, scan this or open %s", self.address.for_phones)
            for line in qr_lines(self.address.for_phones):
                log.info("%s", line)
        if self._tls and self._tls.own and self._tls.context:
            log.info("the fingerprint of its authority is %s", self._tls.own.fingerprint())

    @contextlib.contextmanager
    def serving(self, daemon: Daemon, learning: Learning) -> Iterator[None]:
        if self._tls:
            daemon.add_chore(self._tls)
        stop = threading.Event()
        work = serve(self._application(daemon, learning), self.address.listener, self._tls, stop)
        thread = threading.Thread(target=asyncio.run, args=[work], name="page", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(0.3)

    def _application(self, daemon: Daemon, learning: Learning) -> ASGIApp:
        config = daemon.settings.config
        kept_in = daemon.settings.learnt.clips
        devices = self.devices
        history = config.history.file if config.history.enabled and daemon.live else None
        daemon.add_output(timeline := Timeline(history, config.clips.path, Reviews(kept_in)))
        actions = Actions(timeline, daemon, learning)
        renderer = Renderer(actions, not daemon.live and kept_in == config.clips.path)
        password = Password(lambda: daemon.settings.config.web.password or "")
        microphones = Microphones(daemon, devices)
        wall = Wall(daemon, devices, renderer)
        editor = Editor(daemon)
        daemon.checks.append(wall.failures)
        own = self._tls.own if self._tls else None
        routes = [
            *Pages(actions, renderer).routes(),
            *wall.routes(),
            *microphones.routes(renderer),
            *DevicePages(
                devices, microphones, wall, password, self.address, own, renderer
            ).routes(),
            *SettingsPages(editor, devices, renderer).routes(),
            *PeoplePages(editor, renderer).routes(),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]
        app = Starlette(routes=routes, exception_handlers=dict.fromkeys(PROBLEMS, renderer.problem))
        return Access(app, self.address, devices, password)
