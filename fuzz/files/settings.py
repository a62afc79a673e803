"""The settings that commands share, from flags and a config file."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ulpfuzz.backends import kernel_names, resolve
from ulpfuzz.backends.definition import Choice, Definition
from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.oracle.verdict import FAIL_BY_DEFAULT, KINDS
from ulpfuzz.strategies.case import MAX_ELEMENTS
from ulpfuzz.strategies.errors import UsageError, unknown
from ulpfuzz.strategies.files import decode
from ulpfuzz.strategies.menu import joined, select_all, spelt
from ulpfuzz.workers.keeper import MEMORY_GIB, TIMEOUT, Limits

from .definitions import definitions_of, require_files
from .folder import make_folder
from .knownfile import SHIPPED
from .tomlfile import TomlFile, plain_key, refuse

_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|sec|s|min|m|h|d)\s*"
_TABLE = "tool.ulpfuzz"

Defined = Mapping[str, Definition]
"""By their names in lower case."""


@dataclass(frozen=True)
class Settings:
    time: float | None = None
    cases: int | None = None
    seed: int | None = None
    ops: Sequence[str] | None = None
    dtypes: Sequence[str] | None = None
    largest: float = math.inf
    backends: Sequence[Choice] | None = None
    workers: int | None = None
    scheduler: str | None = None
    shard: tuple[int, int] | None = None
    known: Sequence[str] = ()
    corpus: str | None = None
    history: str | None = None
    around: Sequence[str] = ()
    fail_on: Sequence[str] = FAIL_BY_DEFAULT
    out: str | None = None
    max_ulp: float | None = None
    max_elements: int = MAX_ELEMENTS
    timeout: float = TIMEOUT
    max_memory: float = MEMORY_GIB

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.max_memory)

    @property
    def menu(self) -> dict[str, list[str]]:
        return joined(*select_all(self.ops, self.dtypes, kernel_names(self.backends or ())))

    def make_out(self) -> Path:
        return make_folder(None if self.out is None else Path(self.out))


def duration(found: object) -> float:
    spelt = str(found).strip().lower()
    spelt += "s" if re.fullmatch(r"[\d.]+", spelt) else ""
    seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, spelt))
    if not re.fullmatch(f"(?:{_PART})+", spelt) or not 0 < seconds < math.inf:
        raise refuse(found, "a time such as 90s, 5m or 1h30m")
    return seconds


def _number(kind: type, low: float, high: float = math.inf) -> Callable[[Any, Path], Any]:
    def read(found: Any, folder: Path) -> Any:
        if type(found) not in (int, kind) or not low <= found <= high or found == math.inf:
            limits = f"{low} or more" if high == math.inf else f"{low} to {high}"
            raise refuse(found, f"{'an integer' if kind is int else 'a finite number'}, {limits}")
        return found

    return read


def _texts(found: object) -> list[str]:
    items: list[Any] = found if isinstance(found, list) else [found]
    if not all(isinstance(item, str) and item.strip() and "\0" not in item for item in items):
        raise refuse(found, "some text in quotes, or a list of them")
    return items


def _names(found: object) -> list[str]:
    names = [name.strip() for item in _texts(found) for name in item.split(",") if name.strip()]
    if not names:
        raise refuse(found, "one or more names")
    return names


def _ops(found: object, folder: Path, kernels: Sequence[str] = ()) -> list[str]:
    names = [name if name in kernels else spelt(name) for name in _names(found)]
    select_all(names, None, kernels)
    return names


def _dtypes(found: object, folder: Path) -> list[str]:
    select_all(None, names := [name.lower() for name in _names(found)])
    return names


def _backends(found: object, folder: Path, defined: Defined | None = None) -> list[Choice]:
    names = [str(folder / name) if name.endswith(".py") else name for name in _names(found)]
    return chosen(names, defined or {})


def chosen(names: Sequence[str], defined: Defined) -> list[Choice]:
    """With the row in place of each name that the settings define. Raises `UsageError`."""
    choices = [defined.get(name.lower(), name) for name in names]
    try:
        resolve(choices)
    except UsageError as error:
        own = f". The settings define {', '.join(map(str, defined.values()))}" if defined else ""
        raise UsageError(f"{error}{own}") from None
    return choices


def _kinds(found: object, folder: Path) -> list[str]:
    names, kinds = [name.lower() for name in _names(found)], [kind.value for kind in KINDS]
    grades = [grade.value for grade in Severity]
    for name in names:
        if name not in (valid := [*kinds, *grades, "all", "none"]):
            raise UsageError(unknown("kind", name, valid))
    return [kind for kind in kinds if kind in names or "all" in names] + [
        g for g in grades if g in names
    ]


def _shard(found: object, folder: Path) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(found))
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise refuse(found, "I/N with I from 1 to N, such as 2/4")
    return int(parts[1]), int(parts[2])


def _path(found: object, folder: Path) -> str:
    if not isinstance(found, str):
        raise refuse(found, "a path in quotes")
    return str(folder / Path(_texts(found)[0]).expanduser())


_READERS: dict[str, Callable[[Any, Path], Any]] = {
    "time": lambda found, folder: duration(found),
    "cases": _number(int, 1),
    "seed": _number(int, 0),
    "ops": _ops,
    "dtypes": _dtypes,
    "largest": _number(int, 1),
    "backends": _backends,
    "workers": _number(int, 1, 1024),
    "scheduler": lambda found, folder: _names(found)[0],
    "shard": _shard,
    "known": lambda found, folder: [n if n == SHIPPED else _path(n, folder) for n in _texts(found)],
    "corpus": _path,
    "history": _path,
    "around": lambda found, folder: [
        n if n == "networks" else _path(n, folder) for n in _texts(found)
    ],
    "fail_on": _kinds,
    "out": _path,
    "max_ulp": _number(float, 0),
    "max_elements": _number(int, 1),
    "timeout": lambda found, folder: duration(found),
    "max_memory": _number(float, 0.1),
}
"""Each takes a flag's or a file's value, and the folder that its paths start from."""
_ONLY_RUN = ("time", "cases", "seed", "ops", "dtypes", "out")
"""Other commands have such flags too, but a file's value is meant for the nightly run."""
_ONLY_FLAGS = ("ops", "doctor_check")
"""They take only definitions from a file. An archive must not get a project's kernels unasked."""


