from streamsed.cli import options
from streamsed.cli.tables import print_table


def labels(
    config: options.Config = None,
    model: options.Model = None,
    sensitivity: options.Sensitivity = None,
) -> None:
    """List what the model can hear, and each label's threshold."""
    from streamsed.detection.settings import gather

    settings = gather(config, model=model, sensitivity=sensitivity)
    rules = settings.rulebook().rules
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
        rows.append([label.name, threshold, notes])
    print_table(["label", "threshold", "notes"], rows)
