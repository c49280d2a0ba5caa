"""Loss and accuracy for each epoch, as in the paper's figure 4."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def plot_history(history: Sequence[dict[str, float]], path: Path) -> None:
    figure = Figure((9, 3.4), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for name, key, colour in (
            ("training", measure, "C0"),
            ("validation", f"validation_{measure}", "C1"),
        ):
            if key in history[0]:
                axes.plot(
                    range(1, len(history) + 1),
                    [epoch[key] for epoch in history],
                    ".-",
                    color=colour,
                    label=name,
                )
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=110)