def _has_table(project: Path) -> bool:
    try:
        return _table_name(TomlFile.read(project).data.get("tool")) is not None
    except UsageError:
        # Another tool's broken file is not ours to refuse, unless it may be meant for us too.
        return "ulpfuzz" in decode(project.read_bytes(), errors="replace").lower()


def _table_name(tools: object) -> str | None:
    names = tools if isinstance(tools, dict) else ()
    return next((name for name in names if plain_key(name) == "ulpfuzz"), None)


def _find_config() -> Path | None:
    """The nearest, up to the root of the repository."""
    for depth, folder in enumerate((Path.cwd(), *Path.cwd().parents)):
        relative = Path(*[".."] * depth)
        if (own := relative / "ulpfuzz.toml").is_file():
            return own
        project = relative / "pyproject.toml"
        if project.is_file() and _has_table(project):
            return project
        if (folder / ".git").exists():
            break
    return None


def _read(
    name: str, found: object, folder: Path, values: Mapping[str, Any], defined: Defined
) -> Any:
    """The kernel files among the backends name further ops."""
    if name == "ops":
        return _ops(found, folder, kernel_names(values.get("backends", ())))
    return (
        _backends(found, folder, defined) if name == "backends" else _READERS[name](found, folder)
    )


def _read_config(path: Path) -> tuple[dict[str, Any], Defined]:
    file = TomlFile.read(path)
    values: dict[str, Any] = {}
    nested = "tool" in file.data or path.name == "pyproject.toml"
    with file.blaming("tool"):
        tools = file.data.get("tool", {})
        table = (
            (tools.get(_table_name(tools), {}) if isinstance(tools, dict) else tools)
            if nested
            else file.data
        )
        if not isinstance(table, dict):
            raise refuse(table, f"a table, [{_TABLE}]")
    defined: dict[str, Definition] = {}
    for key in (key for key in table if plain_key(key) == "backend"):
        with file.blaming(key, _TABLE if nested else ""):
            if not isinstance(table[key], dict):
                raise refuse(table[key], "tables such as [backend.NAME]; to run some, use backends")
        defined |= definitions_of(file, f"{_TABLE}.{key}" if nested else key, table[key])
    for key, found in sorted(table.items(), key=lambda item: plain_key(item[0]) == "ops"):
        if plain_key(key) == "backend":
            continue
        with file.blaming(key, _TABLE if nested else ""):
            if (name := plain_key(key)) not in _READERS:
                raise UsageError(unknown("setting", key, [*_READERS, "backend"]))
            if name in values:
                raise UsageError("is set twice")
            values[name] = _read(name, found, path.parent, values, defined)
    return values, defined


def defined_here() -> Defined:
    """The backends that the nearest settings file defines."""
    return _read_config(path)[1] if (path := _find_config()) else {}


def settings_for(command: str, flags: Mapping[str, Any], config: str | None) -> Settings:
    """`flags` has every shared flag that the command takes, as None if it was not given."""
    path = Path(config) if config else _find_config()
    stored, defined = _read_config(path) if path else ({}, {})
    values = {
        name: value
        for name, value in stored.items()
        if name in flags and (command == "run" or name not in _ONLY_RUN)
        if command not in _ONLY_FLAGS
    }
    given = {name: found for name, found in flags.items() if found is not None and found != []}
    if given.keys() & {"time", "cases"}:  # Either says how long the run is.
        values = {name: value for name, value in values.items() if name not in ("time", "cases")}
    for name, found in sorted(given.items(), key=lambda item: item[0] == "ops"):
        try:
            values[name] = _read(name, found, Path(), values, defined)
        except UsageError as error:
            raise UsageError(f"--{name.replace('_', '-')}: {error}") from None
    for choice in values.get("backends", ()):
        if isinstance(choice, Definition):
            require_files(choice)
    return Settings(**values)


SHARED = frozenset(_READERS)
