from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamsed.cli import options
from streamsed.errors import UsageError, require_extra


def train(
    recipe: Annotated[
        str,
        Argument(metavar="RECIPE", help="home, finetune, gccaps, gcnn, gcrnn, emsi, or a file."),
    ],
    data: options.Data,
    out: options.Out,
    audio: options.Audio = None,
    validation: Annotated[
        Path | None, Option(metavar="PATH", help="Validation data. [default: held out of --data]")
    ] = None,
    start_from: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Start from this model: home, or a folder."),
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

    from streamsed.cli.subsets import in_folds, with_labels
    from streamsed.config.paths import find_recipe
    from streamsed.training.datasets.layouts import read_dataset
    from streamsed.training.recipes import read_recipe

    chosen = read_recipe(find_recipe(recipe))
    chosen = msgspec.structs.replace(
        chosen, epochs=epochs or chosen.epochs, seed=chosen.seed if seed is None else seed
    )
    if start_from:
        if chosen.scenes is None:
            raise UsageError(f"{recipe} always starts from random weights; leave out --from")
        scenes = msgspec.structs.replace(chosen.scenes, start_from=start_from)
        chosen = msgspec.structs.replace(chosen, scenes=scenes)
    recordings = with_labels(read_dataset(data, audio), labels)
    held = in_folds(recordings, validation_folds) if validation_folds else []
    if validation:
        held += with_labels(read_dataset(validation, audio), labels)
    held_paths = {recording.path for recording in held}
    recordings = [
        recording for recording in in_folds(recordings, folds) if recording.path not in held_paths
    ]
    recordings += [
        msgspec.structs.replace(recording, split="validation")
        for recording in held
        if recording.split != "test"
    ]

    for module in ("torch", "librosa", "onnxscript", "matplotlib"):
        require_extra(module, "torch", "training")
    import torch

    from streamsed.training.train import train as run_training

    if threads:
        torch.set_num_threads(threads)
    run_training(chosen, recordings, out, device or "auto")
