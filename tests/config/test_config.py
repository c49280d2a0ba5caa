import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsed.audio.sources.choice import choose_sources
from streamsed.config.loading import read_config
from streamsed.config.paths import shipped_folder
from streamsed.config.schema import Config, SourceSettings
from streamsed.detection.settings import gather
from streamsed.errors import StreamsedError
from streamsed.plumbing.escaping import printable

EXAMPLE = shipped_folder("configs") / "streamsed.toml"
TEXT = '# Küche\nsensitivity = "low"\n[sources."Küche"]\ninput = "mic:USB"\n'


def test_the_example_shows_the_defaults():
    assert read_config(EXAMPLE) == Config(sensitivity="normal")


def test_the_examples_comments_are_valid_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", "a"), monkeypatch.setenv("MQTT_PASSWORD", 'b"$')
    monkeypatch.setenv("TOPIC", "t"), monkeypatch.setenv("WEB_PASSWORD", "w")
    text = re.sub(r"(?m)^# (?=\[|[\w.]+ = )", "", EXAMPLE.read_text())
    (tmp_path / "all.toml").write_text(text)
    assert read_config(tmp_path / "all.toml").taggers["birds"].window_s == 3
    # The taggers' files are other people's, and are not here.
    (tmp_path / "all.toml").write_text(re.sub(r"(?s)\[taggers\..*?\n\n", "", text))
    config = gather(tmp_path / "all.toml", live=True).config
    assert config.mqtt.password == 'b"$' and "viewer:a@" in config.sources["garden"].input


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end(tmp_path, encoding, newline):
    (tmp_path / "c.toml").write_bytes((TEXT.replace("\n", newline) + "\x1a").encode(encoding))
    assert read_config(tmp_path / "c.toml") == Config(
        sensitivity="low", sources={"Küche": SourceSettings(input="mic:USB")}
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@given(st.text("abcXYZ019ñéüßøåç€", min_size=1, max_size=12))
def test_a_password_is_read_as_it_was_written(tmp_path_factory, encoding, password):
    path = tmp_path_factory.getbasetemp() / "password.toml"
    path.write_bytes(f'web.password = "{password}"'.encode(encoding))
    assert read_config(path).web.password == password


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensitivty = 'low'", "did you mean 'sensitivity'"),
        (
            "[sources.hall.rules.knock]\ngap = 1",
            "hall: rules: knock: unknown setting 'gap'; did you mean 'gap_s'",
        ),
        ("sensitivity = 'LOW'", "did you mean 'low'"),
        ("[rules.knok]", "did you mean 'knock'"),
        ("[rules.knock]\non = 1.5", "rules: knock: .*<= 1"),
        ("[rules.knock]\non = 0.3\noff = 0.4", "`off` is above `on`"),
        ("[rules.knock]\nabove_dbfs = -3", "only loud"),
        ("\nmodel = \u201chome\u201d", "line 2.*typographic"),
        ("mqtt.password = '${NOT_SET_ANYWHERE}'", "not set"),
        ("history.keep_days = inf", "keep_days: inf is not a finite number"),
        ("[sources.hall]\nsilence_s = nan", "silence_s: nan is not a finite number"),
        ("timezone = 'europe/london'", "give one like 'Europe/London'"),
        ("rules.knock.hours = ['7pm-7am']", "no span of hours"),
        ("[alerts.a]\nlabels = ['knock']", "exactly one of"),
        ("alerts.a = {command = ['x'], labels = ['knok']}", "did you mean 'knock'"),
        ("alerts.a.notify = 'ntfys://home/${EMPTY}'", "which is empty"),
        ("alerts.a = {command = ['x'], sources = []}", "can match nothing"),
        ("version = 2", "upgrade"),
        pytest.param("#" * 2**21, "over 1 MB", id="huge"),
    ],
)
def test_mistakes_are_explained(tmp_path, monkeypatch, text, message):
    monkeypatch.setenv("EMPTY", "")
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(StreamsedError, match=message):
        gather(tmp_path / "c.toml", live=True)


def test_flags_win_over_a_source_and_a_source_over_the_rest(tmp_path, home):
    (tmp_path / "c.toml").write_text(
        'sensitivity = "low"\nrules.knock.gap_s = 4\n[sources.hall]\nsensitivity = '
        '"high"\nrules.speech.enabled = false\n'
    )
    rules = home.spec.labels[home.spec.names.index("knock")].rules
    settings = gather(tmp_path / "c.toml")
    assert settings.rulebook().rules["knock"].on == rules["low"].on
    hall = settings.rulebook("hall").rules
    assert (hall["knock"].on, hall["knock"].gap_s, "speech" in hall) == (rules["high"].on, 4, False)
    flagged = (
        gather(tmp_path / "c.toml", labels="Knock, speech", sensitivity="normal")
        .rulebook("hall")
        .rules
    )
    assert (set(flagged), flagged["knock"].on) == ({"knock", "speech"}, rules["normal"].on)


def test_an_off_that_suited_another_model_does_not_stop_this_one(tmp_path):
    (tmp_path / "c.toml").write_text("rules.knock.off = 0.999\nrules.beep.on = 0.01")
    rules = gather(tmp_path / "c.toml").rulebook().rules
    assert rules["knock"].off == rules["knock"].on < 0.999 and rules["beep"].off == 0.01


def test_variables_are_expanded_in_lists(tmp_path, monkeypatch):
    monkeypatch.setenv("SOUND", "knock")
    (tmp_path / "c.toml").write_text('labels = ["${SOUND}", "beep"]')
    assert read_config(tmp_path / "c.toml").labels == ("knock", "beep")


def test_sources_get_safe_distinct_names():
    arguments = [
        "mic",
        "mic:USB #2",
        "rtsp://u:p=q@127.0.0.1/a?b=c",
        "rtsp://127.0.0.1:9/b",
        "door=-",
    ]
    assert list(choose_sources(arguments, {})) == [
        "mic",
        "USB _2",
        "127.0.0.1",
        "127.0.0.1-2",
        "door",
    ]


@pytest.mark.parametrize("name", ["रसोई", "ห้องนั่งเล่น", "சமையலறை", "می\u200cشود", "リビング・2"])
def test_names_work_in_every_script(name):
    assert list(choose_sources([f"{name}=mic"], {})) == [printable(name)] == [name]


@pytest.mark.parametrize(
    "name", ["a\u202eb", "../up", "a/b", "#", "a+", "\x1b[2J", "[bold]", "-x", "x" * 65]
)
def test_unsafe_source_names_are_refused(name):
    with pytest.raises(StreamsedError, match="cannot name a source"):
        choose_sources([f"{name}=mic"], {})
