import contextlib
import http.client
import json
import re
import shutil
from typing import NamedTuple
from urllib.parse import urlencode

from streamsed.config.paths import data_folder
from streamsed.plumbing.tls import client_context
from testbed import sounds
from testbed.processes import PATIENCE_S, require, until


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()


def with_page(processes, *arguments, **options):
    """A piped daemon, with `url`, `ask` and `hear`."""
    daemon = processes.piped_daemon("--web", "0", *arguments, **options)
    attach_page(daemon)

    def hear(samples, label="smoke_alarm"):
        seen = len(daemon.watcher.messages)
        daemon.feed(sounds.pcm(samples))
        event = daemon.watcher.wait(seen, type="offset", label=label)["id"]
        until(lambda: "Sounding now" not in daemon.ask(f"/events/{event}").text)
        return event

    daemon.hear = hear
    return daemon


def own_authority():
    return data_folder() / "tls" / "authority.pem"


def attach_page(daemon, authority=None):
    found = until(lambda: re.search(r"page is at (https?)://\S+:(\d+)", daemon.log()), daemon.log)
    scheme, port = found[1], int(found[2])

    def ask(path, form=None, **headers):
        """A POST, with a `form` or a body."""
        connection = http.client.HTTPConnection("127.0.0.1", port)
        if scheme == "https":
            trusted = client_context(str(authority or own_authority()))
            connection = http.client.HTTPSConnection("127.0.0.1", port, context=trusted)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if form is None:
            connection.request("GET", path, headers=headers)
        elif isinstance(form, bytes):
            connection.request("POST", path, form, headers)
        else:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            connection.request("POST", path, urlencode(form), headers)
        response = connection.getresponse()
        answer = Answer(response.status, response.headers, response.read())
        connection.close()
        return answer

    daemon.url, daemon.ask = f"{scheme}://127.0.0.1:{port}", ask


def sign_in(daemon, agent="Android Chrome", password="hunter2"):
    answer = daemon.ask("/login", {"password": password}, User_Agent=agent)
    return answer.headers["Set-Cookie"].split(";")[0]


def join(daemon, room, **headers):
    return json.loads(daemon.ask("/microphone/join", {"room": room}, **headers).body)["key"]


def send(daemon, key, samples, first=0, rate=16_000, run=1):
    path = f"/microphone/audio?run={run}&rate={rate}&first={first}"
    return daemon.ask(path, sounds.pcm(samples), Authorization=f"Bearer {key}").status


@contextlib.contextmanager
def open_browser(width, height, microphone=None):
    """A page whose scripts must not fail, and which must ask no other host."""
    from playwright import sync_api

    sync_api.expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_api.sync_playwright() as playwright:
        browser, size = launch_browser(playwright, microphone), {"width": width, "height": height}
        page = browser.new_context(ignore_https_errors=True, viewport=size).new_page()
        page.set_default_timeout(1000 * PATIENCE_S)
        errors, asked = [], set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.add(request.url.split("/")[2]))
        yield page
        assert not errors and len(asked - {""}) == 1


def launch_browser(playwright, microphone=None):
    """`microphone` is a WAV file, which it hears in a loop."""
    fakes = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    flags = [*fakes, f"--use-file-for-fake-audio-capture={microphone}"] if microphone else []
    path = shutil.which(require("chromium-headless-shell"))
    return playwright.chromium.launch(executable_path=path, args=flags)
