"""One recording's spectrogram, capsule lengths, attention and events on one time axis."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from streamsed.detection.pipeline import Event
from streamsed.detection.scorer import Reading
from streamsed.errors import UsageError
from streamsed.plumbing.escaping import printable

_MAX_COLUMNS = 4000


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg") or not path.parent.is_dir():
        raise UsageError(
            f"cannot plot to {path}; give a .png, .svg or .pdf file in a folder that exists"
        )


def plot_detection(
    readings: Sequence[Reading],
    events: Sequence[Event],
    labels: Sequence[str],
    title: str,
    path: Path,
) -> None:
    if not readings:
        raise UsageError(f"{title} is too short to plot; give a longer recording")
    log_mel = np.concatenate([reading.log_mel for reading in readings])
    scores = np.concatenate([reading.of([*labels]) for reading in readings])
    attention = np.concatenate([reading.attention.mean(1) for reading in readings])
    end_s = readings[-1].end_s
    found = sorted({event.label for event in events})
    heights = [2.2, 0.5 + 0.14 * len(labels), 0.5 + 0.14 * len(labels), 0.5 + 0.22 * len(found)]
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((12, sum(heights) + 0.8), layout="constrained")
        top, middle, lower, bottom = figure.subplots(4, 1, sharex=True, height_ratios=heights)
        image = top.imshow(
            _thinned(log_mel).T,
            "magma",
            origin="lower",
            aspect="auto",
            extent=(0, end_s, 0, log_mel.shape[1]),
            vmin=log_mel.max() - 70,
        )
        top.set(title=printable(title), ylabel="mel band")
        figure.colorbar(image, label="dBFS", pad=0.01)
        for axes, values, name in (
            (middle, scores, "capsule length o(t)"),
            (lower, attention, "attention z(t)"),
        ):
            rows = values.shape[1]
            image = axes.imshow(
                _thinned(values).T,
                "viridis",
                aspect="auto",
                extent=(0, end_s, rows - 0.5, -0.5),
                vmin=0,
                vmax=1,
                interpolation="nearest",
            )
            axes.set_yticks(range(rows), labels[:rows], size=8)
            figure.colorbar(image, label=name, pad=0.01)
        for event in events:
            row = found.index(event.label)
            bottom.barh(row, event.offset - event.onset, 0.7, event.onset, color=f"C{row}")
            bottom.plot(event.detected_at, row, "k|")
        bottom.set_yticks(range(len(found)), found, size=8)
        bottom.set(
            xlabel="seconds (a tick marks when the onset is published)",
            xlim=(0, end_s),
            ylim=(max(1, len(found)) - 0.5, -0.5),
        )
        figure.savefig(path, dpi=100)


def _thinned(rows: np.ndarray) -> np.ndarray:
    """By maxima, so that a short sound in a long recording stays visible."""
    return np.maximum.reduceat(rows, np.arange(0, len(rows), -(-len(rows) // _MAX_COLUMNS)))
