"""What a phone's browser adds to the time from a sound to its onset."""

import os

import numpy as np
import soundfile
from playwright.sync_api import sync_playwright

from benchmarks.measuring import scratch_processes
from streamsed.messages import unix_time
from testbed import sounds
from testbed.pages import attach_page, launch_browser
from testbed.processes import until

_BANGS = 10
# Notes when a loud sample reaches the page, by the clock that the daemon shares.
_LISTEN = """
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wanted) => {
  const stream = await open(wanted);
  const context = new AudioContext(), meter = new AnalyserNode(context, { fftSize: 256 });
  context.createMediaStreamSource(stream).connect(meter);
  const samples = new Float32Array(256);
  window.bangs = [];
  setInterval(() => {
    meter.getFloatTimeDomainData(samples);
    const now = Date.now() / 1000;
    if (Math.max(...samples) > 0.1 && !(now - bangs.at(-1) < 1)) bangs.push(now);
  }, 4);
  return stream;
};"""


def main() -> None:
    os.environ["no_proxy"] = "*"
    with scratch_processes() as processes, sync_playwright() as playwright:
        room = processes.folder / "room.wav"
        soundfile.write(room, sounds.scene(2.1, (1, sounds.hiss(0.3, 0.2))), sounds.RATE)
        config = 'web = {bind = 0, tls = true}\nsources.hall.input = "browser"\nlabels = ["loud"]\n'
        config += "rules.loud = {above_dbfs = -30, gap_s = 0.3}"
        attach_page(daemon := processes.daemon("listen", config=config))
        page = launch_browser(playwright, room).new_context(ignore_https_errors=True).new_page()
        page.add_init_script(_LISTEN)
        page.goto(f"{daemon.url}/microphone")
        page.get_by_label("Which room is it in?").fill("hall")
        page.get_by_role("button").click()
        page.get_by_text("Listening.").wait_for()
        until(lambda: len(daemon.watcher.all(type="onset")) > _BANGS + 1)
        bangs = page.evaluate("bangs")[1 : _BANGS + 1]
    onsets = [unix_time(onset["time"]) for onset in daemon.watcher.all(type="onset")]
    delays_s = [min(onset - bang for onset in onsets if onset > bang) for bang in bangs]
    print(
        f"from a bang at the browser to its onset, over {len(delays_s)}: "
        f"median {np.median(delays_s):.2f} s, worst {max(delays_s):.2f} s"
    )


if __name__ == "__main__":
    main()
