"""oneDNN's data types and memory formats, as dtypes and strides."""

import re
from collections.abc import Iterable
from string import ascii_lowercase
from typing import NamedTuple

from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.dtypes import Shape

from . import descriptors
from .problems import Unrepresentable, insist

DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}


class Memory(NamedTuple):
    """A tensor in oneDNN's words."""

    dtype: str
    tag: str = "any"
    strides: str = ""
    """Such as 24x8x1. They override the tag."""

    @property
    def blocked(self) -> bool:
        return not self.strides and bool(re.search(r"\d[a-z]", self.tag))


def one_dtype(names: Iterable[str]) -> str:
    found = list(dict.fromkeys(names))
    insist(len(found) == 1, f"a case has one data type, not {' and '.join(found)}")
    insist(found[0] in DTYPES, f"the data type {found[0]!r} is not one of {', '.join(DTYPES)}")
    return DTYPES[found[0]]


def _order(tag: str, rank: int) -> list[int]:
    """The axes from outermost to innermost, for a tag such as acdb, axb, nhwc or goihw."""
    letters = ascii_lowercase[:rank]
    if re.fullmatch("[a-c]*x[a-c]*", tag):  # x stands for the axes that the tag does not name.
        spelt = tag.replace("x", "".join(letter for letter in letters if letter not in tag))
        return [letters.index(letter) for letter in dict.fromkeys(spelt) if letter in letters]
    named = [first + "dhw"[max(3 + len(first) - rank, 0) :] for first in ("nc", "oi", "goi")]
    for axes in (letters, *named):
        if len(axes) == rank and sorted(axes) == sorted(tag):
            return [axes.index(letter) for letter in tag]
    raise Unrepresentable(f"the format {tag[:40]!r} is no order of {rank} axes")


def strides_of(memory: Memory, shape: Shape) -> Shape | None:
    """None if the format is blocked, or left to the library."""
    if memory.strides:
        strides = descriptors.sizes(memory.strides)
        insist(len(strides) == len(shape), f"{memory.strides} are not strides of {list(shape)}")
        return strides
    if memory.tag in ("", "any", "undef") or memory.blocked:
        return None
    return layouts.in_order(shape, _order(memory.tag, len(shape)))
