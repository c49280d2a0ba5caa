"""Peak memory of `train gccaps` over its first steps, on as many recordings as DCASE 2017 has."""

import os
import time
from pathlib import Path

import soundfile

from benchmarks.measuring import scratch_processes
from streamsed.training.synthesis.demo import demo_scene
from testbed.processes import STREAMSED

CLIPS, CLASSES = 51_172, 17


def main() -> None:
    with scratch_processes() as processes:
        data = processes.folder / "data"
        soundfile.write(
            recording := processes.folder / "recording.wav", demo_scene()[:160_000], 16_000
        )
        for number in range(CLIPS):
            (folder := data / f"class{number % CLASSES}").mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.wav").symlink_to(recording)
        command = [
            *STREAMSED,
            "train",
            "gccaps",
            "--data",
            data,
            "--out",
            processes.folder / "model",
            "--device",
            "cpu",
        ]
        trainer = processes.start(
            command, env=os.environ | {"STREAMSED_CACHE": str(processes.folder / "cache")}
        )
        while "epoch 1:" not in trainer.log():
            assert trainer.poll() is None, trainer.log()
            time.sleep(1)
        peak_kb = int(
            Path(f"/proc/{trainer.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        )
        print(
            f"{trainer.log().splitlines()[-1]}\npeak resident memory: {peak_kb * 1024 / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    main()
