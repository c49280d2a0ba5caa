"""Reading text as people save it and settings from TOML, and saving small files."""

import math
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import charset_normalizer
import msgspec
import msgspec.inspect

from streamsed.errors import StreamsedError, UsageError, unknown_name

MAX_SETTINGS_BYTES = 1 << 20

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_ANY_MESS = 100.0  # tables and settings are not prose, and must not be refused for looking odd

Parsed = TypeVar("Parsed")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of everything that is read from a settings file."""


def read_text(path: Path, max_bytes: int) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252, with its line ends as `\\n`."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise StreamsedError(f"cannot read {path}: {error.strerror}; check the path") from error
    if len(raw) > max_bytes:
        raise StreamsedError(f"{path} is over {max_bytes >> 20} MB; is it the right file?")
    # Unrestricted, it takes short Windows-1252 text for something else.
    match = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=_ANY_MESS).best()
    if match is None or "\0" in (text := str(match)):
        raise StreamsedError(f"{path} is not a text file; save it as UTF-8 text")
    # Ctrl-Z is how old Windows tools end a file.
    return re.sub(r"\r+\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")


def replace_file(path: Path, content: bytes, private: bool = False) -> None:
    """A crash leaves the old content or the new, and never a part."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    draft.touch(0o600 if private else 0o666)
    draft.write_bytes(content)
    draft.replace(path)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_SETTINGS_BYTES)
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
