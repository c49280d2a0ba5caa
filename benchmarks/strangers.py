"""A model beside the last release's, on scenes from data sets that neither was trained on.

The shipped rules were fitted on these data sets. So they are fitted anew on each half of the data
sets, and scored on the other half.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import msgspec
import numpy as np

from benchmarks.boards import Board, Tallies, boards, compare, counts_of, headline
from streamsed.config.paths import find_recipe
from streamsed.detection.pipeline import Pipeline
from streamsed.model.heads import to_logits
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.recipes import LabelSettings, Recipe, read_recipe
from streamsed.training.scenes.calibration import fit_rules, fit_scale
from streamsed.training.scenes.validation import Truth, validation_minutes
from streamsed.training.train import split_recordings
from streamsed.units import Floats

_MINUTES = 360
_SEED = 1  # not the recipe's


def stranger_scenes(recipe: Recipe, data: Path, strangers: Path) -> Iterator[tuple[Floats, Truth]]:
    """Rooms, backgrounds and everyday sounds are those that the recipe holds out of `data`."""
    _, held, unrelated = split_recordings(recipe, [*read_dataset(data), *read_dataset(strangers)])
    training = msgspec.structs.replace(recipe.scenes, validation_minutes=_MINUTES)
    everyday = [name for name, table in recipe.labels.items() if table.everyday]
    for samples, truth in validation_minutes(held, unrelated, training, everyday, _SEED):
        if truth.unrelated or truth.everyday:
            yield samples, truth


def cross_fitted(board: Board, tables: dict[str, LabelSettings]) -> Tallies:
    slice_s, tallies = board.spec.slice_s, {label: [] for label in board.spec.names}
    logits = to_logits(np.stack(board.scores)[..., : len(tables)])
    for half in (0, 1):
        is_fitted = np.array([truth.half == half for truth in board.truths])
        fitted, scored = (
            [truth for truth in board.truths if truth.half == each] for each in (half, 1 - half)
        )
        scale = fit_scale(logits[is_fitted], fitted, tables, slice_s)
        fits = fit_rules(scale.scores(logits[is_fitted]), fitted, tables, slice_s)["normal"]
        scores = np.stack(board.scores)[~is_fitted]
        scores[..., : len(tables)] = scale.scores(logits[~is_fitted])
        rules = board.rules() | {label: fit.rule for label, fit in fits.items()}
        for label, counts in Board(board.spec, scored, list(scores)).tallies(rules).items():
            tallies[label] += counts
    return tallies


def report_boards(board: Board, earlier: Board, tables: dict[str, LabelSettings]) -> list[str]:
    hours = sum(truth.everyday for truth in board.truths) / 60
    released, crossed = earlier.tallies(earlier.rules()), cross_fitted(board, tables)
    print("| Rules | Macro F1 | Recall | False alerts an hour | Delay |")
    for name, tallies, spec in (
        ("The release", released, earlier.spec),
        ("Fitted on the other half", crossed, board.spec),
        ("As shipped", board.tallies(board.rules()), board.spec),
    ):
        counts = counts_of(tallies)
        counts[:, [label not in released for label in tallies], :3] = 0  # new labels are in no F1
        f1, recall, false = headline(counts, spec)
        delay_s = median(s for row in tallies.values() for each in row for s in each.delays_s)
        print(f"| {name} | {f1:.3f} | {recall:.2f} | {false / hours:.1f} | {delay_s:.2f} s |")
    print("\nWith the rules that were fitted on the other half:")
    return compare(crossed, released, board.spec)


def report_strangers(data: Path, strangers: Path, *pipelines: Pipeline) -> list[str]:
    """Of the model and the release. Returns the urgent labels that have lost."""
    recipe, spec = read_recipe(find_recipe("home")), pipelines[0].model.spec
    tables = {name: recipe.label(name) for name in spec.names[: spec.outputs]}
    return report_boards(*boards(stranger_scenes(recipe, data, strangers), *pipelines), tables)
