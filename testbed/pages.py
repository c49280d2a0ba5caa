import http.client
import re
import shutil
from typing import NamedTuple
from urllib.parse import urlencode

from testbed import sounds
from testbed.processes import require, until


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


def attach_page(daemon):
    port = int(
        until(lambda: re.search(r"page is at http://\S+:(\d+)", daemon.log()), daemon.log)[1]
    )

    def ask(path, form=None, **headers):
        """A POST, with a `form`."""
        connection = http.client.HTTPConnection("127.0.0.1", port)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if form is None:
            connection.request("GET", path, headers=headers)
        else:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            connection.request("POST", path, urlencode(form), headers)
        response = connection.getresponse()
        answer = Answer(response.status, response.headers, response.read())
        connection.close()
        return answer

    daemon.url, daemon.ask = f"http://127.0.0.1:{port}", ask


def launch_browser(playwright):
    path = shutil.which(require("chromium-headless-shell"))
    return playwright.chromium.launch(executable_path=path)
