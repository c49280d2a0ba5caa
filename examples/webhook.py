"""Post a JSON notification to a URL whenever a sound begins. It shows the Python API.

An `[alerts.NAME]` with a `webhook` does this too, and retries.
"""

import argparse
import json
import sys
import time
import urllib.request

import streamsed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("--endpoint", default="tcp://127.0.0.1:5556")
parser.add_argument("--labels", default="smoke_alarm,alarm,glass_break,doorbell")
parser.add_argument("--pause", type=float, default=30, help="seconds between posts about one sound")
arguments = parser.parse_args()

posted_at = {}
for event in streamsed.subscribe(arguments.endpoint, labels=arguments.labels.split(",")):
    sound = event.source, event.label
    if event.type != "onset" or time.monotonic() - posted_at.get(sound, -1e9) < arguments.pause:
        continue
    body = {
        "text": f"{event.label} at {event.source}",
        "label": event.label,
        "time": event.onset_time,
    }
    request = urllib.request.Request(
        arguments.url, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    try:
        urllib.request.urlopen(request, timeout=10).close()
        posted_at[sound] = time.monotonic()
    except OSError as error:
        print(f"could not post: {error}", file=sys.stderr)
