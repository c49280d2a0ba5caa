import csv
from zoneinfo import ZoneInfo

LONDON = ZoneInfo("Europe/London")
ONLY_ALARMS = "--labels", "smoke_alarm", "--timezone", "Europe/London"


def rows_of(folder):
    with (folder / "events.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
