"""Running the page on a thread of the daemon."""

import contextlib
import hashlib
import logging
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware

from streamsed.config.paths import data_folder
from streamsed.daemon.assembly import Assembled
from streamsed.daemon.daemon import Daemon
from streamsed.detection.settings import LayeredSettings
from streamsed.model.learnt import LearntModels
from streamsed.store.reviews import Reviews
from streamsed.web.access import Access, Password
from streamsed.web.actions import Actions
from streamsed.web.address import Address
from streamsed.web.pages import PROBLEMS, Pages
from streamsed.web.preferences import Preferences
from streamsed.web.timeline import Timeline

_LOGIN_S = 365 * 86_400  # nobody wants to type a password while an alarm sounds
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


@contextlib.contextmanager
def serving_page(daemon: Daemon, assembled: Assembled, address: Address) -> Iterator[None]:
    # Its log would go among the events, and says nothing that the user can act on.
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    server = uvicorn.Server(
        uvicorn.Config(
            _application(daemon, assembled, address),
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
    thread = threading.Thread(
        target=server.run, args=([address.listener],), name="review page", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(0.3)


def _application(daemon: Daemon, assembled: Assembled, address: Address) -> Starlette:
    assert assembled.clips and assembled.learning
    config, kept_in = daemon.settings.config, daemon.settings.learnt.clips
    history = config.history.file if config.history.enabled and daemon.live else None
    daemon.add_output(timeline := Timeline(history, config.clips.path, Reviews(kept_in)))
    preferences = Preferences(data_folder() / "page.json")
    assembled.clips.enabled |= preferences.wants_clips(config.clips.path)
    actions = Actions(timeline, daemon.control, assembled.clips, assembled.learning, preferences)
    password = config.web.password
    is_temporary = not daemon.live and kept_in == config.clips.path
    pages = Pages(actions, Password(password) if password else None, is_temporary)
    middleware = [Middleware(Access, address.names, address.public, bool(password))]
    if password:
        # Changing the password logs everyone out. Cookies ignore ports, so the name has it.
        key = hashlib.sha256(f"{preferences.cookie_key()}{password!a}".encode()).hexdigest()
        cookie = f"streamsed{address.listener.getsockname()[1]}"
        middleware.insert(0, Middleware(SessionMiddleware, key, cookie, _LOGIN_S))
    return Starlette(
        routes=pages.routes(),
        middleware=middleware,
        exception_handlers=dict.fromkeys(PROBLEMS, pages.problem),
    )
