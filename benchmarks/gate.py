"""Whether a model may ship: each label beside the last release's, on the validation scenes."""

import argparse
import sys
from pathlib import Path

from benchmarks.boards import Board, boards, compare, counts_of, headline, pipeline_of
from streamsed.config.paths import find_recipe
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.recipes import read_recipe
from streamsed.training.scenes.validation import validation_scenes
from streamsed.training.train import split_recordings

_MOST_F1_LOST = 0.08


def report_scenes(name: str, board: Board) -> None:
    counts = counts_of(board.tallies(board.rules()))
    for kind, is_masked in (("no masker", False), ("a masker", True)):
        rows = [bool(truth.masker) == is_masked for truth in board.truths]
        hours = sum(t.everyday and bool(t.masker) == is_masked for t in board.truths) / 60
        f1, recall, false = headline(counts[rows], board.spec)
        print(f"| {name} | {kind} | {f1:.3f} | {recall:.2f} | {false / hours:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--strangers", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--model", default="home")
    parser.add_argument("--release", required=True, help="the last release's model folder")
    arguments = parser.parse_args()
    recipe = read_recipe(find_recipe("home"))
    recordings = [*read_dataset(arguments.data), *read_dataset(arguments.strangers)]
    _, held, unrelated = split_recordings(recipe, recordings)
    everyday = [name for name, table in recipe.labels.items() if table.everyday]
    validation = validation_scenes(held, unrelated, recipe.scenes, everyday, recipe.seed)
    scenes = zip(validation.minutes(), validation.truths, strict=True)
    board, release = boards(scenes, pipeline_of(arguments.model), pipeline_of(arguments.release))
    print("| Model | Scenes | Macro F1 | Recall | False alerts an hour |")
    report_scenes("this one", board)
    report_scenes("the release", release)
    changes = compare(board, release)
    if worse := [label for label, change in changes.items() if change < -_MOST_F1_LOST]:
        sys.exit(f"do not ship it: F1 fell by more than {_MOST_F1_LOST} for {', '.join(worse)}")


if __name__ == "__main__":
    main()
