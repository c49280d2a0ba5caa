"""From a form to the configuration file, and into the running daemon."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from streamsed.config.editing import ChangedMeanwhileError, Draft
from streamsed.config.settings_files import read_settings_text
from streamsed.daemon.daemon import Daemon
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError
from streamsed.web.access import may_change_settings
from streamsed.web.actions import Form
from streamsed.web.rendering import revision_of

_FILE_CHANGED = (
    "Nothing was saved, since someone has changed the configuration file meanwhile. "
    'Under Settings, press "Use the file as it is now", and try again.'
)


@dataclass
class Edit:
    settings: LayeredSettings  # as they were
    draft: Draft
    layers: dict[str, Any] = field(default_factory=dict)  # what changes besides the file
    store: Callable[[], object] = lambda: None  # which keeps those


class Editor:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon

    def obstacle(self, request: Request) -> str:
        """Why this request may only look, if it may."""
        settings = self.daemon.settings
        if not self.daemon.live:
            return "This is a replay, so the settings are only shown."
        if settings.path is None or not settings.config.web.password:
            return (
                "The settings are only shown, since the page has no password. To set one, run "
                "`streamsed setup`, or put web.password into the configuration and reload it."
            )
        return (
            "" if may_change_settings(request) else "To change something, give the password again."
        )

    def check(self, request: Request) -> None:
        if obstacle := self.obstacle(request):
            raise HTTPException(403, obstacle)

    @property
    def file_has_changed(self) -> bool:
        settings = self.daemon.settings
        with contextlib.suppress(StreamsedError):
            return settings.path is not None and read_settings_text(settings.path) != settings.text
        return True

    @contextlib.contextmanager
    def editing(self) -> Iterator[Edit]:
        """What is made of it is saved and applied, or else nothing changes."""
        with self.daemon.changing() as settings:
            path, edit = settings.path, Edit(settings, Draft(settings.text))
            assert path
            yield edit

            def store() -> None:
                edit.draft.save(path, settings.text)
                edit.store()

            try:
                self.daemon.apply(
                    replace(settings, **edit.layers).with_text(edit.draft.text), store
                )
            except ChangedMeanwhileError:
                raise HTTPException(409, _FILE_CHANGED) from None


def check_revision(form: Form, shown: object) -> None:
    if form.get("revision") != revision_of(shown):
        raise HTTPException(
            409, "Nothing was saved, since someone has changed this meanwhile. Look again."
        )
