import msgspec
import pytest


def plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def like(now, released):
    """`now`, without the fields that were added since."""
    if isinstance(released, dict) and isinstance(now, dict):
        return {key: like(now[key], released[key]) for key in released if key in now}
    if isinstance(released, list) and isinstance(now, list) and len(now) == len(released):
        return [like(*pair) for pair in zip(now, released, strict=True)]
    return now


def assert_same_events(now, released):
    # Scores are rounded to three places, and processors round differently.
    assert like(now, released) == [pytest.approx(event, abs=0.002) for event in released]
