import tomllib

import pytest

from streamsed.config.editing import ChangedMeanwhileError, Draft
from streamsed.config.loading import read_config
from streamsed.errors import StreamsedError

WAYS = {
    "headers": """# top
labels = ["knock"]  # these

[sources.hall]
input = "rtsp://${CAMERA}@a/b"
[sources.hall.rules.knock]
on = 0.5

# about people
[alerts.phone]
notify = "ntfy://${TOPIC}"

# about rules
[rules.knock]
gap_s = 4

[sources.shed]
input = "mic"
""",
    "dotted": """# top
labels = ["knock"]  # these
sources.hall.input = "rtsp://${CAMERA}@a/b"
sources.hall.rules.knock.on = 0.5
# about people
alerts.phone.notify = "ntfy://${TOPIC}"
# about rules
rules.knock.gap_s = 4
sources.shed.input = "mic"
""",
    "braces": """# top
labels = ["knock"]  # these
sources = {hall = {input = "rtsp://${CAMERA}@a/b", rules.knock.on = 0.5}, shed = {input = "mic"}}
# about people
alerts = {phone = {notify = "ntfy://${TOPIC}"}}
# about rules
rules = {knock = {gap_s = 4}}
""",
    "mixed": """# top
labels = ["knock"]  # these
# about people
alerts.phone = {notify = "ntfy://${TOPIC}"}
[sources]
hall = {input = "rtsp://${CAMERA}@a/b", rules = {knock = {on = 0.5}}}
shed.input = "mic"
# about rules
[rules]
knock.gap_s = 4""",
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_writing_is_edited_alike_and_keeps_its_comments(way):
    draft = Draft(WAYS[way])
    draft.set(["name"], "Garden flat")
    draft.set(["alerts", "mrs patel", "notify"], "ntfy://b")
    draft.set(["alerts", "mrs patel", "hours"], ["07:00-22:00"])
    draft.set(["alerts", "phone", "enabled"], False)
    draft.set(["rules", "knock", "urgent"], True)
    draft.set(["rules", "doorbell", "urgent"], True)
    draft.set(["web", "password"], "x")
    draft.rename(["sources", "hall"], "Mum's a.b")
    draft.set(["sources", "attic", "input"], "mic:USB")
    draft.remove(["sources", "shed"])
    draft.remove(["rules", "knock", "gap_s"])
    hall = {"input": "rtsp://${CAMERA}@a/b", "rules": {"knock": {"on": 0.5}}}
    assert tomllib.loads(draft.text) == {
        "name": "Garden flat",
        "labels": ["knock"],
        "sources": {"Mum's a.b": hall, "attic": {"input": "mic:USB"}},
        "alerts": {
            "phone": {"notify": "ntfy://${TOPIC}", "enabled": False},
            "mrs patel": {"notify": "ntfy://b", "hours": ["07:00-22:00"]},
        },
        "rules": {"knock": {"urgent": True}, "doorbell": {"urgent": True}},
        "web": {"password": "x"},
    }
    for keys in (["alerts", "phone"], ["sources", "Mum's a.b"], ["alerts", "mrs patel"]):
        draft.remove(keys)
    assert not draft.get("alerts") and [*draft.get("sources")] == ["attic"]
    assert all(
        f"# {words}" in draft.text for words in ("top", "these", "about people", "about rules")
    )


def test_what_is_typed_stays_text(tmp_path):
    address, draft = 'rtsp://a:${X}$${Y}"\\\n\x7f\U0001f600@b/', Draft("")
    draft.set(["sources", "a.b", "input"], address)
    draft.save(tmp_path / "c.toml", "")
    assert read_config(tmp_path / "c.toml").sources["a.b"].input == address


def test_saving_follows_a_link_keeps_the_mode_and_guards_a_new_secret(tmp_path):
    (real := tmp_path / "real.toml").write_text("# mine\n")
    real.chmod(0o644)
    (link := tmp_path / "link.toml").symlink_to(real)
    for is_secret, mode in ((False, 0o644), (True, 0o600)):
        draft = Draft(before := real.read_text())
        draft.set(["name"], str(mode), is_secret)
        draft.save(link, before)
        assert link.is_symlink() and real.stat().st_mode & 0o777 == mode
    with pytest.raises(ChangedMeanwhileError):
        Draft("x = 1").save(link, before)
    real.chmod(0o400)
    with pytest.raises(StreamsedError, match="read-only"):
        Draft("x = 1").save(link, draft.text)
    assert real.read_text() == draft.text
