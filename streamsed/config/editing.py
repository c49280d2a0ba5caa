"""Changing a configuration file, while its comments, its layout and its ${NAME} stay."""

import contextlib
import errno
import os
import stat
import tomllib
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, Table

from streamsed.config.settings_files import read_settings_text
from streamsed.errors import StreamsedError
from streamsed.plumbing.files import replace_file

_GONE = "a-table-that-is-removed"

Keys = Sequence[str]


class ChangedMeanwhileError(StreamsedError):
    pass


class Draft:
    """TOML can say one thing in many ways. So each change is read back, and must be exact."""

    def __init__(self, text: str) -> None:
        self.text, self.has_new_secret = text, False

    def get(self, *keys: str) -> Any:
        """As it is written, with its ${NAME}. None if it is not there."""
        value: Any = tomllib.loads(self.text)
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def set(self, keys: Keys, value: Any, is_secret: bool = False) -> None:
        """None removes it. A text stays a text, even if it looks like a ${NAME}."""
        if value is None:
            self.remove(keys)
            return
        self.has_new_secret |= is_secret
        self._write(keys, value.replace("${", "$${") if isinstance(value, str) else value)

    def _write(self, keys: Keys, value: Any) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._write([*keys, key], item)
            return
        if self.get(*keys[:-1]) is None and not self._is_within_braces(keys[:-1]):
            # At the end, where it parts no comment from the table that it explains.
            self.text = f"{self.text.rstrip()}\n\n[{_header(keys[:-1])}]\n"
        with self._editing(keys) as (table, expected):
            table[keys[-1]] = expected[keys[-1]] = value

    def remove(self, keys: Keys) -> None:
        """A table leaves the lines of comment in it, since the last may be about the next one."""
        if (value := self.get(*keys)) is None:
            return
        for key in value if isinstance(value, dict) else ():
            self.remove([*keys, key])
        if self.get(*keys) is None:  # it had no header of its own
            return
        with self._editing(keys) as (table, expected):
            del expected[keys[-1]]
            if isinstance(removed := table[keys[-1]], Table):
                removed.display_name = _GONE
            else:
                del table[keys[-1]]

    def rename(self, keys: Keys, name: str) -> None:
        """A table's."""
        if (value := self.get(*keys)) is None:
            return
        renamed, before = [*keys[:-1], name], self.text
        with contextlib.suppress(StreamsedError), self._editing(keys) as (table, expected):
            expected[name] = expected.pop(keys[-1])
            _retitle(table[keys[-1]], renamed)
        if self.text == before:  # it has no header, so it is written anew
            self.remove(keys)
            self._write(renamed, value)

    def _is_within_braces(self, keys: Keys) -> bool:
        table: Any = tomlkit.parse(self.text)
        for key in keys:
            table = table.get(key, {})
            if isinstance(table, InlineTable):
                return True
        return False

    @contextlib.contextmanager
    def _editing(self, keys: Keys) -> Iterator[tuple[MutableMapping[str, Any], dict[str, Any]]]:
        """The table that holds `keys`, twice: to edit it, and to say what it should then have."""
        try:
            document, whole = tomlkit.parse(self.text), tomllib.loads(self.text)
            table: Any = document
            expected = whole
            for key in keys[:-1]:
                if key not in table:
                    table[key] = tomlkit.inline_table()
                table, expected = table[key], expected.setdefault(key, {})
            yield table, expected
            lines = document.as_string().splitlines(keepends=True)
            text = "".join(line for line in lines if not line.lstrip().startswith(f"[{_GONE}]"))
            is_exact = _without_empty(tomllib.loads(text)) == _without_empty(whole)
        except (TOMLKitError, ValueError):
            is_exact = False
        if not is_exact:
            raise StreamsedError(
                f"{_header(keys)} is written in a way that cannot be changed safely from here; "
                "change it in the file itself"
            )
        self.text = text

    def save(self, path: Path, replaces: str) -> None:
        """Wholly or not at all, and only over the text that it `replaces`."""
        path = path.resolve()
        if (read_settings_text(path) if path.exists() else "") != replaces:
            raise ChangedMeanwhileError(f"{path} was changed meanwhile, so nothing was saved")
        if self.text == replaces:
            return
        try:
            like = path.stat() if path.exists() else None
            if like and not (like.st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
                raise PermissionError(errno.EACCES, "it is read-only")
            replace_file(path, self.text.encode(), private=True)
        except OSError as error:
            raise StreamsedError(
                f"cannot write {path} ({error.strerror}), so nothing was changed; let streamsed's "
                "user write that file and its folder"
            ) from error
        with contextlib.suppress(OSError):
            if like:
                path.chmod(stat.S_IMODE(like.st_mode) & (0o700 if self.has_new_secret else 0o777))
                os.chown(path, like.st_uid, like.st_gid)


def _header(keys: Keys) -> str:
    return ".".join(tomlkit.key(key).as_string() for key in keys)


def _retitle(table: object, keys: Keys) -> None:
    if isinstance(table, Table):
        table.display_name = _header(keys)
        for key, inner in table.items():
            _retitle(inner, [*keys, key])


def _without_empty(table: dict[str, Any]) -> dict[str, Any]:
    """An empty table may or may not remain when its last key goes."""
    pruned = {k: _without_empty(v) if isinstance(v, dict) else v for k, v in table.items()}
    return {key: value for key, value in pruned.items() if value != {}}
