"""The tables `[backend.NAME]` of a settings file."""

import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ulpfuzz.arithmetic.traits import TRAITS
from ulpfuzz.backends import BUILT_IN, build
from ulpfuzz.backends.definition import Definition
from ulpfuzz.strategies.errors import UsageError, unknown

from .tomlfile import TomlFile, plain_key, refuse


def _text(found: object, folder: Path = Path()) -> str:
    if not isinstance(found, str) or not found.strip() or not found.isprintable():
        raise refuse(found, "some text in quotes")
    return found.strip()


def _texts(found: object) -> tuple[str, ...]:
    return tuple(map(_text, found if isinstance(found, list) else [found]))


def _setup(found: object, folder: Path) -> str:
    if (name := _text(found)).endswith(".py"):
        return str((folder / Path(name).expanduser()).resolve())
    if not all(map(str.isidentifier, name.split("."))):
        raise refuse(found, "the name of a module, or the path of a .py file")
    return name


def _device(found: object, folder: Path) -> str:
    if not re.fullmatch(r"[\w.:,-]+", name := _text(found)):
        raise refuse(found, 'a name such as "npu" or "cuda:1"')
    return name


def _python(found: object, folder: Path) -> str:
    """A link is not followed, since that would leave its virtual environment."""
    name = _text(found)
    return str((folder / Path(name).expanduser()).absolute()) if "/" in name else name


def _plain(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _plain(own) for key, own in value.items()}
    if isinstance(value, list):
        return [_plain(own) for own in value]
    if not isinstance(value, str | int | float) or repr(value) in ("inf", "-inf", "nan"):
        raise refuse(value, "text, a finite number, true or false")
    return value


def _options(found: object, folder: Path) -> Any:
    if not isinstance(found, dict):
        raise refuse(found, "a table, such as { freezing = true }")
    return _plain(found)


def _env(found: object, folder: Path) -> dict[str, str]:
    if not isinstance(found, dict):
        raise refuse(found, 'a table, such as { ONEDNN_MAX_CPU_ISA = "AVX2" }')
    for name, value in found.items():
        if not name.isidentifier() or not isinstance(value, str | int) or "\0" in str(value):
            raise refuse({name: value}, "the name of a variable, and text or an integer")
    return {k: str(int(v) if isinstance(v, bool) else v) for k, v in found.items()}


def _traits(found: object, folder: Path) -> tuple[str, ...]:
    for name in set(names := tuple(map(str.lower, _texts(found)))) - set(TRAITS):
        raise UsageError(unknown("trait", name, TRAITS))
    return names


def _patterns(found: object, folder: Path) -> tuple[str, ...]:
    for pattern in (patterns := _texts(found)):
        try:
            re.compile(pattern)
        except re.error as error:
            raise UsageError(f"{pattern!r} is no regular expression: {error}") from None
    return patterns


_READERS: dict[str, Callable[[Any, Path], Any]] = {
    **dict.fromkeys(("base", "compiler", "provider", "tracker"), _text),
    "setup": _setup,
    "device": _device,
    "options": _options,
    "env": _env,
    "python": _python,
    "traits": _traits,
    "refuses": _patterns,
}


def _definition(file: TomlFile, header: str, name: str, table: object) -> Definition:
    with file.blaming(name, header.rpartition(".")[0]):
        if not isinstance(table, dict):
            raise refuse(table, f"a table, [{header}]")
        if (
            not re.fullmatch(r"\w[\w.:-]*", name)
            or name.lower() in BUILT_IN
            or name.endswith(".py")
        ):
            raise UsageError("expected a name of letters, digits and '.:_-' that is not built in")
    fields = {}
    for key, found in table.items():
        with file.blaming(key, header):
            if (own := plain_key(key)) not in _READERS:
                raise UsageError(unknown("key", key, _READERS))
            fields[own] = _READERS[own](found, file.path.parent)
    with file.blaming("base", header):
        if "base" not in fields:
            raise UsageError('missing; expected a built-in backend, such as "aten", or "onnx"')
    row = Definition(name, **fields)
    try:
        build(row)
    except UsageError as error:
        key, _, problem = str(error).partition(": ")
        with file.blaming(key, header):
            raise UsageError(problem) from None
    return row


def definitions_of(
    file: TomlFile, header: str, tables: Mapping[str, object]
) -> dict[str, Definition]:
    """By their names in lower case. `header` is that of the table which holds them."""
    return {k.lower(): _definition(file, f"{header}.{k}", k, own) for k, own in tables.items()}


def require_files(row: Definition) -> None:
    """Only of a backend that is to run, since another's may be on another machine."""
    if row.setup.endswith(".py") and not Path(row.setup).is_file():
        raise UsageError(f"{row}: setup: {row.setup}: no such file")
    if row.python and not shutil.which(row.python):
        raise UsageError(f"{row}: python: {row.python}: no such program")
