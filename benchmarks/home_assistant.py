"""The blueprints, in the real Home Assistant, with a real broker and a real daemon."""

import argparse
import json
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.measuring import scratch_processes
from streamsed.training.synthesis.demo import demo_scene
from testbed import sounds
from testbed.processes import Processes, until
from testbed.servers import Broker

_CORE = Path(__file__).with_name("home_assistant_core.py")
_BLUEPRINTS = Path(__file__).parents[1] / "examples" / "blueprints"


def try_automations(processes: Processes, python: str) -> None:
    (broker := Broker(processes)).start()
    config = f'mqtt = {{url = "{broker.url}", node = "downstairs", control = true}}\n'
    config += "rules.scream.enabled = true"  # so that its switch is enabled
    daemon = processes.daemon("listen", "kitchen=-", config=config, stdin=subprocess.PIPE)
    (processes.folder / "configuration.yaml").touch()
    shutil.copytree(_BLUEPRINTS, processes.folder / "blueprints" / "automation")
    command = [python, "-P", _CORE, processes.folder, broker.port]
    core = processes.start(command, stdin=subprocess.PIPE, stdout=None, text=True)

    def calls(service: str) -> list[dict]:
        lines = (json.loads(line) for line in core.log().splitlines() if line.startswith("{"))
        return [call for call in lines if call["service"] == service]

    def paused() -> dict[str, str]:
        return daemon.watcher.next(type="status")["paused"]

    until(lambda: calls("ready"), core.log)
    print("state media_player.television playing", file=core.stdin, flush=True)
    until(lambda: "scream" in paused() and "glass_break" in paused(), core.log)
    daemon.stdin.write(sounds.pcm(sounds.scene(18, (2, sounds.pulses(9)))))
    daemon.stdin.flush()
    notification = until(lambda: calls("notify.mobile_app_your_phone"), core.log)[-1]
    print(f"while the television plays, the phone gets: {notification['message']}")
    daemon.watcher.wait(type="offset", label="smoke_alarm")
    shakes = len(calls("fan.turn_on"))
    until(lambda: len(calls("fan.turn_on")) > shakes + 1 and calls("light.turn_off"), core.log)
    print("the bed shaker and the lights go on after the sound has ended")
    print("action", notification["data"]["actions"][0]["action"], file=core.stdin, flush=True)
    until(lambda: not daemon.watcher.next(type="status")["incidents"], core.log)
    time.sleep(3)
    shakes = len(calls("fan.turn_on"))
    time.sleep(5)
    assert shakes == len(calls("fan.turn_on")) == len(calls("fan.turn_off")), core.log()
    print("the notification's button acknowledges it, and the shaker is left off")
    print("state media_player.television off", file=core.stdin, flush=True)
    until(lambda: not paused(), core.log)
    print("the paused labels are back when the television is off")
    assert calls("notify.mobile_app_your_phone")[-1]["message"] == "clear_notification"
    daemon.feed(sounds.pcm(demo_scene()[: 6 * sounds.RATE]))
    until(lambda: "Someone is at the door" in core.log(), core.log)
    until(lambda: daemon.watcher.next(type="status")["problems"])
    print("trigger tell_of_a_problem", file=core.stdin, flush=True)
    until(lambda: "Cannot hear kitchen" in core.log(), core.log)
    print("the phone is told of a doorbell and of a problem")
    print(*(line for line in core.log().splitlines() if not line.startswith("{")), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python", required=True, help="one with homeassistant, aiohasupervisor and paho-mqtt"
    )
    with scratch_processes() as processes:
        try_automations(processes, parser.parse_args().python)


if __name__ == "__main__":
    main()
