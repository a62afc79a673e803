"""The options of a `Kernel`, checked against its example."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ulpfuzz.arithmetic.rounding import TRAITS
from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.dtypes import FLOATS, Shape
from ulpfuzz.strategies.errors import UsageError, shown, unknown
from ulpfuzz.strategies.graph import Extent
from ulpfuzz.strategies.graphfile import read_shape

Shapes = dict[str, tuple[Extent, ...]]


@dataclass(frozen=True)
class Options:
    params: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    shapes: Sequence[str] | None = None
    dims: Mapping[str, Sequence[int]] = field(default_factory=dict)
    where: Callable[..., object] | None = None
    dtypes: Sequence[str] | None = None
    layouts: Sequence[str] = layouts.KINDS
    mutates: Sequence[str] = ()
    traits: Sequence[str] = ()


def _listed(option: str, found: Any) -> list[Any]:
    if isinstance(found, str) or not isinstance(found, Iterable):
        raise UsageError(f"{option}: found {shown(found)}; expected a list")
    return list(found)


def _names(option: str, what: str, found: object, valid: Collection[str]) -> tuple[str, ...]:
    names = tuple(str(name).removeprefix("torch.") for name in _listed(option, found))
    for name in (name for name in names if name not in valid):
        raise UsageError(f"{option}: {unknown(what, name, valid)}")
    return names


def _values(name: str, found: Any) -> Sequence[int]:
    if isinstance(found, range):
        values: Sequence[int] = found if found.step > 0 else found[::-1]
    else:
        given = [found] if isinstance(found, int) else _listed(f"dims: {name}", found)
        values = (
            sorted({int(size) for size in given})
            if all(hasattr(n, "__index__") for n in given)
            else [-1]
        )
    if not values or values[0] < 0:
        raise UsageError(f"dims: {name}: found {shown(found)}; expected one or more sizes")
    return values


def checked(tensors: Collection[str], **given: Any) -> Options:
    """From the keyword arguments of `Kernel`, of which None is absent. Raises `UsageError`."""
    options = {name: value for name, value in given.items() if value is not None}
    choices = {
        "dtypes": ("dtype", FLOATS),
        "layouts": ("layout", layouts.KINDS),
        "mutates": ("tensor", tensors),
        "traits": ("trait", TRAITS),
    }
    for name in choices.keys() & options.keys():
        options[name] = _names(name, choices[name][0], options[name], choices[name][1])
    for name in ("params", "dims"):
        if not isinstance(options.setdefault(name, {}), Mapping):
            raise UsageError(f"{name}: found {shown(options[name])}; expected a dict of lists")
    options["params"] = {k: _listed(f"params: {k}", v) for k, v in options["params"].items()}
    options["dims"] = {name: _values(name, sizes) for name, sizes in options["dims"].items()}
    lists = {f"params: {k}": v for k, v in options["params"].items()} | options
    for name in (
        name
        for name, own in lists.items()
        if own in ([], ()) and name.startswith(("params:", "dtypes", "layouts"))
    ):
        raise UsageError(f"{name}: is empty; expected one or more choices")
    if "shapes" in options:
        single = isinstance(options["shapes"], str)
        options["shapes"] = [options["shapes"]] if single else _listed("shapes", options["shapes"])
    if not callable(options.get("where", callable)):
        raise UsageError(f"where: found {shown(options['where'])}; expected a function of sizes")
    return Options(**options)


def declared_shapes(
    texts: Sequence[str], shapes: Mapping[str, Shape]
) -> tuple[Shapes, dict[str, int]]:
    """With the example's value of each size."""
    if len(texts) != len(shapes):
        raise UsageError(
            f"shapes: found {len(texts)}; expected one for each of {', '.join(shapes)}"
        )
    found, sizes = dict(zip(shapes, map(read_shape, texts), strict=True)), {}
    for (name, shape), text in zip(shapes.items(), texts, strict=True):
        fits = len(shape) == len(found[name])
        for (size, factor), length in zip(found[name], shape, strict=False):
            fits &= length == factor * (sizes.setdefault(size, length // factor) if size else 1)
        if not fits:
            known = ", ".join(f"{size}={length}" for size, length in sizes.items())
            raise UsageError(
                f"shapes: {text!r} does not fit {name}, which is {list(shape)} ({known})"
            )
    return found, sizes


def inferred_shapes(
    shapes: Mapping[str, Shape], fixed: Collection[int]
) -> tuple[Shapes, dict[str, int]]:
    """Axes of one length are one size, named after the first of them. Some lengths are `fixed`."""
    names: dict[int, str] = {}
    for name, shape in shapes.items():
        for axis, length in enumerate(shape):
            if length > 1 and length not in fixed:
                names.setdefault(length, f"{name}_{axis}")
    found = {
        name: tuple(Extent(names[n]) if n in names else Extent("", n) for n in shape)
        for name, shape in shapes.items()
    }
    return found, {name: length for length, name in names.items()}


def where_names(where: Callable[..., object], offered: Collection[str]) -> list[str]:
    """The arguments that a `where` function asks for."""
    parameters = inspect.signature(where).parameters.values()
    if any(own.kind == own.VAR_KEYWORD for own in parameters):
        return list(offered)
    for own in parameters:
        if own.name not in offered and own.default is own.empty:
            raise UsageError(f"where: {unknown('size or parameter', own.name, offered)}")
    return [own.name for own in parameters if own.name in offered]
