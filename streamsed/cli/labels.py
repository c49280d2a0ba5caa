from streamsed.cli import options


def labels(
    config: options.Config = None,
    model: options.Model = None,
    sensitivity: options.Sensitivity = None,
) -> None:
    """List what the model can hear, and each label's threshold."""
    from streamsed.daemon.settings import gather

    settings = gather(config, model=model, sensitivity=sensitivity)
    rules = settings.rulebook().rules
    width = max(map(len, ["label", *settings.model.spec.names]))
    print(f"{'label':{width}}  threshold  notes")
    for label in settings.model.spec.labels:
        marks = {
            "experimental": label.experimental,
            "trained with synthesised sound": label.synthesised,
            "taught": label.taught,
        }
        threshold = f"{rules[label.name].on:.3f}" if label.name in rules else "off"
        print(
            (
                f"{label.name:{width}}  {threshold:>9}  "
                f"{', '.join(note for note, applies in marks.items() if applies)}"
            ).rstrip()
        )
