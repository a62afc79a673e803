"""The options of a `Kernel`, checked against its example."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

from ulpfuzz.arithmetic.traits import TRAITS
from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.dtypes import FLOATS, Shape
from ulpfuzz.strategies.errors import UsageError, shown, unknown
from ulpfuzz.strategies.graph import UNDECIDED_SHARE, Extent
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
    names: Mapping[str, str | None] = field(default_factory=dict)
    refuses: Sequence[str] = ()
    undecided: float = UNDECIDED_SHARE
    like_eager: bool | None = None


def _listed(option: str, found: Any) -> list[Any]:
    if isinstance(found, str) or not isinstance(found, Iterable):
        raise UsageError(f"{option}: found {shown(found)}; expected a list")
    return list(found)


def _names(option: str, found: object, what: str, valid: Collection[str]) -> tuple[str, ...]:
    names = tuple(str(name).removeprefix("torch.") for name in _listed(option, found))
    for name in (name for name in names if name not in valid):
        raise UsageError(f"{option}: {unknown(what, name, valid)}")
    return names


def _choices(option: str, found: Any) -> list[Any]:
    if not (choices := _listed(option, found)):
        raise UsageError(f"{option}: is empty; expected one or more choices")
    return choices


def _sizes(option: str, found: Any) -> Sequence[int]:
    """In rising order. A range stays one, since it may be long."""
    if isinstance(found, range) and found and found.step > 0 and found.start >= 0:
        return found
    sizes = [found] if isinstance(found, int) else _choices(option, found)
    if not all(isinstance(size, Integral) and int(size) >= 0 for size in sizes):
        raise UsageError(f"{option}: found {shown(found)}; expected sizes of 0 or more")
    return sorted(set(map(int, sizes)))


def _each(option: str, found: object, read: Callable[[str, Any], Any]) -> dict[str, Any]:
    if not isinstance(found, Mapping):
        raise UsageError(f"{option}: found {shown(found)}; expected a dict of lists")
    return {name: read(f"{option}: {name}", own) for name, own in found.items()}


def _function(option: str, found: object) -> object:
    if not callable(found):
        raise UsageError(f"{option}: found {shown(found)}; expected a function of sizes")
    return found


def _renamings(option: str, found: object) -> object:
    pairs = found.items() if isinstance(found, Mapping) else [(None, None)]
    if not all(isinstance(old, str) and isinstance(new, str | None) for old, new in pairs):
        raise UsageError(f"{option}: found {shown(found)}; expected {{'gamma': 'weight'}}")
    return found


def _patterns(option: str, found: object) -> list[str]:
    for pattern in (patterns := _listed(option, found)):
        if not isinstance(pattern, str) or not pattern:
            raise UsageError(f"{option}: found {shown(pattern)}; expected a part of a message")
    return patterns


def matches(pattern: str, text: str) -> bool:
    """A pattern of `refuses` is plain text, or else a regular expression."""
    try:
        return pattern in text or bool(re.search(pattern, text))
    except re.error:
        return False


def _share(option: str, found: object) -> object:
    if isinstance(found, bool) or not isinstance(found, int | float) or not 0 <= found <= 1:
        raise UsageError(f"{option}: found {shown(found)}; expected a share from 0 to 1")
    return float(found)


def _flag(option: str, found: object) -> object:
    if not isinstance(found, bool):
        raise UsageError(f"{option}: found {shown(found)}; expected True or False")
    return found


def checked(**given: Any) -> Options:
    """From the keyword arguments of `Kernel`, of which None is absent. Raises `UsageError`."""
    readers: dict[str, Callable[[str, Any], Any]] = {
        "params": partial(_each, read=_choices),
        "shapes": lambda name, found: [found] if isinstance(found, str) else _listed(name, found),
        "dims": partial(_each, read=_sizes),
        "where": _function,
        "dtypes": lambda name, found: _names(name, _choices(name, found), "dtype", FLOATS),
        "layouts": partial(_names, what="layout", valid=layouts.KINDS),
        "mutates": lambda name, found: tuple(map(str, _listed(name, found))),
        "names": _renamings,
        "refuses": _patterns,
        "undecided": _share,
        "like_eager": _flag,
        "traits": partial(_names, what="trait", valid=TRAITS),
    }
    return Options(**{k: readers[k](k, found) for k, found in given.items() if found is not None})


def declared_shapes(
    texts: Sequence[str], shapes: Mapping[str, Shape]
) -> tuple[Shapes, dict[str, int]]:
    """With the example's value of each size."""
    if len(texts) != len(shapes):
        raise UsageError(
            f"shapes: found {len(texts)}; expected one for each of {', '.join(shapes)}"
        )
    found = dict(zip(shapes, map(read_shape, texts), strict=True))
    sizes: dict[str, int] = {}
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
