import contextlib
import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import paho.mqtt.client as paho

from testbed import sounds
from testbed.processes import free_port, port_is_open, require, until


class Server(contextlib.AbstractContextManager):
    process = None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        pass


class Pulse(Server):
    """A sound server whose input hears what `play` plays. `environment` leads to it."""

    def __init__(self, processes):
        require("pulseaudio")
        self._processes = processes
        self._home = home = tempfile.mkdtemp(prefix="pulse")  # a socket's path must be short
        Path(home, ".asoundrc").write_text("pcm.!default { type pulse }\n")
        Path(home, "client.conf").write_text("autospawn = no\n")
        self.environment = os.environ | {
            **dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"), home),
            **dict.fromkeys(
                ("DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"), f"unix:path={home}/none"
            ),
            "PULSE_SERVER": f"unix:{home}/socket",
            "PULSE_CLIENTCONFIG": f"{home}/client.conf",
        }

    def start(self):
        command = [
            "pulseaudio",
            "-n",
            "--daemonize=no",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            "--disable-shm=yes",
        ]
        command += ["-L", "module-null-sink sink_name=mic rate=48000 channels=2 norewinds=1"]
        command += [
            "-L",
            f"module-native-protocol-unix socket={self._home}/socket auth-anonymous=1",
        ]
        self.process = self._processes.start(command, env=self.environment)
        until(
            lambda: (
                not subprocess.run(
                    ["pactl", "info"], env=self.environment, capture_output=True
                ).returncode
            )
        )

    def play(self, path):
        return self._processes.start(["paplay", "-d", "mic", path], env=self.environment)

    def __exit__(self, *_):
        shutil.rmtree(self._home, ignore_errors=True)


class Broker(Server):
    def __init__(self, processes):
        require("mosquitto")
        self._processes, self._clients = processes, []
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, settings="allow_anonymous true"):
        config = self._processes.folder / "mosquitto.conf"
        # As root it would otherwise become a user who cannot read the test's files.
        config.write_text(f"user root\nlistener {self.port} 127.0.0.1\n{settings}\n")
        self.process = self._processes.start(["mosquitto", "-c", config])
        until(lambda: port_is_open(self.port), self.process.log)

    def client(self, prepare=lambda client: None):
        """Subscribed to all. `latest` has each topic's payload, and `received` all messages."""
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.latest, client.received, subscribed = {}, [], threading.Event()

        def on_message(_client, _userdata, message):
            client.latest[message.topic] = message.payload.decode()
            client.received.append((message.topic, message.payload.decode(), message.retain))

        client.on_message, client.on_subscribe = on_message, lambda *_: subscribed.set()
        client.on_connect = lambda *_: client.subscribe("#")
        prepare(client)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        self._clients.append(client)
        until(subscribed.is_set)
        return client

    def __exit__(self, *_):
        for client in self._clients:
            client.disconnect()


class Ntfy(Server):
    def __init__(self, processes):
        require("ntfy")
        self._processes, self._port = processes, free_port()
        self.address = f"127.0.0.1:{self._port}"

    def start(self, **settings):
        self.config = self._processes.folder / "ntfy.yml"
        own = {"listen-http": self.address, "visitor-request-limit-burst": 5000}
        # In memory, its cache refuses a message while it is being read.
        own["cache-file"] = str(self._processes.folder / "ntfy.db")
        self.config.write_text(
            json.dumps(own | {k.replace("_", "-"): v for k, v in settings.items()})
        )
        self.process = self._processes.start(["ntfy", "serve", "-c", self.config])
        until(lambda: port_is_open(self._port), self.process.log)

    def messages(self, topic):
        with urllib.request.urlopen(f"http://{self.address}/{topic}/json?poll=1") as answer:
            return [json.loads(line) for line in answer]

    def shown(self, topic):
        """The notifications that a phone would be left with."""
        left = {}
        for message in self.messages(topic):
            left[message.get("sequence_id", message["id"])] = message
        return [message for message in left.values() if message["event"] == "message"]

    def press(self, button):
        """As the phone's app does."""
        body = button.get("body", "").encode()
        urllib.request.urlopen(button["url"], body).close()


