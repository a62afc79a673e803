"""The snapshot file: JSON, with a line for each weight and each layer."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import read_text, write_whole

from .digest import Band, Expectation
from .inputs import Input, parse
from .weights import ROLES, Weight

FORMAT = 1


@dataclass(frozen=True)
class Pass:
    level: float
    """The root mean square of its activations."""
    layers: Mapping[str, Expectation]
    outputs: Mapping[str, Expectation]


@dataclass(frozen=True)
class Snapshot:
    version: str
    inputs: tuple[Input, ...]
    weights: Mapping[str, Weight]
    passes: tuple[Pass, ...]
    imaginary_parts: bool = True
    """Whether it holds them. The first release held only the real part of a complex tensor."""


def _lines(rows: Mapping[str, object]) -> str:
    lines = (f"{json.dumps(k)}: {json.dumps(v, separators=(',', ':'))}" for k, v in rows.items())
    return "{\n" + ",\n".join(lines) + "\n}"


def _table(expected: Mapping[str, Expectation]) -> str:
    def row(e: Expectation) -> list[object]:
        return [e.shape, *([*b.values, b.tolerance] for b in (e.moments, e.sums, e.samples) if b)]

    return _lines({name: row(own) for name, own in expected.items()})


def save(snapshot: Snapshot, path: Path) -> None:
    weights = {name: [w.shape, w.role, *w.powers] for name, w in snapshot.weights.items()}
    passes = ",\n".join(
        f'{{"level": {p.level}, "outputs": {_table(p.outputs)}, "layers": {_table(p.layers)}}}'
        for p in snapshot.passes
    )
    head = {
        "format": FORMAT,
        "recorded_with": snapshot.version,
        "inputs": [str(one) for one in snapshot.inputs],
        "imaginary_parts": snapshot.imaginary_parts,
    }
    body = f'"passes": [\n{passes}\n],\n"weights": {_lines(weights)}'
    try:
        if path.is_file() and (old := read_text(path)) and '"recorded_with"' not in old:
            raise UsageError(f"{path}: not a snapshot, so it is not replaced; name another file")
        write_whole(path, f"{json.dumps(head)[:-1]},\n{body}}}\n")
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None


def _band(numbers: Any, least: int) -> Band:
    *values, tolerance = numbers
    if (
        len(values) < least
        or not all(type(n) in (int, float) and math.isfinite(n) for n in numbers)
        or tolerance < 0
    ):
        raise ValueError(f"found {numbers}; expected some numbers, and then a tolerance")
    return Band(tuple(values), tolerance)


def _expectations(rows: Any) -> dict[str, Expectation]:
    return {
        name: Expectation(tuple(shape), _band(moments, 2), *(_band(band, 1) for band in rest))
        for name, (shape, moments, *rest) in rows.items()
    }


def _weight(row: Any, passes: int) -> Weight:
    shape, role, *powers = row
    if (
        role not in ROLES
        or len(powers) != passes
        or not all(type(p) is int and abs(p) < 120 for p in powers)
    ):
        raise ValueError(f"found {row}; expected a shape, a role and {passes} powers of two")
    return Weight(tuple(shape), role, tuple(powers))


def load(path: Path) -> Snapshot:
    try:
        data = json.loads(read_text(path))
        if data["format"] != FORMAT:
            raise ValueError(f"it has format {data['format']!r}, and this version reads {FORMAT}")
        passes = tuple(
            Pass(float(p["level"]), _expectations(p["layers"]), _expectations(p["outputs"]))
            for p in data["passes"]
        )
        inputs = tuple(map(parse, data["inputs"]))
        if (
            not passes
            or not all(own.outputs and 0 < own.level < math.inf for own in passes)
            or any(one.file for one in inputs)
        ):
            raise ValueError("expected generated inputs, and passes with a level and outputs")
        weights = {name: _weight(row, len(passes)) for name, row in data["weights"].items()}
        if type(imaginary_parts := data.get("imaginary_parts", False)) is not bool:
            raise ValueError(f"imaginary_parts: found {imaginary_parts!r}; expected true or false")
        return Snapshot(str(data["recorded_with"]), inputs, weights, passes, imaginary_parts)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except KeyError as error:
        raise UsageError(f"{path}: not a snapshot: it has no {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path}: not a snapshot: {error}") from None
