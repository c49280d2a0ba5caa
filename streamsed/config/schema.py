"""Every setting of the configuration file. configs/streamsed.toml shows and explains them."""

from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Literal, get_args

from msgspec import Meta, structs

from streamsed.config.hours import parse_span, parse_zone
from streamsed.config.paths import data_folder
from streamsed.config.settings_files import Settings
from streamsed.messages import DEFAULT_ENDPOINT
from streamsed.units import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Score, Seconds

VERSION = 1

Sensitivity = Literal["low", "normal", "high"]
SENSITIVITIES: tuple[Sensitivity, ...] = get_args(Sensitivity)
Device = Literal["auto", "cpu", "cuda"]
EngineName = Literal["onnx", "torch", "window"]
PcmFormat = Literal["s16le", "s32le", "f32le", "u8", "mulaw", "alaw"]

Positive = Annotated[float, Meta(gt=0)]
Wait = Annotated[float, Meta(ge=0)]  # in seconds; as a rule, 0 is for never
Threads = Annotated[int, Meta(ge=1, le=256)]
Name = Annotated[str, Meta(max_length=64, pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z")]  # as people say it
TopicPrefix = Annotated[str, Meta(pattern=r"^[\w-]+(/[\w-]+)*$")]


class Compute(Settings, frozen=True, kw_only=True):
    device: Device = "auto"
    engine: EngineName | None = None
    threads: Threads = 1
    half_precision: bool = False


class Adjustment(Settings, frozen=True):
    """Changes to one label's rule. What is left out stays as it was."""

    enabled: bool | None = None
    urgent: bool | None = None
    sensitivity: Sensitivity | None = None
    on: Score | None = None
    off: Score | None = None
    tag: Score | None = None
    min_duration_s: Seconds | None = None
    gap_s: Seconds | None = None
    hours: tuple[str, ...] | None = None  # of the day; none for always
    above_dbfs: Annotated[float, Meta(ge=-120, le=0)] | None = None
    above_floor_db: Annotated[float, Meta(gt=0, le=120)] | None = None

    def __post_init__(self) -> None:
        for span in self.hours or ():
            parse_span(span)


class Selection(Settings, frozen=True, kw_only=True):
    sensitivity: Sensitivity | None = None
    labels: tuple[str, ...] | None = None  # these and no others
    rules: dict[str, Adjustment] = {}


class SourceSettings(Selection, frozen=True, kw_only=True):
    input: str = "mic"
    site: Annotated[str, Meta(min_length=1, max_length=64)] = "home"
    channel: Annotated[int, Meta(ge=1)] | None = None
    silence_s: Wait = 30.0
    # What raw PCM cannot say of itself.
    sample_rate: int | None = None
    channels: int = 1
    pcm_format: PcmFormat | None = None
    actual_sample_rate: Annotated[int, Meta(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)] | None = None
    verify_tls: bool = False
    ca_file: str | None = None  # which implies verify_tls

    def __post_init__(self) -> None:
        if any(rule.urgent is not None for rule in self.rules.values()):
            raise ValueError("a sound is urgent in all rooms or in none; set rules.LABEL.urgent")

    @property
    def connection(self) -> "SourceSettings":
        """Without what can change while the source stays open."""
        return structs.replace(self, site="home", sensitivity=None, labels=None, rules={})


class SwitchState(Settings, frozen=True):
    """What Home Assistant has switched for one source. The daemon's state has it, not the file."""

    listening: bool = True
    labels_off: frozenset[str] = frozenset()
    sensitivity: Sensitivity | None = None


class AlertSettings(Settings, frozen=True):
    notify: str | None = None
    webhook: str | None = None
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    name: Name = ""  # of the person
    enabled: bool = True
    send: Literal["incidents", "onsets"] | None = None
    labels: tuple[str, ...] | None = None
    sources: tuple[str, ...] | None = None
    cooldown_s: Wait | None = None
    after_s: Wait = 0.0
    hours: tuple[str, ...] = ()
    repeat_s: Wait | None = None
    until_acknowledged: bool | Literal["urgent"] = False
    unacknowledged_after_s: Wait = 0.0
    problems: bool = True  # whether it tells of them
    deaf_after_s: Wait = 60.0
    max_age_s: Positive = 3600.0  # what is older goes into one summary

    def __post_init__(self) -> None:
        if [self.notify, self.webhook, self.command].count(None) != 2:
            raise ValueError("give exactly one of notify, webhook and command")
        if self.labels == () or self.sources == ():
            raise ValueError(
                "an empty list of labels or sources can match nothing; name some, or leave it out"
            )
        if self.send == "onsets" and self._needs_answers:
            raise ValueError('only an incident can be acknowledged; set send = "incidents"')
        for span in self.hours:
            parse_span(span)

    @property
    def address(self) -> str | tuple[str, ...] | None:
        return self.notify or self.webhook or self.command

    @property
    def sends_incidents(self) -> bool:
        return (
            self.send == "incidents"
            if self.send
            else self.notify is not None or self._needs_answers
        )

    @property
    def _needs_answers(self) -> bool:
        return bool(self.until_acknowledged) or self.unacknowledged_after_s > 0


class TaggerSettings(Settings, frozen=True):
    file: str
    # What an ONNX file cannot say of itself.
    labels_file: str | None = None
    sample_rate: Annotated[int, Meta(ge=8000, le=96_000)] | None = None
    window_s: Annotated[float, Meta(ge=0.1, le=10)] | None = None


class HeartbeatSettings(Settings, frozen=True):
    url: str | None = None
    interval_s: Positive = 60.0


class ZeroMqSettings(Settings, frozen=True):
    bind: str = DEFAULT_ENDPOINT
    spectrum: bool | None = None  # by default on this machine only
    secret_key: str | None = None
    allowed_keys: str | None = None  # a folder of subscribers' public keys

    def __post_init__(self) -> None:
        if (self.secret_key is None) != (self.allowed_keys is None):
            raise ValueError("CURVE needs both secret_key and allowed_keys")


class MqttSettings(Settings, frozen=True):
    url: str = ""
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    node: str = ""  # tells this daemon from others on the broker
    topic_prefix: TopicPrefix = "streamsed"
    discovery_prefix: TopicPrefix = "homeassistant"
    control: bool = False  # whether whoever can publish to the broker may switch sounds off
    level_interval_s: Wait = 10.0


class HistorySettings(Settings, frozen=True):
    enabled: bool = True
    path: str | None = None
    keep_days: Positive | None = None

    @property
    def file(self) -> Path:
        return Path(self.path).expanduser() if self.path else data_folder() / "history.sqlite"


class ClipSettings(Settings, frozen=True):
    enabled: bool = False
    folder: str | None = None
    labels: tuple[str, ...] | None = None
    pre_roll_s: Annotated[float, Meta(ge=0, le=60)] = 2.0
    max_length_s: Annotated[float, Meta(ge=1, le=600)] = 30.0
    max_mb: Positive | None = None

    @property
    def path(self) -> Path:
        return Path(self.folder).expanduser() if self.folder else data_folder() / "clips"


class MetricsSettings(Settings, frozen=True):
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    host: str = "127.0.0.1"


class WebSettings(Settings, frozen=True):
    bind: str | int | None = None
    password: str | None = None
    url: str | None = None  # the page's address as a phone knows it
    tls: bool | None = None  # by default, beyond loopback
    cert_file: str | None = None
    key_file: str | None = None  # unless the key is in `cert_file`

    def __post_init__(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.cert_file and self.tls is False:
            raise ValueError("with tls = false, cert_file is not used; remove one of the two")


class Config(Selection, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1)] = VERSION
    name: Name = ""
    model: str = "home"
    device: Device = "auto"
    engine: EngineName | None = None
    threads: Threads = 1
    half_precision: bool = False
    taggers: dict[str, TaggerSettings] = {}
    sources: dict[str, SourceSettings] = {}
    zeromq: ZeroMqSettings = ZeroMqSettings()
    mqtt: MqttSettings = MqttSettings()
    history: HistorySettings = HistorySettings()
    clips: ClipSettings = ClipSettings()
    metrics: MetricsSettings = MetricsSettings()
    timezone: str | None = None
    alerts: dict[str, AlertSettings] = {}
    heartbeat: HeartbeatSettings = HeartbeatSettings()
    web: WebSettings = WebSettings()

    @property
    def zone(self) -> tzinfo | None:
        """None for the machine's."""
        return parse_zone(self.timezone) if self.timezone else None

    @property
    def compute(self) -> Compute:
        return Compute(**{name: getattr(self, name) for name in Compute.__struct_fields__})