class Camera(Server):
    """An RTSP server that wants a password, and a process that streams an endless alarm to it."""

    PASSWORD = "hunter2"

    def __init__(self, processes):
        require("mediamtx")
        self._processes, self._port = processes, free_port()
        self.url = f"rtsp://viewer:{self.PASSWORD}@127.0.0.1:{self._port}/mic"

    def start(self, codec="aac", transport="tcp", certificate=None):
        """With a `certificate`, `secure_url` leads to the same stream."""
        config = self._processes.folder / "mediamtx.yml"
        permissions = [{"action": "publish"}, {"action": "read"}]
        settings = {
            "rtspAddress": f"127.0.0.1:{self._port}",
            "rtspTransports": [transport],
            "rtpAddress": f"127.0.0.1:{(rtp_port := free_port() // 2 * 2)}",
            "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),  # all on every interface
            "authInternalUsers": [
                {"user": "viewer", "pass": self.PASSWORD, "permissions": permissions}
            ],
            "paths": {"all_others": {}},
        }
        if certificate:
            port = free_port()
            self.secure_url = f"rtsps://viewer:{self.PASSWORD}@127.0.0.1:{port}/mic"
            settings |= {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}"}
            settings |= {"rtspServerCert": certificate.file, "rtspServerKey": certificate.key}
        config.write_text(json.dumps(settings))
        # Older versions refuse a `moq` setting, but ignore the variable.
        self.process = self._processes.start(
            ["mediamtx", config], env=os.environ | {"MTX_MOQ": "false"}, stdout=None
        )
        until(lambda: port_is_open(self._port))
        self._processes.start(
            [sys.executable, "-m", __name__, self.url, codec, transport],
            cwd=Path(__file__).parents[1],
        )


def stream_alarm(url, codec, transport):
    with av.open(url, "w", format="rtsp", options={"rtsp_transport": transport}) as output:
        stream = output.add_stream(
            codec, rate=8000 if codec == "pcm_alaw" else 48_000, layout="mono"
        )
        samples, started = sounds.endless_alarm(120), time.monotonic()
        for start in range(0, len(samples), 1600):
            time.sleep(max(0, started + start / sounds.RATE - time.monotonic()))
            output.mux(stream.encode(sounds.audio_frame(samples[start : start + 1600], start)))


class Certificate:
    """For 127.0.0.1, from an authority made as Mosquitto's manual says: without key usage."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / "names").write_text("subjectAltName=IP:127.0.0.1")
        for command in (
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=home -keyout ca.key -out ca.pem",
            "req -newkey rsa:2048 -nodes -subj /CN=server -keyout key.pem -out request",
            "x509 -req -in request -CA ca.pem -CAkey ca.key -extfile names -out server.pem",
        ):
            arguments = [require("openssl"), *command.split()]
            subprocess.run(arguments, check=True, capture_output=True, cwd=folder)
        self.authority, self.file, self.key = (
            str(folder / f"{name}.pem") for name in ("ca", "server", "key")
        )


@contextlib.contextmanager
def http_server(respond, certificate=None, port=0):
    """Yields its URL. `respond` gets each request's handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                respond(self)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.file, certificate.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class Receiver(contextlib.ExitStack):
    """Keeps each request's JSON, and answers with `status`, or hangs while that is None."""

    def __init__(self, status=200):
        super().__init__()
        self.status, self.taken, self.requests = status, [], []
        self.url = self.enter_context(http_server(self._respond))
        self._closed = threading.Event()
        self.callback(self._closed.set)

    def _respond(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        request.json, request.arrived = json.loads(body or "null"), time.time()
        status = self.status
        self.requests.append(request)
        if status is None:
            self._closed.wait()
            return
        status = 200 if request.path == "/moved" else status
        if status == 200:
            self.taken.append(request.json)
        request.send_response(status)
        request.send_header("Location", "/moved")
        request.end_headers()


class Pushover(contextlib.ExitStack):
    """A stand-in that gives the replies of pushover.net/api, or else `status`."""

    def __init__(self):
        super().__init__()
        self.messages, self.status = [], 200
        self.api = f"{self.enter_context(http_server(self._respond))}1"

    def ringing(self):
        return [each for each in self.messages if each.get("state") == "ringing"]

    def acknowledge(self):
        for message in self.ringing():
            message["state"] = "acknowledged"

    def _respond(self, request):
        path, _, query = request.path.removeprefix("/1/").partition("?")
        body = request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()
        form = dict(urllib.parse.parse_qsl(body or query))
        reply = self._reply(path.removesuffix(".json"), form) if self.status == 200 else None
        request.send_response(400 if self.status == 200 and reply is None else self.status)
        request.end_headers()
        request.wfile.write(
            json.dumps({"status": int(reply is not None), **(reply or {})}).encode()
        )

    def _reply(self, path, form):
        if len(form.get("token", "")) != 30:
            return None
        if path.startswith("receipts/cancel_by_tag/"):
            tagged = [each for each in self.ringing() if each["tags"] == path.rpartition("/")[2]]
            for message in tagged:
                message["state"] = "cancelled"
            return {"canceled": len(tagged)}
        if path.startswith("receipts/"):
            state = self.messages[int(path.rpartition("/")[2])]["state"]
            return {
                "acknowledged": int(state == "acknowledged"),
                "expired": int(state == "cancelled"),
            }
        if form["priority"] != "2":
            self.messages.append(form)
            return {}
        if int(form.get("retry", 0)) < 30 or not 0 < int(form.get("expire", 0)) <= 10_800:
            return None
        self.messages.append(form | {"state": "ringing"})
        return {"receipt": str(len(self.messages) - 1)}


if __name__ == "__main__":
    stream_alarm(*sys.argv[1:])
