"""A tensor in a case file. Many values go to a safetensors file beside it."""

import hashlib
import math
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import numpy as np

from . import layouts
from .dtypes import DTYPES, Array, DType, Shape, portable
from .errors import CaseError, require, shown, unknown
from .fields import read_field, read_object, read_sizes, within
from .files import write_whole
from .storage import Storage
from .tensor import Tensor
from .values import Recipe

_SOURCES = ("values", "cycle", "recipe", "file")
_SPARSE_KEYS = ("dense_dims", "block", "explicit_zeros", "duplicates")
_TENSOR_KEYS = ("dtype", "shape", *_SOURCES, "layout", "strides", "offset", "storage")
_NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_MOST_LISTED = 8192


def read_tensor(found: object, folder: Path | None) -> Tensor:
    """`folder` is that of the case file."""
    data = read_object(found, _TENSOR_KEYS + _SPARSE_KEYS)
    dtype, shape = read_field(data, "dtype", str).strip().lower(), read_sizes(data, "shape")
    if dtype not in DTYPES:
        raise CaseError("dtype", unknown("dtype", data["dtype"], DTYPES))
    sources = [key for key in _SOURCES if key in data]
    require(len(sources) == 1, "", f"found {sources}; expected one of {', '.join(_SOURCES)}")
    values: Array | Recipe
    if sources == ["recipe"]:
        with within("recipe"):
            options = read_object(data["recipe"], [field.name for field in fields(Recipe)])
            read_field(options, "distribution", str), read_field(options, "seed", int)
            values = Recipe(**options)
    elif sources == ["file"]:
        with within("file"):
            values = _read_file(folder, read_field(data, "file", str), dtype, shape)
    else:
        values = _read_numbers(read_field(data, sources[0], list), sources[0], DTYPES[dtype])
        if sources == ["values"] and values.size != math.prod(shape):
            problem = f"found {values.size}; shape {shown(shape)} needs {shown(math.prod(shape))}"
            raise CaseError("values", f"{problem}. Use 'cycle' to repeat them")
    storage = Storage(
        read_field(data, "storage", str, "dense"),
        read_field(data, "dense_dims", int, 0),
        read_sizes(data, "block", (1, 1)),  # type: ignore[arg-type]
        read_field(data, "explicit_zeros", bool, False),
        read_field(data, "duplicates", bool, False),
    )
    offset = read_field(data, "offset", int, 0)
    return Tensor(dtype, shape, values, _read_strides(data, shape), offset, storage)


def _read_file(folder: Path | None, name: str, dtype: str, shape: Shape) -> Array:
    import safetensors  # Most commands never need it.

    if folder is None or Path(name).name != name:
        raise CaseError("", f"found {shown(name)}; expected the name of a file beside the case")
    try:
        tensors = safetensors.deserialize((folder / name).read_bytes())  # type: ignore[no-untyped-call]
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise CaseError("", f"{name} cannot be read: {error}") from None
    held = [(tensor["dtype"], tensor["shape"]) for _, tensor in tensors]
    wanted = [(DTYPES[dtype].safetensors, list(shape))]
    require(held == wanted, "", f"{name} holds {shown(held)}; expected {wanted}")
    return np.frombuffer(tensors[0][1]["data"], DTYPES[dtype].numpy)


def _write_file(folder: Path, values: Array) -> str:
    """The file is named after its bytes, so that cases can share a folder."""
    import safetensors.numpy

    content = safetensors.numpy.save({"values": values})
    name = f"{hashlib.sha1(content).hexdigest()[:16]}.safetensors"
    write_whole(folder / name, content)
    return name


def _read_strides(data: dict[str, Any], shape: Shape) -> Shape | None:
    if "strides" in data:
        require("layout" not in data, "layout", "give either layout or strides, not both")
        return read_sizes(data, "strides")
    layout = read_field(data, "layout", str, "contiguous")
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
        if dtype.name == "bool":
            valid = number in (0, 1)
        elif dtype.floating:
            valid = type(number) is float or (type(number) is int and abs(number) < 2**1023)
        else:
            valid = type(number) is int or (type(number) is float and number.is_integer())
            valid = valid and dtype.lowest <= number <= dtype.largest  # type: ignore[operator]
        if not valid:
            expected = 'a number, "nan", "inf" or "-inf"' if dtype.floating else f"an {dtype.name}"
            expected = (
                f"{dtype.lowest} to {dtype.largest}"
                if dtype.byte and not dtype.floating
                else expected
            )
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


def _write_values(tensor: Tensor, folder: Path | None) -> dict[str, Any]:
    if isinstance(tensor.data, Recipe):
        options = zip(fields(Recipe), astuple(tensor.data), strict=True)
        return {"recipe": {field.name: value for field, value in options if value != field.default}}
    values = tensor.data[: tensor.size]
    if tensor.distinct_shape != tensor.shape:
        values = tensor.array.ravel()
    if values.size == tensor.size > 8:
        values = values[: period(values)]
    if values.size > _MOST_LISTED and folder is not None:
        return {"file": _write_file(folder, tensor.array)}
    numbers = [_write_number(number) for number in short_numbers(values)]
    return {"values" if len(numbers) == tensor.size else "cycle": numbers}


def _write_number(number: float) -> object:
    if not math.isfinite(number):
        return str(number)
    whole = abs(number) < 2**53 and number == int(number) and str(number) != "-0.0"
    return int(number) if whole else number


def write_tensor(tensor: Tensor, folder: Path | None) -> dict[str, Any]:
    """Without a `folder` for other files, every value is listed."""
    data = {"dtype": tensor.dtype, "shape": list(tensor.shape), **_write_values(tensor, folder)}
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
