"""The time and memory of `report` and `history`, as the history grows."""

import contextlib
import tempfile
from pathlib import Path

from benchmarks.measuring import cost_of, scratch_processes
from streamsed.config.schema import HistorySettings
from streamsed.store.database import open_for_writing

_START, _APART_S = 1.7e9, 20


def store(count: int) -> None:
    events = ((f"{number:016x}", _START + _APART_S * number) for number in range(count))
    with contextlib.closing(open_for_writing(HistorySettings().file)) as history, history:
        insert = "INSERT INTO events VALUES (?, 'run', 'yard', 'dog_bark', ?, 3, 0.9, 'ended', -20)"
        history.executemany(insert, events)
        span = _START, _START + _APART_S * count
        history.execute("INSERT INTO listening VALUES ('yard', ?, ?, NULL)", span)


def main() -> None:
    for count in (10_000, 100_000):
        with scratch_processes(), tempfile.TemporaryDirectory() as out:
            store(count)
            for run in ("first", "second"):
                cost = cost_of("report", "--since", "2020-01-01", "--out", out)
                page_kb = Path(out, "index.html").stat().st_size / 1000
                print(
                    f"{run} report of {count} events: {cost.cpu_s:.1f} s of CPU, "
                    f"{cost.peak_mb:.0f} MB, and a page of {page_kb:.0f} kB"
                )
    for count in (100_000, 1_000_000):
        with scratch_processes():
            store(count)
            cost = cost_of("history", "--format", "csv")
            print(f"history of {count} events: {cost.cpu_s:.1f} s of CPU, {cost.peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
