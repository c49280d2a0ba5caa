"""The settings' pages for people: adding, changing, testing, pausing and removing one."""

import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from streamsed.alerts.matching import resolve_alert
from streamsed.alerts.planning import person_of
from streamsed.alerts.senders.addresses import split_service_url
from streamsed.config.schema import AlertSettings
from streamsed.daemon.trial import send_test
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError, UsageError
from streamsed.household import people
from streamsed.household.people import Person, Subscription
from streamsed.household.sounds import alarms_first
from streamsed.web.actions import Form
from streamsed.web.editor import Editor, check_revision
from streamsed.web.rendering import Renderer, link_to, posted, qr_code

_TOPIC_SHOWN_S = 1800
# Others can name a file on this machine, which Apprise would then read and send.
_HARMLESS_OPTIONS = {"priority", "sound", "to", "from", "smtp", "mode", "user", "pass", "token"}
_HARMLESS_OPTIONS |= {"interval", "retry", "expire", "upstream", "name"}


class _FreshTopic(NamedTuple):
    login: str  # of its maker
    made_s: float
    is_iphone: bool


class PeoplePages:
    def __init__(self, editor: Editor, renderer: Renderer) -> None:
        self._editor, self._daemon, self._renderer = editor, editor.daemon, renderer
        self._fresh: dict[str, _FreshTopic] = {}  # by alert
        self._tests: dict[str, str] = {}  # likewise: how the last one went

    def routes(self) -> list[BaseRoute]:
        acts = self.add, self.change, self.readdress, self.test, self.pause, self.remove
        return [
            Route("/settings/person", self._person),
            Route("/settings/person/new", self._new),
            Route("/settings/person/phone", self._phone),
            Route("/settings/person/topic.svg", self._topic),
            *(
                Route(
                    f"/settings/person/{act.__name__}",
                    posted(act, self._editor.check),
                    methods=["POST"],
                )
                for act in acts
            ),
        ]

    def _new(self, request: Request) -> Response:
        return self._page(request, "person_new")

    def _person(self, request: Request) -> Response:
        key, settings = request.query_params.get("key", ""), self._daemon.settings
        alert, person = self._alert(key), self._shown(settings, key)
        offered = self._offered(settings, alert)
        return self._page(request, "person", key=key, alert=alert, person=person, offered=offered)

    def _phone(self, request: Request) -> Response:
        key = request.query_params.get("key", "")
        alert, fresh = self._alert(key), self._fresh.get(key)
        subscription = people.subscription_of(alert.notify or "")
        server = subscription.server if subscription else None
        return self._page(
            request,
            "person_phone",
            key=key,
            name=person_of(key, alert),
            fresh=self._fresh_subscription(request),
            is_iphone=bool(fresh and fresh.is_iphone),
            steps=server and {each: people.phone_steps(each, server) for each in (False, True)},
        )

    def _topic(self, request: Request) -> Response:
        if subscription := self._fresh_subscription(request):
            return qr_code(subscription.link)
        raise HTTPException(404, "A topic is shown only just after it was made.")

    def _fresh_subscription(self, request: Request) -> Subscription | None:
        """A topic is a secret, so only its maker sees it, and only for a while."""
        key = request.query_params.get("key", "")
        fresh = self._fresh.get(key)
        if fresh is None or fresh.login != request.session.get("login", ""):
            return None
        if time.monotonic() - fresh.made_s > _TOPIC_SHOWN_S or self._editor.obstacle(request):
            return None
        return people.subscription_of(self._alert(key).notify or "")

    def _page(self, request: Request, template: str, **own: object) -> Response:
        obstacle = self._editor.obstacle(request)
        return self._renderer.page(request, template, obstacle=obstacle, tests=self._tests, **own)

    def add(self, request: Request, form: Form) -> str:
        name, notify = form.get("name", ""), _address(form)
        can_answer = people.has_a_button(notify) or bool(self._daemon.alerts.context.urls.public)
        with self._editor.editing() as edit:
            key = people.add_person(
                edit.draft, name, notify, form.get("when") == "later", can_answer
            )
        return self._to_the_phone(request, form, key)

    def readdress(self, request: Request, form: Form) -> str:
        with self._editor.editing() as edit:
            self._alert(key := form.get("key", ""))
            edit.draft.set(["alerts", key, "notify"], _address(form), is_secret=True)
        return self._to_the_phone(request, form, key)

    def _to_the_phone(self, request: Request, form: Form, key: str) -> str:
        self._tests.pop(key, None)
        self._fresh.pop(key, None)
        if form.get("service") != "other":
            is_iphone = form.get("service") == "iphone"
            self._fresh[key] = _FreshTopic(request.session["login"], time.monotonic(), is_iphone)
        return link_to("/settings/person/phone", key=key)

    def change(self, _: Request, form: Form) -> str:
        with self._editor.editing() as edit:
            alert = self._alert(key := form.get("key", ""))
            check_revision(form, before := self._shown(edit.settings, key))
            people.change_person(
                edit.draft, key, before, _typed(form, self._offered(edit.settings, alert))
            )
        return "/settings"

    def pause(self, _: Request, form: Form) -> None:
        with self._editor.editing() as edit:
            self._alert(key := form.get("key", ""))
            edit.draft.set(
                ["alerts", key, "enabled"], False if form.get("paused") == "yes" else None
            )

    def remove(self, _: Request, form: Form) -> str:
        with self._editor.editing() as edit:
            self._alert(key := form.get("key", ""))
            edit.draft.remove(["alerts", key])
        self._fresh.pop(key, None)
        return "/settings"

    def test(self, _: Request, form: Form) -> None:
        """On a thread, since a service that hangs must not keep the page from showing an alarm."""
        alert = self._alert(key := form.get("key", ""))

        def send() -> None:
            try:
                for sender in send_test(key, alert, self._daemon.settings.config.name, urgent=True):
                    sender.try_replies()
                self._tests[key] = "sent"
            except StreamsedError as error:
                self._tests[key] = str(error)

        if self._tests.get(key) != "sending":
            self._tests[key] = "sending"
            threading.Thread(target=send, name="test", daemon=True).start()

    def _alert(self, key: str) -> AlertSettings:
        """A webhook or a command is no person, and cannot be changed from here."""
        alert = self._daemon.settings.filed.alerts.get(key)
        if alert is None or alert.notify is None:
            raise HTTPException(404, "There is no such person. They may have been removed.")
        return alert

    def _offered(self, settings: LayeredSettings, alert: AlertSettings) -> list[str]:
        """The sounds that are listened for, the alarms, and any others that it names."""
        spec = settings.model.spec
        on = {label for book in self._daemon.rulebooks.values() for label in book.rules}
        labels = {*on, *(alert.labels or ()), *(spec.alarm_kinds.keys() & spec.names)}
        return alarms_first(labels)

    def _shown(self, settings: LayeredSettings, key: str) -> Person:
        alert = resolve_alert(key, settings.filed.alerts[key], settings)
        sounds = [
            label for label in self._offered(settings, alert.settings) if label in alert.labels
        ]
        return people.person_from(alert.person, alert.settings, tuple(sounds))


def _address(form: Form) -> str:
    if form.get("service") != "other":
        return people.new_ntfy_url(form.get("server", "").strip(), form.get("service") == "iphone")
    notify = people.service_url(form.get("url", ""))
    query = notify.partition("?")[2]
    if ";" in query or not split_service_url(notify).options.keys() <= _HARMLESS_OPTIONS:
        raise UsageError("that URL has options that can only be given in the configuration file")
    return notify


def _typed(form: Form, offered: Iterable[str]) -> Person:
    quiet = form.get("quiet_from", ""), form.get("quiet_until", "")
    if any(quiet) and (not all(quiet) or quiet[0] == quiet[1]):
        raise UsageError("quiet hours need a beginning and another end; or leave both empty")
    after_s = form.get("after_s", "")
    if not after_s.replace(".", "", 1).isdecimal() or len(after_s) > 12:
        raise UsageError("say when they are told")
    return Person(
        people.checked_name(form.get("name", "")),
        tuple(label for label in offered if f"sound-{label}" in form),
        quiet if all(quiet) else None,
        float(after_s),
        "problems" in form,
    )
