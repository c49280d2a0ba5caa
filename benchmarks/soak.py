"""A day of audio with alerts and the page on, a stalled subscriber and a restarting broker."""

import argparse
import json
import os
import sys
from collections import Counter

import psutil
import zmq

from benchmarks.measuring import scratch_processes
from streamsed.training.synthesis.demo import DURATION_S, demo_scene
from testbed import sounds
from testbed.pages import attach_page
from testbed.processes import until
from testbed.servers import Broker, Receiver


def _alerted(receiver: Receiver) -> tuple[int, int]:
    """How many events came singly, and how many in the summaries that follow an outage."""
    bodies = {body["id"]: body for body in receiver.taken}.values()
    summarised = (kind for body in bodies for kind in body.get("events", ()) if kind["label"])
    return sum(body["type"] == "onset" for body in bodies), sum(k["count"] for k in summarised)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=24)
    hours, scene, megabytes = parser.parse_args().hours, sounds.pcm(demo_scene()), []
    os.environ["no_proxy"] = "*"
    with (
        scratch_processes() as processes,
        Receiver() as receiver,
        Broker(processes) as broker,
        zmq.Context.instance().socket(zmq.SUB) as stalled,
    ):
        broker.start()
        with (printed := processes.folder / "events.jsonl").open("w") as output:
            options = "--mqtt", broker.url, "--device", "cpu", "--web", "0"
            config = f'alerts.hub.webhook = "{receiver.url}"'
            daemon = processes.piped_daemon(*options, config=config, stdout=output)
        attach_page(daemon)
        stalled.rcvhwm, stalled.rcvbuf, stalled.linger = 1, 4096, 0
        stalled.subscribe("")
        stalled.connect(daemon.endpoint)
        for hour in range(hours):
            receiver.status = 503 if hour % 6 == 2 else 200
            for number in range(-(-3600 // DURATION_S)):
                daemon.feed(scene)
                assert number % 10 or daemon.ask("/").status == 200
            megabytes.append(psutil.Process(daemon.pid).memory_info().rss / 1e6)
            print(f"hour {hour + 1}: {megabytes[-1]:.1f} MB", flush=True)
            if hour % 2:
                broker.kill()
                broker.start()
        receiver.status = 200
        until(lambda: sum(_alerted(receiver)) >= len(daemon.watcher.all(type="onset")))
        daemon.stdin.close()
        code = daemon.wait()
        daemon.watcher.wait(state="ended")
        reconnected = daemon.log().count("connected to the MQTT") > 1
        streams = {
            "standard output": [json.loads(line) for line in printed.read_text().splitlines()],
            "ZeroMQ": daemon.watcher.messages,
        }
    growth = megabytes[-1] / megabytes[0] - 1
    print(
        f"memory: {megabytes[0]:.1f} MB after the first hour, {megabytes[-1]:.1f} MB "
        f"after {hours} ({growth:+.1%})"
    )
    print(f"broker restarts: {hours // 2}; reconnected: {reconnected}; exit code {code}")
    paired = True
    for name, messages in streams.items():
        onsets, offsets = (
            Counter(m["id"] for m in messages if m["type"] == kind) for kind in ("onset", "offset")
        )
        paired &= onsets == offsets and set(onsets.values()) == {1}
        print(
            f"{name}: {onsets.total()} onsets, {offsets.total()} offsets, paired one to "
            f"one: {paired}"
        )
    singly, summarised = _alerted(receiver)
    lost = len(onsets) - singly - summarised
    repeated = len(receiver.taken) - len({body["id"] for body in receiver.taken})
    print(f"alerts: {singly} singly, {summarised} in summaries, {lost} lost, {repeated} repeated")
    sys.exit(0 if paired and not lost and growth <= 0.1 and not code else 1)


if __name__ == "__main__":
    main()
