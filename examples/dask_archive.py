"""Print the events of many recordings, heard on a Dask cluster.

    pip install distributed
    python dask_archive.py SCHEDULER RECORDING...

Each worker needs streamsed, and the recordings at the same paths. Give it one thread for each
process (`dask worker SCHEDULER --nworkers auto --nthreads 1`). It then loads the model once, since
`streamsed.detect` keeps it between calls.
"""

import sys

from distributed import Client

import streamsed

scheduler, *files = sys.argv[1:]

with Client(scheduler) as client:
    for file, future in zip(files, client.map(streamsed.detect, files, pure=False), strict=True):
        try:
            for event in future.result():
                print(file, event.label, event.onset, event.offset, sep="\t")
        except streamsed.StreamsedError as error:
            print(error, file=sys.stderr)
