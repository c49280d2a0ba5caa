"""What needs more than the light install."""

import logging
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import matplotlib.image
import pytest
import torch

import streamsed
from testbed.processes import run

ROOT = Path(__file__).parents[2]

without_card = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a card")


def test_formats_and_the_plot(tmp_path, alarm_wav):
    shutil.copy(alarm_wav, tmp_path / "=$a_\x1b$.wav")
    outputs = {
        form: run("detect", "=$a_\x1b$.wav", "--format", form, cwd=tmp_path).stdout
        for form in ("table", "tsv", "audacity")
    }
    assert (
        outputs["tsv"]
        == "filename\tonset\toffset\tevent_label\n./=$a_\\x1b$.wav\t" + outputs["audacity"]
    )
    assert (
        run("detect", "=$a_\x1b$.wav", "--plot", "plot.png", cwd=tmp_path).stdout
        == outputs["table"]
    )
    assert "beep" in outputs["table"] and "\x1b" not in outputs["table"]
    assert matplotlib.image.imread(tmp_path / "plot.png").std() > 0.1


def test_a_wheel_finds_its_model_and_recipes(tmp_path, alarm_wav):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT],
        check=True,
        capture_output=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = (
        "from streamsed.config.paths import *; print(find_model('home'), find_recipe('gccaps'))"
    )
    found = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "site", text=True
    ).split()
    assert all(
        Path(path).resolve().is_relative_to(tmp_path.resolve() / "site/streamsed") for path in found
    )
    # To the shipped model, three pulses are a beep.
    assert "beep" in run("detect", alarm_wav, cwd=tmp_path / "site").stdout


@without_card
def test_asking_for_a_missing_card_gets_one_line():
    done = run("demo", "--device", "cuda", code=1)
    assert done.stderr.count("\n") == 1 and "--device cpu" in done.stderr


@without_card
def test_a_card_that_is_counted_but_does_not_work_costs_one_warning(monkeypatch, caplog, alarm_wav):
    monkeypatch.setattr("streamsed.model.engines.choice._NVIDIA_DRIVER_FILES", [__file__])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert streamsed.detect(alarm_wav) == streamsed.detect(alarm_wav, device="cpu") != []
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    with pytest.raises(streamsed.StreamsedError, match="the card does not work"):
        streamsed.Detector(device="cuda")
