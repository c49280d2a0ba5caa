from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamsed.cli import options
from streamsed.errors import require_extra


def train(
    recipe: Annotated[
        str, Argument(metavar="RECIPE", help="home, gccaps, gcnn, gcrnn, or a TOML file.")
    ],
    data: options.Data,
    out: options.Out,
    audio: options.Audio = None,
    validation: Annotated[
        Path | None, Option(metavar="PATH", help="Validation data. [default: held out of --data]")
    ] = None,
    folds: options.Folds = None,
    validation_folds: Annotated[
        str | None, Option(metavar="4", help="Validate on these folds of --data.")
    ] = None,
    labels: options.Labels = None,
    epochs: Annotated[
        int | None, Option(metavar="N", min=1, help="Train this long, whatever the recipe says.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="Replace the recipe's seed.")
    ] = None,
    device: options.Device = None,
    threads: Annotated[
        int | None, Option(metavar="N", min=1, help="CPU threads. [default: all cores]")
    ] = None,
) -> None:
    """Train a model. Run it again to resume.

    For several cards: torchrun --nproc-per-node N -m streamsed train ...
    """
    import msgspec

    from streamsed.annotations.datasets import read_dataset
    from streamsed.cli.subsets import in_folds, with_labels
    from streamsed.shipped import find_recipe
    from streamsed.training.recipes import read_recipe

    chosen = read_recipe(find_recipe(recipe))
    chosen = msgspec.structs.replace(
        chosen, epochs=epochs or chosen.epochs, seed=chosen.seed if seed is None else seed
    )
    clips = with_labels(read_dataset(data, audio), labels)
    held = in_folds(clips, validation_folds) if validation_folds else []
    if validation:
        held += with_labels(read_dataset(validation, audio), labels)
    held_paths = {clip.path for clip in held}
    clips = [clip for clip in in_folds(clips, folds) if clip.path not in held_paths]
    clips += [
        msgspec.structs.replace(clip, split="validation") for clip in held if clip.split != "test"
    ]

    for module in ("torch", "librosa", "onnx", "matplotlib"):
        require_extra(module, "torch", "training")
    import torch

    from streamsed.training.train import train as run_training

    if threads:
        torch.set_num_threads(threads)
    run_training(chosen, clips, out, device or "auto")
