"""Running the page on a thread of the daemon."""

import asyncio
import contextlib
import hashlib
import hmac
import logging
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from streamsed.alerts.wording import PageUrls
from streamsed.audio.sources.choice import NamedSource, browser_source
from streamsed.config.paths import data_folder
from streamsed.config.schema import WebSettings
from streamsed.daemon.assembly import Assembled
from streamsed.daemon.daemon import Daemon
from streamsed.detection.settings import LayeredSettings
from streamsed.model.learnt import LearntModels
from streamsed.store.reviews import Reviews
from streamsed.web.access import Access, Password
from streamsed.web.actions import Actions
from streamsed.web.address import open_address, qr_lines
from streamsed.web.device_pages import DevicePages
from streamsed.web.devices import LOGIN_S, Devices
from streamsed.web.microphones import Microphones
from streamsed.web.pages import Pages
from streamsed.web.preferences import Preferences
from streamsed.web.rendering import PROBLEMS, Renderer
from streamsed.web.timeline import Timeline
from streamsed.web.transport import Tls, serve
from streamsed.web.wall import Wall

log = logging.getLogger(__name__)

_MAX_CONNECTIONS = 200


@contextlib.contextmanager
def replay_settings(settings: LayeredSettings) -> Iterator[LayeredSettings]:
    """A replay's clips are temporary. So are its reviews, unless the configuration keeps clips."""
    config, changed = settings.config, msgspec.structs.replace
    with tempfile.TemporaryDirectory(prefix="streamsed-", ignore_cleanup_errors=True) as folder:
        learnt = settings.learnt
        learnt = learnt if config.clips.enabled else LearntModels(Path(folder), learnt.base)
        config = changed(config, clips=changed(config.clips, enabled=True, folder=folder))
        yield replace(settings, config=config, learnt=learnt, model=learnt.model())


class Page:
    """It is made before the daemon, so that a wrong address or certificate is refused at once."""

    def __init__(self, settings: WebSettings) -> None:
        self._settings, self.address = settings, open_address(settings)
        self._tls = Tls(settings, self.address) if self.address.has_tls else None
        self._preferences = Preferences(data_folder() / "page.json")
        secret = self._preferences.cookie_key() if settings.password else ""
        # Changing the password signs everyone out.
        self._key = hashlib.sha256(f"{secret}{settings.password!a}".encode()).hexdigest()
        mark = hmac.new(self._key.encode(), b"login", "sha256").hexdigest()[:4]
        # By port, as a phone knows its daemon.
        self._devices = Devices(data_folder() / f"devices-{self.address.port}.json", mark)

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

    def remembered(self, sources: Sequence[NamedSource]) -> list[NamedSource]:
        """The phones that are not among `sources`."""
        taken = {named.name for named in sources}
        return [browser_source(name) for name in self._devices.microphones if name not in taken]

    @contextlib.contextmanager
    def serving(self, daemon: Daemon, assembled: Assembled) -> Iterator[None]:
        # Its log would go among the events, and says nothing that the user can act on.
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
        server = uvicorn.Server(
            uvicorn.Config(
                self._application(daemon, assembled),
                http="h11",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                limit_concurrency=_MAX_CONNECTIONS,
                timeout_graceful_shutdown=0,
            )
        )
        if self._tls:
            daemon.add_output(self._tls)
        work = serve(server, self.address.listener, self._tls)
        thread = threading.Thread(target=asyncio.run, args=[work], name="page", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(0.3)

    def _application(self, daemon: Daemon, assembled: Assembled) -> Starlette:
        assert assembled.clips and assembled.learning
        config, kept_in = daemon.settings.config, daemon.settings.learnt.clips
        history = config.history.file if config.history.enabled and daemon.live else None
        daemon.add_output(timeline := Timeline(history, config.clips.path, Reviews(kept_in)))
        assembled.clips.enabled |= self._preferences.wants_clips(config.clips.path)
        actions = Actions(
            timeline, daemon.control, assembled.clips, assembled.learning, self._preferences
        )
        renderer = Renderer(actions, not daemon.live and kept_in == config.clips.path)
        password = Password(self._settings.password) if self._settings.password else None
        microphones = Microphones(daemon, self._devices)
        own = self._tls.own if self._tls else None
        devices = DevicePages(self._devices, microphones, password, self.address, own, renderer)
        routes = [
            *Pages(actions, renderer).routes(),
            *Wall(daemon.control, renderer).routes(),
            *microphones.routes(renderer),
            *devices.routes(),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]
        middleware = [Middleware(Access, self.address, self._devices if password else None)]
        if password:
            cookie = f"streamsed{self.address.port}"  # cookies ignore ports
            sessions = Middleware(
                SessionMiddleware, self._key, cookie, LOGIN_S, https_only=self.address.has_tls
            )
            middleware.insert(0, sessions)
        handlers = dict.fromkeys(PROBLEMS, renderer.problem)
        return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)
