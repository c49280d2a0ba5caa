"""The process in which a daemon learns. `background` is the other end."""

import os
import sys
from pathlib import Path

import msgspec

from streamsed.config.hours import parse_zone
from streamsed.errors import StreamsedError
from streamsed.model.folder import load_model
from streamsed.model.learnt import LearntModels
from streamsed.teaching.background import INTERRUPTED, Report
from streamsed.teaching.learn import learn


def _report(report: Report) -> None:
    os.write(sys.stdout.fileno(), msgspec.json.encode(report) + b"\n")


def main(model: str, clips: str, timezone: str) -> int:
    try:
        models = LearntModels(Path(clips), load_model(model))
        zone = parse_zone(timezone) if timezone else None
        learn(models, True, zone, lambda step: _report(Report(step=step)))
    except (StreamsedError, OSError) as error:
        _report(Report(failure=str(error)))
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
