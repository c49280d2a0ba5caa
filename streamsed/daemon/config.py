"""The configuration file. configs/streamsed.toml shows every setting."""

import os
import re
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from streamsed.alerts.settings import AlertSettings, HeartbeatSettings
from streamsed.audio.conditioning import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from streamsed.audio.raw import PcmFormat, RawFormat, usual_rate
from streamsed.detection.engines.choice import Compute, Device, EngineName
from streamsed.detection.selection import Selection
from streamsed.errors import UsageError
from streamsed.history.database import HistorySettings
from streamsed.hours import parse_zone
from streamsed.outputs.clips import ClipSettings
from streamsed.outputs.metrics import MetricsSettings
from streamsed.outputs.mqtt_connection import MqttSettings
from streamsed.outputs.publisher import ZeroMqSettings
from streamsed.textfiles import Settings, convert_settings, read_toml

VERSION = 1

_VARIABLE = re.compile(r"(\$)?\$\{(\w+)\}")


class SourceSettings(Selection, frozen=True, kw_only=True):
    input: str = "mic"
    channel: Annotated[int, Meta(ge=1)] | None = None
    # Of a dead input before it is reported; 0 for never.
    silence_s: Annotated[float, Meta(ge=0)] = 30.0
    # What raw PCM cannot say of itself.
    sample_rate: int | None = None
    channels: int = 1
    pcm_format: PcmFormat = "s16le"
    # For a camera or a sound card that declares a wrong one.
    actual_sample_rate: Annotated[int, Meta(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)] | None = None
    verify_tls: bool = False
    ca_file: str | None = None  # which implies verify_tls

    @property
    def raw_format(self) -> RawFormat:
        rate = usual_rate(self.pcm_format) if self.sample_rate is None else self.sample_rate
        return RawFormat(self.pcm_format, rate, self.channels)


class WebSettings(Settings, frozen=True):
    bind: str | int | None = None
    password: str | None = None
    url: str | None = None  # the page's address as a phone knows it


class Config(Selection, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1)] = VERSION
    model: str = "home"
    device: Device = "auto"
    engine: EngineName | None = None
    threads: Annotated[int, Meta(ge=1, le=256)] = 1
    half_precision: bool = False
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
        return Compute(
            device=self.device,
            engine=self.engine,
            threads=self.threads,
            half_precision=self.half_precision,
        )


def read_config(path: Path, sections: tuple[str, ...] | None = None) -> Config:
    """Secrets are looked up only in `sections`, if given, so that unused ones can be unset."""
    table = read_toml(path)
    if isinstance(version := table.get("version"), int) and version > VERSION:
        raise UsageError(f"{path} has version {version}; upgrade streamsed to use it")
    convert_settings(table, Config, path)
    expanded = {
        key: _expanded(value, path, may_be_empty=key not in ("alerts", "heartbeat", "web"))
        for key, value in table.items()
        if sections is None or key in sections
    }
    return convert_settings(table | expanded, Config, path)


def variables_of(path: Path) -> list[str]:
    """The names that a file takes from the environment."""
    return sorted({name for kept, name in _VARIABLE.findall(str(read_toml(path))) if not kept})


def _expanded(value: Any, path: Path, may_be_empty: bool) -> Any:
    """With each ${NAME} taken from the environment, and $${ as a literal ${."""

    def look_up(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            raise UsageError(f"{path} uses ${{{match[2]}}}, which is not set; export it")
        if not os.environ[match[2]] and not may_be_empty:  # the alert could reach a stranger
            raise UsageError(f"{path} uses ${{{match[2]}}}, which is empty; give it a value")
        return os.environ[match[2]]

    if isinstance(value, dict):
        return {key: _expanded(item, path, may_be_empty) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, path, may_be_empty) for item in value]
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value
