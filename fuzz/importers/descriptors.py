"""oneDNN's problem descriptors, such as mb2ic4ih8oc4oh6kh3, which benchdnn and the log share."""

import re
from dataclasses import dataclass, replace

from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.ops.windows import Window

from .problems import Unrepresentable, insist, number

_AXIS_KEYS = [f"{what}{axis}" for what in "ioksdp" for axis in "dhw"]
POOL_KEYS = ("mb", "ic", *_AXIS_KEYS)
CONV_KEYS = ("g", "oc", *POOL_KEYS)
BNORM_KEYS = ("mb", "ic", "id", "ih", "iw", "eps")
IP_KEYS = ("mb", "ic", "id", "ih", "iw", "oc")
_FIELD = re.compile(r"(eps)(\d{0,30}\.?\d{1,30}(?:e[-+]?\d+)?)|([a-z]{1,2})(-?\d{1,18})")
_NAME = r"""(_?n("[^"]*|[^"]*))?"""
WHOLE = re.compile(
    rf"(?=.*ic\d)(_?(g|mb|[io]c|[ioksdp][dhw])-?\d+|_?eps[-+.\de]+)+{_NAME}"
    rf"|\d+([x:]\d+)+{_NAME}"
)
"""A descriptor of either form, with the name that it may have."""


def fields(descriptor: str, keys: tuple[str, ...]) -> dict[str, float]:
    found: dict[str, float] = {}
    rest = descriptor.lstrip("_")
    while rest and not rest.startswith("n"):  # "n" starts the problem's name.
        match = _FIELD.match(rest)
        if match is None or (key := match[1] or match[3]) not in keys:
            raise Unrepresentable(f"cannot read {rest[:20]!r} in the descriptor")
        insist(key not in found, f"the descriptor has {key} twice")
        found[key] = float(match[2]) if match[1] else int(match[4])
        rest = rest[match.end() :].lstrip("_")
    for key in ("ic", "oc"):
        insist(key in found or key not in keys, f"the descriptor has no {key}")
    return found


def sizes(text: str) -> Shape:
    """Of 2x3x4."""
    return tuple(number(size, f"a size in {text[:40]!r}") for size in text.split("x"))


def shapes(descriptor: str, *counts: int) -> list[Shape]:
    """Of 2x3:3x4, which must hold one of `counts` shapes, all of one rank."""
    found = [sizes(text) for text in re.split("[: ]", re.split("_?n", descriptor)[0])]
    insist(len(found) in counts, f"{descriptor[:40]!r} is not {counts[0]} shapes joined by ':'")
    insist(len(set(map(len, found))) == 1, f"the shapes in {descriptor[:40]!r} differ in rank")
    return found


def _spatial_axes(found: dict[str, float]) -> list[str]:
    """For each spatial axis, the letter that holds its sizes. Omitted axes repeat the given one."""
    given = [axis for axis in "dhw" if any(f"{what}{axis}" in found for what in "ioksdp")]
    if len(given) == 1:
        return given * (3 - "dhw".index(given[0]))
    insist(given in ([], ["h", "w"], ["d", "h", "w"]), "the descriptor leaves out an axis")
    return given


def input_shape(found: dict[str, float], batch: int) -> Shape:
    """A `batch` other than 0 overrides the descriptor's."""
    keys = [f"i{axis}" for axis in _spatial_axes(found)]
    for key in keys:
        insist(key in found, f"the descriptor has no {key}")
    return batch or int(found.get("mb", 2)), *(int(found[key]) for key in ("ic", *keys))


@dataclass(frozen=True)
class Geometry:
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    surplus: Shape
    """How far the output exceeds what that padding on both sides gives."""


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
        fitted = (size - 1) * stride + extent - 2 * padding
    else:
        fitted = (size + 2 * padding - extent) // stride + 1
    return kernel, stride, padding, dilation, 0 if output is None else int(output) - fitted


def geometry(found: dict[str, float], transposed: bool = False) -> Geometry:
    axes = _spatial_axes(found)
    insist(axes, "the descriptor has no spatial axis")
    return Geometry(*zip(*(_axis(found, axis, transposed) for axis in axes), strict=True))


def windows(input: Shape, geometry: Geometry) -> list[Window]:
    """Each axis with its padding on both sides. A descriptor gives only the one before."""
    found = []
    for axis, size in enumerate(input[2:]):
        kernel, stride, before = (
            geometry.kernel[axis],
            geometry.stride[axis],
            geometry.padding[axis],
        )
        window = Window(size, kernel, stride, geometry.dilation[axis], before, before)
        if surplus := geometry.surplus[axis]:
            after = (window.count + surplus - 1) * stride + window.extent - size - before
            fits = before >= 0 and after > -stride
            insist(fits, f"an output of {window.count + surplus} needs a negative padding")
            window = replace(window, after=max(after, 0))
        found.append(window)
    return found
