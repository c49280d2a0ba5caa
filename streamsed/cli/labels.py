import logging
from typing import Annotated

from typer import Option

from streamsed.cli import options
from streamsed.cli.tables import print_table

log = logging.getLogger(__name__)


def labels(
    config: options.Config = None,
    model: options.Model = None,
    sensitivity: options.Sensitivity = None,
    search: Annotated[
        str | None,
        Option(metavar="WORD", help="Only those with this in their names, also of taggers."),
    ] = None,
) -> None:
    """List what the model can hear, and each label's threshold."""
    from streamsed.detection.settings import gather
    from streamsed.errors import UsageError, unknown_name
    from streamsed.model.taggers import label_of, offered_labels

    settings = gather(config, model=model, sensitivity=sensitivity)
    rules = settings.rulebook().rules
    offered = offered_labels(settings.model, settings.taggers)
    rows = []
    for label in settings.model.spec.labels:
        marks = {
            "experimental": label.experimental,
            "trained with synthesised sound": label.synthesised,
            "taught": label.taught,
            "a tune": label.evidence == "tune",
            "found by its timing": label.evidence == "pattern",
        }
        threshold = f"{rules[label.name].on:.3f}" if label.name in rules else "off"
        notes = ", ".join(note for note, applies in marks.items() if applies)
        notes = _by_tagger(offered[label.name].name) if label.name in offered else notes
        rows.append([label.name, threshold, notes])
    unnamed = sorted(offered.keys() - settings.model.spec.names)
    if search is not None:
        rows += [[label, "off", _by_tagger(offered[label].name)] for label in unnamed]
        known, word = [row[0] for row in rows], label_of(search) if search.strip() else ""
        if not (rows := [row for row in rows if word in row[0].lower()]):
            raise UsageError(unknown_name("label", word, known))
    print_table(["label", "threshold", "notes"], rows)
    if search is None and unnamed:
        log.info("the taggers have %d more labels; find them with --search WORD", len(unnamed))


def _by_tagger(name: str) -> str:
    return f"not ours: from the tagger {name}"
