"""oneDNN's problem descriptors, such as mb2ic4ih8oc4oh6kh3, which benchdnn and the log share."""

import re
from dataclasses import dataclass

from ulpfuzz.strategies.dtypes import Shape

from .problems import Unrepresentable, insist

_AXIS_KEYS = [f"{what}{axis}" for what in "ioksdp" for axis in "dhw"]
CONV_KEYS = ("g", "mb", "ic", "oc", *_AXIS_KEYS)
BNORM_KEYS = ("mb", "ic", "id", "ih", "iw", "eps")
_FIELD = re.compile(r"(eps)(\d*\.?\d+(?:e[-+]?\d+)?)|([a-z]+?)(-?\d{1,18})")
DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}
_FIRST = re.compile(r"abx|ab|abc|abcd|abcde|abcdef|any|undef|nc(w|hw|dhw)?|g?oi(w|hw|dhw)|")
_LAST = re.compile(r"axb|acb|acdb|acdeb|n(w|hw|dhw)c|o(w|hw|dhw)i")


def dtype_of(name: str) -> str:
    insist(name in DTYPES, f"the data type {name!r} is not one of {', '.join(DTYPES)}")
    return DTYPES[name]


def is_channels_last(tag: str) -> bool:
    """A blocked format is oneDNN's own choice, which it makes again for a plain tensor."""
    if _LAST.fullmatch(tag):
        return True
    insist(_FIRST.fullmatch(tag) or re.search(r"\d", tag), f"the format {tag!r} has no layout here")
    return False


def fields(descriptor: str, keys: tuple[str, ...]) -> dict[str, float]:
    found: dict[str, float] = {}
    rest = descriptor.lstrip("_")
    while rest and not rest.startswith("n"):  # "n" starts the problem's name.
        match = _FIELD.match(rest)
        if match is None or (key := match[1] or match[3]) not in keys:
            raise Unrepresentable(f"cannot read {rest[:20]!r} in the descriptor")
        found[key] = float(match[2]) if match[1] else int(match[4])
        rest = rest[match.end() :].lstrip("_")
    insist("ic" in found, "the descriptor has no ic")
    return found


def spatial_axes(found: dict[str, float]) -> list[str]:
    """For each spatial axis, the letter that holds its sizes. Omitted axes repeat the given one."""
    given = [axis for axis in "dhw" if any(f"{what}{axis}" in found for what in "iok")]
    if len(given) == 1:
        return given * (3 - "dhw".index(given[0]))
    insist(given in ([], ["h", "w"], ["d", "h", "w"]), "the descriptor leaves out an axis")
    return given


@dataclass(frozen=True)
class Geometry:
    size: Shape
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    output_padding: Shape


def _axis(found: dict[str, float], axis: str, transposed: bool) -> Shape:
    insist(f"i{axis}" in found and f"k{axis}" in found, f"the descriptor needs i{axis} and k{axis}")
    size, kernel = int(found[f"i{axis}"]), int(found[f"k{axis}"])
    # oneDNN counts dilation from 0.
    stride, dilation = int(found.get(f"s{axis}", 1)), int(found.get(f"d{axis}", 0)) + 1
    insist(stride > 0, f"s{axis} must be positive")
    extent, output = dilation * (kernel - 1) + 1, found.get(f"o{axis}")
    if f"p{axis}" in found or output is None:
        padding = int(found.get(f"p{axis}", 0))
    else:
        few, many = (size, int(output)) if transposed else (int(output), size)
        padding = int(((few - 1) * stride + extent - many) / 2)
    if transposed:
        least = (size - 1) * stride + extent - 2 * padding
        return size, kernel, stride, padding, dilation, 0 if output is None else int(output) - least
    fitted = (size + 2 * padding - extent) // stride + 1
    insist(
        output in (None, fitted), f"o{axis}{output} needs more padding on one side than the other"
    )
    return size, kernel, stride, padding, dilation, 0


def geometry(found: dict[str, float], transposed: bool) -> Geometry:
    axes = spatial_axes(found)
    insist(axes and "oc" in found, "the descriptor needs oc and a spatial axis")
    return Geometry(*zip(*(_axis(found, axis, transposed) for axis in axes), strict=True))
