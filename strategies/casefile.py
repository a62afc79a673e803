"""The case file: JSON in, JSON out, every bit kept."""

import json
import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, astuple, fields
from pathlib import Path
from typing import Any

import numpy as np

from . import layouts
from .case import MAX_ELEMENTS, Case
from .dtypes import DTYPES, Array, DType, Shape, portable
from .errors import CaseError, require, shown, unknown
from .files import read_text, write_whole
from .storage import Storage
from .tensor import Tensor
from .values import Recipe

FORMAT = 1

_SETTINGS = {
    "threads": (int, 1),
    "route": (str, None),
    "deterministic": (bool, False),
    "repeats": (int, 1),
    "network": (str, ""),
}
_CASE_KEYS = ("format", "op", "params", "inputs", "grad_output", *_SETTINGS, "after", "note")
_SOURCES = ("values", "cycle", "recipe")
_SPARSE_KEYS = ("dense_dims", "block", "explicit_zeros", "duplicates")
_TENSOR_KEYS = ("dtype", "shape", *_SOURCES, "layout", "strides", "offset", "storage")
_NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}


def load_case(path: str | os.PathLike[str], *, max_elements: int = MAX_ELEMENTS) -> Case:
    """Read a case file. Raises `CaseError`, naming the file and the field."""
    try:
        return from_json(_parse(Path(path)), max_elements)
    except CaseError as error:
        raise CaseError(error.field, error.problem, str(path)) from None


def save_case(case: Case, path: str | os.PathLike[str]) -> None:
    """Write a case file, whole or not at all."""
    write_whole(Path(path), to_text(case))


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


@contextmanager
def _within(parent: str) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        raise error.within(parent) from None


