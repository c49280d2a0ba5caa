import pytest

from streamsed.alerts import planning


@pytest.fixture
def half_minute_repeats(monkeypatch):
    """For scenes that are timed to it. test_phones.py and the simulation have the real interval."""
    monkeypatch.setattr(planning, "PHONE_REPEAT_S", 30.0)
