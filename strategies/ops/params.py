"""The kinds of parameter that ops take. Each reads a user's value into one canonical form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..errors import CaseError, shown

REQUIRED: Any = object()
_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Param:
    read: Callable[[Any], Any]
    default: Any = REQUIRED
    names_axes: bool = False
    """Whether the value counts axes of the first input, and so changes with its rank."""
    lenient_default: bool = False
    """Whether its default admits the results of its other choices too."""
    choices: tuple[Any, ...] = ()
    """Of a flag or a named mode, from the plainest."""


def _refuse(found: object, expected: str) -> CaseError:
    return CaseError("", f"found {shown(found)}; expected {expected}")


def _is_integer(found: object, low: int) -> bool:
    return type(found) is int and low <= found <= _LARGEST


def flag(default: bool = False) -> Param:
    return one_of(default, not default)


def one_of(default: object, *others: object) -> Param:
    options = (default, *others)

    def read(found: object) -> object:
        if not any(type(found) is type(option) and found == option for option in options):
            spelt = {None: "null", True: "true", False: "false"}
            raise _refuse(found, " or ".join(spelt.get(o, repr(o)) for o in options))  # type: ignore[call-overload]
        return found

    return Param(read, default, choices=options)


def integer(default: int | None = REQUIRED, low: int = 1) -> Param:
    def read(found: object) -> object:
        if not _is_integer(found, low) and not (found is None and default is None):
            raise _refuse(found, f"an integer, {low} or more")
        return found

    return Param(read, default)


def number(
    default: float | None = REQUIRED,
    low: float = -math.inf,
    infinite: bool = False,
    bounded: bool = True,
) -> Param:
    def read(found: Any) -> object:
        if found is None and default is None:
            return None
        if infinite and found in ("inf", "-inf", math.inf, -math.inf):
            return float(found)
        limit = 2**63 if bounded else math.inf
        if type(found) not in (int, float) or not abs(found) < limit or found < low:
            expected = 'a number, "inf" or "-inf"' if infinite else "a finite number"
            raise _refuse(found, expected + (f", {low} or more" if low > -math.inf else ""))
        return int(found) if found == int(found) and type(default) is not float else found

    return Param(read, default)


def named(*options: str) -> Param:
    """One of some names, with no default."""
    return Param(one_of(*options).read, choices=options)


def optional(param: Param) -> Param:
    return replace(param, read=lambda v: None if v is None else param.read(v), default=None)


def integers(low: int = -_LARGEST) -> Param:
    return Param(lambda found: _integers(found, low, "an integer or a list of integers"))


def factors() -> Param:
    def read(found: Any) -> object:
        items = tuple(found) if isinstance(found, list | tuple) else (found,)
        if not items or not all(type(x) in (int, float) and 0 < x < _LARGEST for x in items):
            raise _refuse(found, "a positive number, or a list of them")
        return tuple(map(float, items))

    return Param(read)


def per_axis(count: int, default: int | None = REQUIRED, low: int = 1, word: str = "") -> Param:
    """One integer for each spatial axis, or one for all, or else `word`."""

    def read(found: Any) -> object:
        if (word and found == word) or (found is None and default is None):
            return found
        if default is None and found in ([], ()):
            return None
        if word and found == "valid":
            found = 0
        items = tuple(found) if isinstance(found, list | tuple) else (found,)
        if len(items) not in (1, count) or not all(_is_integer(item, low) for item in items):
            expected = f"an integer of {low} or more, or a list of {count}"
            raise _refuse(found, expected + (f", or {word!r}" if word else ""))
        return items * (count // len(items))

    return Param(read, (default,) * count if isinstance(default, int) else default)


def sizes() -> Param:
    return Param(lambda found: _integers(found, 0, "a size or a list of sizes"))


def shape() -> Param:
    """A number of 0 or more for each axis, of which there may be none."""
    return Param(lambda found: () if found in ([], ()) else sizes().read(found))


def axis(default: int | None = REQUIRED) -> Param:
    return replace(integer(default, low=-_LARGEST), names_axes=True)


def axes(default: None = REQUIRED) -> Param:
    """Some axes of the input. Where there is a default, it is all of them."""

    def read(found: Any) -> object:
        if default is None and found in (None, [], ()):
            return None
        return _integers(found, -_LARGEST, "an axis or a list of axes")

    return Param(read, default, names_axes=True)


def _integers(found: Any, low: int, expected: str) -> tuple[int, ...]:
    items = tuple(found) if isinstance(found, list | tuple) else (found,)
    if not items or not all(_is_integer(item, low) for item in items):
        raise _refuse(found, expected)
    return items
