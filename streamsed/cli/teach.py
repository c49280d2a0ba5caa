import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamsed.cli import options
from streamsed.errors import UsageError

if TYPE_CHECKING:
    from streamsed.teaching.report import Report

log = logging.getLogger(__name__)


def teach(
    name: Annotated[str, Argument(metavar="NAME", help="The new label, such as washer_done.")],
    out: options.Out,
    files: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE]... [--not FILE...]",
            help="Recordings or folders of the sound and, after --not, of what must not raise it.",
        ),
    ] = None,
    refine: Annotated[
        bool, Option("--refine", help="Correct a label that the model already has.")
    ] = False,
    record: Annotated[
        bool, Option("--record", help="Take the examples from the microphone.")
    ] = False,
    mic: Annotated[str, Option(metavar="NAME", help="Which microphone to record with.")] = "",
    seconds: Annotated[
        float,
        Option(
            metavar="S",
            min=1,
            max=60,
            callback=options.finite,
            help="How long to record each example.",
        ),
    ] = 5.0,
    ordinary: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH", help="Recordings of the home without the sound, to set its threshold."
        ),
    ] = None,
    model: options.Model = None,
    channel: options.Channel = None,
) -> None:
    """Add your own sound to a model, or correct a label.

    Five examples are enough. The model that it starts from stays as it is.
    """
    from streamsed.audio.files import expand_folders, read_file
    from streamsed.detection.settings import warn_of_old_network
    from streamsed.model.folder import load_model
    from streamsed.teaching import teach as teaching
    from streamsed.teaching.examples import NamedAudio

    wanted, unwanted = _split_at_not(files or [])
    if not (wanted or record or (refine and unwanted)):
        raise UsageError(
            "there is nothing to learn from; give recordings of the sound, or --record"
        )
    source = load_model(model or "home")
    warn_of_old_network(source)
    teaching.check_request(source, name, refine, out)
    examples, refused = (
        [NamedAudio(str(file), read_file(file, channel)) for file in expand_folders(paths)]
        for paths in (wanted, unwanted)
    )
    life = [read_file(file, channel) for file in expand_folders(ordinary or [])]
    room_tone = None
    if record:
        from streamsed.audio.sources.microphone import Microphone
        from streamsed.cli.recording import record_examples

        (microphone := Microphone(mic, channel)).check()
        room_tone, recorded = record_examples(name, source, microphone, seconds)
        examples += recorded
    report = teaching.teach(source, name, examples, refused, out, teaching.Home(room_tone, life))
    print(f"{'Refined' if refine else 'Taught'} {name}. Try it: streamsed listen --model {out}")
    _print_report(report)


def _split_at_not(arguments: list[str]) -> tuple[list[Path], list[Path]]:
    """`--not` takes any number of files, which the option parser cannot express."""
    wanted: list[Path] = []
    unwanted: list[Path] = []
    current = wanted
    for argument in arguments:
        if argument == "--not" or argument.startswith("--not="):
            current, argument = unwanted, argument[len("--not=") :]
        if argument.startswith("--") and not Path(argument).exists():
            raise UsageError(f"no such option: {argument} (see --help)")
        current += [Path(argument)] if argument else []
    return wanted, unwanted


def _print_tune(report: "Report") -> None:
    print(f"  It is a tune, and is recognised by the order of {report.notes} of its notes.")
    if report.examples:
        print(
            f"  Found {report.found} of {report.examples} examples, and {report.recall:.0%} of "
            "their copies in other rooms and noise."
        )
    if report.refused_takes_firing:
        print(f"  {report.refused_takes_firing:.0%} of what must not raise it is the same tune.")


def _print_report(report: "Report") -> None:
    if not report.is_distinctive:
        log.warning(
            "it is not distinctive: %.0f%% of made-up tunes of its pitch raise it too. Record "
            "more of the sound, or give what it is mistaken for after --not",
            100 * report.near_misses_claimed,
        )
    if report.notes:
        _print_tune(report)
        return
    if report.examples > 1:
        print(
            f"  Found {report.found} of {report.examples} examples when each was left "
            f"out, and {report.recall:.0%} of their copies in other rooms and noise."
        )
    false_alarms = (
        "under 1"
        if report.false_alarms_per_hour < 1
        else f"about {report.false_alarms_per_hour:.0f}"
    )
    print(
        f"  False alarms to expect: {false_alarms} in an hour of constant, varied noise; "
        "fewer in a quiet home."
    )
    if report.ordinary_false_alarms_per_hour is not None:
        print(f"  In your ordinary sound: {report.ordinary_false_alarms_per_hour:.1f} an hour.")
    if report.refused_takes_firing is not None:
        print(
            f"  {report.refused_takes_firing:.0%} of the copies of what must not raise it still do."
        )
    if report.resembles:
        print(f"  It resembles {report.resembles}, which may fire too.")
    elif report.examples:
        print("  It resembles no other label.")
    if report.poor:
        log.warning(
            "the result is poor; add cleaner examples with --refine, and clips of its "
            "false alarms after --not"
        )
