"""TOML files as people type them, and errors that name the line."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ulpfuzz.strategies.errors import UsageError, shown
from ulpfuzz.strategies.files import read_text


def refuse(found: object, expected: str) -> UsageError:
    return UsageError(f"found {shown(found)}; expected {expected}")


def plain_key(key: str) -> str:
    return key.lower().replace("-", "_")


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "TomlFile":
        try:
            return cls.parse(path, read_text(path))
        except OSError as error:
            raise UsageError(f"{path}: cannot be read: {error.strerror}") from None

    @classmethod
    def parse(cls, path: Path, text: str) -> "TomlFile":
        try:
            return cls(path, text, tomllib.loads(text))
        except RecursionError:
            raise UsageError(f"{path}: not valid TOML: it is nested too deeply") from None
        except tomllib.TOMLDecodeError as error:
            problem, _, place = str(error).rpartition(" (at ")
            last = text.rstrip("\n").count("\n") + 1
            place = place.rstrip(")").replace("end of document", f"line {last}")
            # The line's repr shows what an editor hides, such as a no-break space.
            line = text.split("\n")[int(re.findall(r"\d+", place)[0]) - 1]
            raise UsageError(
                f"{path}: {place}: not valid TOML: {problem}, in {shown(line)}"
            ) from None

    def _line(self, table: str, position: int, key: str) -> int:
        """Of a key in the `position`th table of that name; or else of the table's header."""
        lines, start = self.text.split("\n"), 0
        header = rf"\s*\[+\s*{re.escape(table)}\s*\]"
        headers = [number for number, line in enumerate(lines) if re.match(header, line, re.I)]
        if table and position < len(headers):
            start = headers[position]
        setting = rf"""\s*(\[+\s*|[\w.]+\.)?["']?{re.escape(key)}["']?\s*[=\].]"""
        end = headers[position + 1] if table and position + 1 < len(headers) else len(lines)
        return 1 + next((n for n in range(start, end) if re.match(setting, lines[n])), start)

    @contextmanager
    def blaming(self, key: str, table: str = "", position: int = 0) -> Iterator[None]:
        """Give the usage errors of the block this key's place."""
        try:
            yield
        except UsageError as error:
            place = f"{self.path}: line {self._line(table, position, key)}"
            raise UsageError(f"{place}: {key}: {error}") from None
