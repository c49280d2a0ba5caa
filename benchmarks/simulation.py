"""Many simulated histories of alarms and faults. It fails if one breaks the invariant."""

import argparse
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from testbed.simulation.home import simulate

_BATCH = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    seeds, started = range(arguments.histories), time.monotonic()
    batches = [seeds[first : first + _BATCH] for first in seeds[::_BATCH]]
    with ProcessPoolExecutor(arguments.processes) as pool:
        counts = sum(pool.map(simulate, batches), Counter())
    print(f"{len(seeds)} histories held the invariant, in {time.monotonic() - started:.0f} s")
    for outcome, count in counts.most_common():
        print(f"{count:9} {outcome}")


if __name__ == "__main__":
    main()
