"""Reading the fields of a JSON object, with errors that name them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import MISSING
from typing import Any

from .dtypes import Shape
from .errors import CaseError, require, shown, unknown

_TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}


@contextmanager
def within(parent: str) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        raise error.within(parent) from None


def read_object(found: object, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(found, dict):
        raise CaseError("", f"found {shown(found)}; expected an object")
    for key in found:
        if key not in keys:
            raise CaseError("", unknown("field", key, keys))
    return {key: value for key, value in found.items() if value is not None}


def read_field(data: dict[str, Any], key: str, kind: type, default: object = MISSING) -> Any:
    if key not in data:
        require(default is not MISSING, key, f"missing; expected {_TYPE_NAMES[kind]}")
        return default
    if type(data[key]) is not kind:
        raise CaseError(key, f"found {shown(data[key])}; expected {_TYPE_NAMES[kind]}")
    return data[key]


def read_sizes(data: dict[str, Any], key: str, default: object = MISSING) -> Shape:
    found = read_field(data, key, list, default)
    if not all(type(n) is int and 0 <= n < 2**63 for n in found):
        raise CaseError(key, f"found {shown(found)}; expected a list of integers, 0 or more")
    return tuple(found)
