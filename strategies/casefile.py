"""The case file: JSON in, JSON out, every bit kept."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from .calls import DIRECTIONS
from .case import MAX_ELEMENTS, Case
from .errors import CaseError, require, shown
from .fields import read_field, read_object, within
from .files import read_text, write_whole
from .graphfile import graph_text, read_graph, written_params
from .tensor import Tensor
from .tensorfile import read_tensor, write_tensor
from .values import Recipe

FORMAT = 1

_SETTINGS = {
    "threads": (int, 1),
    "route": (str, None),
    "deterministic": (bool, False),
    "repeats": (int, 1),
    "network": (str, ""),
    "in_place": (bool, False),
}
_CASE_KEYS = (
    "format",
    "op",
    "params",
    "inputs",
    "grad_output",
    *DIRECTIONS,
    "out",
    "graph",
    *_SETTINGS,
    "after",
    "note",
)


def load_case(path: str | os.PathLike[str], *, max_elements: int = MAX_ELEMENTS) -> Case:
    """Read a case file. Raises `CaseError`, naming the file and the field."""
    try:
        return from_json(_parse(Path(path)), max_elements, Path(path).parent)
    except CaseError as error:
        raise CaseError(error.field, error.problem, str(path)) from None


def save_case(case: Case, path: str | os.PathLike[str]) -> None:
    """Write a case file, whole or not at all. A large tensor goes to a file beside it."""
    write_whole(Path(path), to_text(case, folder=Path(path).parent))


def _parse(path: Path) -> object:
    try:
        return json.loads(
            read_text(path),
            object_pairs_hook=_unique_keys,
            parse_int=lambda digits: -0.0 if digits == "-0" else int(digits),
        )
    except OSError as error:
        raise CaseError("", f"cannot be read: {error.strerror}") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise CaseError(where, f"not valid JSON: {error.msg}") from None
    except CaseError:
        raise
    except (ValueError, RecursionError) as error:
        raise CaseError("", f"not valid JSON text: {error}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        require(key not in result, shown(key), "appears twice in one object")
        result[key] = value
    return result


def _read_tensors(entries: dict[str, Any], key: str, folder: Path | None) -> dict[str, Tensor]:
    tensors = {}
    for name, entry in entries.items():
        if entry is not None:
            with within(f"{key}.{name if name.isidentifier() else shown(name)}"):
                tensors[name] = read_tensor(entry, folder)
    return tensors


def from_json(found: object, max_elements: int = MAX_ELEMENTS, folder: Path | None = None) -> Case:
    """`folder` has the files that it names."""
    if isinstance(found, dict) and (version := read_field(found, "format", int)) != FORMAT:
        advice = ", so upgrade ulpfuzz" if version > FORMAT else ""
        raise CaseError("format", f"found {version}; this version reads format {FORMAT}{advice}")
    data = read_object(found, _CASE_KEYS)
    inputs = _read_tensors(read_field(data, "inputs", dict), "inputs", folder)
    further: dict[str, Any] = {
        key: _read_tensors(read_field(data, key, dict, {}), key, folder) for key in DIRECTIONS
    }
    for key in (key for key in ("grad_output", "out") if key in data):
        with within(key):
            named = key == "out" and isinstance(data[key], str)
            further[key] = data[key] if named else read_tensor(data[key], folder)
    op, params = read_field(data, "op", str), read_field(data, "params", dict, {})
    settings = {
        key: read_field(data, key, kind, default) for key, (kind, default) in _SETTINGS.items()
    }
    after = []
    for position, entry in enumerate(read_field(data, "after", list, [])):
        with within(f"after[{position}]"):
            own = read_object(entry, [key for key in _CASE_KEYS if key != "after"])
            after.append(from_json({"format": FORMAT, **own}, max_elements, folder))
    graph = None
    if "graph" in data:
        with within("graph"):
            graph = read_graph(data["graph"], inputs, params, folder)
    case = Case(op, inputs, params, after=tuple(after), graph=graph, **further, **settings)
    for name, tensor in inputs.items():
        require(case.inputs.get(name) is tensor, f"inputs.{name}", "does not match its output")
    case.check_size(max_elements)
    case.check_values()
    for name, tensor in case.tensors.items():
        if tensor.distinct_shape != tensor.shape and not isinstance(tensor.data, Recipe):
            require(
                tensor.array.tobytes() == np.resize(tensor.data, tensor.size).tobytes(),
                f"inputs.{name}.strides" if name in inputs else f"{name}.strides",
                "a stride of 0 needs values that repeat along its axis",
            )
    return case


def to_text(case: Case, note: str | None = None, folder: Path | None = None) -> str:
    """The file's text, with one line for each tensor. Large ones are written to its `folder`."""
    tensors = {name: json.dumps(write_tensor(t, folder)) for name, t in case.tensors.items()}

    def by_name(names: Collection[str], prefix: str = "") -> str | None:
        lines = [f'    "{name}": {tensors[prefix + name]}' for name in names]
        return "{\n" + ",\n".join(lines) + "\n  }" if names else None

    entries = {
        "format": str(FORMAT),
        "note": note and json.dumps(note),
        "op": json.dumps(case.op),
        "params": json.dumps(written_params(case.changed_params)),
        "inputs": by_name(case.inputs),
        "grad_output": tensors.get("grad_output"),
        **{key: by_name(getattr(case, key), prefix) for key, prefix in DIRECTIONS.items()},
        "out": case.out and (json.dumps(case.out) if isinstance(case.out, str) else tensors["out"]),
        "graph": case.graph and graph_text(case.graph, folder),
    }
    for key, (_, default) in _SETTINGS.items():
        entries[key] = None if getattr(case, key) == default else json.dumps(getattr(case, key))
    earlier = [f"    {to_line(call)}" for call in case.after]
    entries["after"] = "[\n" + ",\n".join(earlier) + "\n  ]" if earlier else None
    return "{\n" + ",\n".join(f'  "{k}": {text}' for k, text in entries.items() if text) + "\n}\n"


def to_line(case: Case) -> str:
    """The file's text on one line."""
    return json.dumps(json.loads(to_text(case)))