def _object(found: object, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(found, dict):
        raise CaseError("", f"found {shown(found)}; expected an object")
    for key in found:
        if key not in keys:
            raise CaseError("", unknown("field", key, keys))
    return {key: value for key, value in found.items() if value is not None}


def _get(data: dict[str, Any], key: str, kind: type, default: object = MISSING) -> Any:
    if key not in data:
        require(default is not MISSING, key, f"missing; expected {_TYPE_NAMES[kind]}")
        return default
    if type(data[key]) is not kind:
        raise CaseError(key, f"found {shown(data[key])}; expected {_TYPE_NAMES[kind]}")
    return data[key]


def _sizes(data: dict[str, Any], key: str, default: object = MISSING) -> Shape:
    found = _get(data, key, list, default)
    if not all(type(n) is int and 0 <= n < 2**63 for n in found):
        raise CaseError(key, f"found {shown(found)}; expected a list of integers, 0 or more")
    return tuple(found)


def from_json(found: object, max_elements: int = MAX_ELEMENTS) -> Case:
    if isinstance(found, dict) and (version := _get(found, "format", int)) != FORMAT:
        advice = ", so upgrade ulpfuzz" if version > FORMAT else ""
        raise CaseError("format", f"found {version}; this version reads format {FORMAT}{advice}")
    data = _object(found, _CASE_KEYS)
    inputs, grad_output = {}, None
    for name, entry in _get(data, "inputs", dict).items():
        if entry is not None:
            with _within(f"inputs.{name if name.isidentifier() else shown(name)}"):
                inputs[name] = _read_tensor(entry)
    if "grad_output" in data:
        with _within("grad_output"):
            grad_output = _read_tensor(data["grad_output"])
    op, params = _get(data, "op", str), _get(data, "params", dict, {})
    settings = {key: _get(data, key, kind, default) for key, (kind, default) in _SETTINGS.items()}
    after = []
    for position, entry in enumerate(_get(data, "after", list, [])):
        with _within(f"after[{position}]"):
            own = _object(entry, [key for key in _CASE_KEYS if key != "after"])
            after.append(from_json({"format": FORMAT, **own}, max_elements))
    case = Case(op, inputs, params, grad_output, after=tuple(after), **settings)
    case.check_size(max_elements)
    case.check_values()
    for name, tensor in case.tensors.items():
        if tensor.distinct_shape != tensor.shape and not isinstance(tensor.data, Recipe):
            require(
                tensor.array.tobytes() == np.resize(tensor.data, tensor.size).tobytes(),
                f"{name}.strides" if name == "grad_output" else f"inputs.{name}.strides",
                "a stride of 0 needs values that repeat along its axis",
            )
    return case


def _read_tensor(found: object) -> Tensor:
    data = _object(found, _TENSOR_KEYS + _SPARSE_KEYS)
    dtype, shape = _get(data, "dtype", str).strip().lower(), _sizes(data, "shape")
    if dtype not in DTYPES:
        raise CaseError("dtype", unknown("dtype", data["dtype"], DTYPES))
    sources = [key for key in _SOURCES if key in data]
    require(len(sources) == 1, "", f"found {sources}; expected one of {', '.join(_SOURCES)}")
    values: Array | Recipe
    if sources == ["recipe"]:
        with _within("recipe"):
            options = _object(data["recipe"], [field.name for field in fields(Recipe)])
            _get(options, "distribution", str), _get(options, "seed", int)
            values = Recipe(**options)
    else:
        values = _read_numbers(_get(data, sources[0], list), sources[0], DTYPES[dtype])
        if sources == ["values"] and values.size != math.prod(shape):
            problem = f"found {values.size}; shape {shown(shape)} needs {shown(math.prod(shape))}"
            raise CaseError("values", f"{problem}. Use 'cycle' to repeat them")
    storage = Storage(
        _get(data, "storage", str, "dense"),
        _get(data, "dense_dims", int, 0),
        _sizes(data, "block", (1, 1)),  # type: ignore[arg-type]
        _get(data, "explicit_zeros", bool, False),
        _get(data, "duplicates", bool, False),
    )
    offset = _get(data, "offset", int, 0)
    return Tensor(dtype, shape, values, _read_strides(data, shape), offset, storage)


def _read_strides(data: dict[str, Any], shape: Shape) -> Shape | None:
    if "strides" in data:
        require("layout" not in data, "layout", "give either layout or strides, not both")
        return _sizes(data, "strides")
    layout = _get(data, "layout", str, "contiguous")
    if layout == "contiguous":
        return None
    if layout != "channels_last":
        raise CaseError("layout", unknown("layout", layout, ("contiguous", "channels_last")))
    require(len(shape) >= 3, "layout", f"channels_last needs 3 or more axes; found {len(shape)}")
    return layouts.channels_last(shape)


def _read_numbers(entries: list[Any], key: str, dtype: DType) -> Array:
    numbers = []
    for position, entry in enumerate(entries):
        number = _NON_FINITE.get(entry.lower()) if isinstance(entry, str) else entry
        if dtype.floating:
            valid = type(number) is float or (type(number) is int and abs(number) < 2**1023)
        else:
            valid = type(number) is int or (type(number) is float and number.is_integer())
            valid = valid and -dtype.largest - 1 <= number <= dtype.largest  # type: ignore[operator]
        if not valid:
            expected = 'a number, "nan", "inf" or "-inf"' if dtype.floating else f"an {dtype.name}"
            raise CaseError(f"{key}[{position}]", f"found {shown(entry)}; expected {expected}")
        numbers.append(number)
    return np.array(numbers, np.float64 if dtype.floating else np.int64)


def short_numbers(values: Array) -> list[Any]:
    """Python numbers, as short as still round to the same bits, in row-major order."""
    flat = portable(values).ravel()
    if flat.dtype not in (np.float32, np.float16):
        return list(flat.tolist())
    short = flat.astype(np.float32).astype(str).astype(np.float64)
    return list(np.where(short.astype(flat.dtype) == flat, short, flat).tolist())


def period(flat: Array) -> int:
    """The length of a short cycle that repeats to give these bits, or else their number."""
    bits = np.ascontiguousarray(flat).view(f"u{flat.itemsize}")
    head = bits[: min(len(bits) // 2 + 1, 4097)]
    for length in np.flatnonzero(head[1:] == head[:1]) + 1:
        if all(
            np.array_equal(bits[length:][:stop], bits[:-length][:stop]) for stop in (64, len(bits))
        ):
            return int(length)
    return len(bits)


def _write_values(tensor: Tensor) -> dict[str, Any]:
    if isinstance(tensor.data, Recipe):
        options = zip(fields(Recipe), astuple(tensor.data), strict=True)
        return {"recipe": {field.name: value for field, value in options if value != field.default}}
    values = tensor.data[: tensor.size]
    if tensor.distinct_shape != tensor.shape:
        values = tensor.array.ravel()
    if values.size == tensor.size > 8:
        values = values[: period(values)]
    numbers = [_write_number(number) for number in short_numbers(values)]
    return {"values" if len(numbers) == tensor.size else "cycle": numbers}


def _write_number(number: float) -> object:
    if not math.isfinite(number):
        return str(number)
    whole = abs(number) < 2**53 and number == int(number) and str(number) != "-0.0"
    return int(number) if whole else number


def _write_tensor(tensor: Tensor) -> dict[str, Any]:
    data = {"dtype": tensor.dtype, "shape": list(tensor.shape), **_write_values(tensor)}
    if tensor.layout == "channels_last":
        data["layout"] = "channels_last"
    elif tensor.strides is not None:
        data["strides"] = list(tensor.strides)
    if tensor.offset:
        data["offset"] = tensor.offset
    if tensor.storage.sparse:
        data["storage"] = tensor.storage.format
        for key in _SPARSE_KEYS:
            if (value := getattr(tensor.storage, key)) != getattr(Storage(), key):
                data[key] = value
    return data


def to_text(case: Case, note: str | None = None) -> str:
    """The file's text, with one line for each tensor."""
    inputs = [f'    "{name}": {json.dumps(_write_tensor(t))}' for name, t in case.inputs.items()]
    entries = {
        "format": str(FORMAT),
        "note": note and json.dumps(note),
        "op": json.dumps(case.op),
        "params": json.dumps(
            {k: str(v) if v in (math.inf, -math.inf) else v for k, v in case.changed_params.items()}
        ),
        "inputs": "{\n" + ",\n".join(inputs) + "\n  }",
        "grad_output": case.grad_output and json.dumps(_write_tensor(case.grad_output)),
    }
    for key, (_, default) in _SETTINGS.items():
        entries[key] = None if getattr(case, key) == default else json.dumps(getattr(case, key))
    earlier = [f"    {to_line(call)}" for call in case.after]
    entries["after"] = "[\n" + ",\n".join(earlier) + "\n  ]" if earlier else None
    return "{\n" + ",\n".join(f'  "{k}": {text}' for k, text in entries.items() if text) + "\n}\n"


def to_line(case: Case) -> str:
    """The file's text on one line."""
    return json.dumps(json.loads(to_text(case)))
