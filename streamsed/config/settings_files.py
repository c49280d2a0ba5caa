"""Reading settings from TOML, with mistakes explained. Configurations and recipes share this."""

import math
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from streamsed.errors import UsageError, unknown_name
from streamsed.plumbing.files import read_text

MAX_SETTINGS_BYTES = 1 << 20

Parsed = TypeVar("Parsed")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of everything that is read from a settings file."""


def read_settings_text(path: Path) -> str:
    return read_text(path, MAX_SETTINGS_BYTES)


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_settings_text(path), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        odd = re.search("[\u201c\u201d\u2018\u2019\u00a0]", text)
        hint = f"; replace the typographic character {odd[0]!a} with a plain one" if odd else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from error


def convert_settings(table: dict[str, Any], kind: type[Parsed], origin: object) -> Parsed:
    """Check a parsed table against a `Settings` class. `origin` names it in errors."""
    _check_values(table, msgspec.inspect.type_info(kind), f"{origin}: ")
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{origin}: {str(error).replace('`$.', '`')}") from error


def _check_values(value: Any, expected: msgspec.inspect.Type, where: str) -> None:
    """msgspec takes `inf`, suggests no nearest name, and hides the keys of tables."""
    if isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"{where}{value} is not a finite number; write one, however large")
    if isinstance(expected, msgspec.inspect.UnionType):
        for option in expected.types:
            _check_values(value, option, where)
    elif isinstance(expected, msgspec.inspect.CollectionType) and isinstance(value, list):
        for item in value:
            _check_values(item, expected.item_type, where)
    elif isinstance(expected, msgspec.inspect.DictType) and isinstance(value, dict):
        for key, item in value.items():
            if isinstance(expected.value_type, msgspec.inspect.StructType):
                convert_settings(item, expected.value_type.cls, f"{where}{key}")
            else:
                _check_values(item, expected.value_type, f"{where}{key}: ")
    elif isinstance(expected, msgspec.inspect.LiteralType) and isinstance(value, str):
        if value not in expected.values:
            raise UsageError(where + unknown_name("value", value, map(str, expected.values)))
    elif isinstance(expected, msgspec.inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in expected.fields}
        for key, item in value.items():
            if key not in fields:
                raise UsageError(where + unknown_name("setting", key, fields))
            _check_values(item, fields[key], f"{where}{key}: ")
