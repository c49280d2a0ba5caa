"""Reading the configuration file, with its secrets from the environment."""

import os
import re
from pathlib import Path
from typing import Any

from streamsed.config.schema import (
    VERSION,
    Config,
)
from streamsed.config.settings_files import (
    convert_settings,
    parse_toml,
    read_settings_text,
    read_toml,
)
from streamsed.errors import UsageError

_VARIABLE = re.compile(r"(\$)?\$\{(\w+)\}")


def read_config(path: Path, sections: tuple[str, ...] | None = None) -> Config:
    return parse_config(read_settings_text(path), path, sections)


def parse_config(text: str, path: Path, sections: tuple[str, ...] | None = None) -> Config:
    """Secrets are looked up only in `sections`, if given, so that unused ones can be unset."""
    table = parse_toml(text, path)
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
