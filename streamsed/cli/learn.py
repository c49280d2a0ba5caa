from pathlib import Path
from typing import Annotated

from typer import Option

from streamsed.cli import options
from streamsed.plumbing.escaping import printable


def learn(
    config: options.Config = None,
    model: options.Model = None,
    clips: Annotated[
        Path | None, Option(metavar="DIR", help="The folder of clips, if not the configuration's.")
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="Of the times shown, if not the configuration's.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    back: Annotated[bool, Option("--back", help="Go back to the model before.")] = False,
    reset: Annotated[bool, Option("--reset", help="Go back to the model as it came.")] = False,
) -> None:
    """Learn from the reviews that were made on the page of `listen --web`.

    A running daemon takes the new model within seconds, and drops no audio.
    """
    from streamsed.config.hours import parse_zone
    from streamsed.config.loading import read_config
    from streamsed.config.schema import Config
    from streamsed.model.folder import load_model
    from streamsed.model.learnt import LearntModels
    from streamsed.teaching.learn import learn as learn_reviews

    filed = read_config(config, ("model", "clips", "timezone")) if config else Config()
    models = LearntModels(clips or filed.clips.path, load_model(model or filed.model))
    if reset:
        if not dry_run:
            models.use_base()
            print("The model is as it came, and the reviews are kept. --back undoes that.")
        return
    if back:
        if not dry_run:
            models.go_back()
            print("Went back. The same command returns to the model that was in use.")
        return
    learnt = learn_reviews(models, not dry_run, parse_zone(timezone) if timezone else filed.zone)
    for note in learnt.notes:
        print(printable(note))
    for outcome in learnt.outcomes:
        if outcome.before != outcome.after or not outcome.is_right:
            before, after = (
                ", ".join(each) or "nothing" for each in (outcome.before, outcome.after)
            )
            verdict = "right" if outcome.is_right else "wrong"
            print(printable(f"{outcome.description}: {before} -> {after}, {verdict}"))
    print(
        f"Right on {sum(o.is_right for o in learnt.outcomes)} of {len(learnt.outcomes)} reviewed "
        f"clips; {sum(o.was_right for o in learnt.outcomes)} before."
    )
    if not dry_run and learnt.folder:
        print(f"`listen` now uses {models.folder / learnt.folder}. --back undoes that.")
