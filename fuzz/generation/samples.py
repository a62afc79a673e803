"""A case around one of OpInfo's samples: other values, sizes, layouts, dtypes and arguments."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np

from ulpfuzz.strategies.choices import Choices
from ulpfuzz.strategies.draw import VALUE_WEIGHTS
from ulpfuzz.strategies.dtypes import DTYPES, FLOATS, portable
from ulpfuzz.strategies.layouts import draw_layout
from ulpfuzz.strategies.sample import Sample
from ulpfuzz.strategies.snippet import IN_PLACE, OUT, OUTS, TRANSFORM, VIEW, is_constant
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.strategies.values import PLACES, SPECIALS, Recipe

_SIZES = (2, 3, 4, 7, 8, 9, 16, 17, 31, 33, 64, 65, 129)
_MOST_ELEMENTS = 1 << 13
_KEPT = ("sorted_sequence", "boundaries", "bins", "n")
"""The tensors whose values must rise, unchecked, or that count the steps of a recurrence."""
_PRECONDITION = re.compile(r"as_strided|resize|max_unpool|fractional_max_pool|_unsafe|_segment")
"""The functions that read a tensor's memory as it lies, or trust its values to index some."""
_UNCHECKED = re.compile(r"\._\w+\(|mode$| (reduction|include_last_offset)$")
"""Private functions, integers that stand for a choice, and a flag that asserts something of an
input. No kernel looks out for other values there."""
_FACTOR = re.compile(
    r"addc\w+\(.* value$| (alpha|beta|\w*(scale|slope|weight)\w*|momentum|dx|spacing)$"
)
_POWER = re.compile(r" (p|ord|norm_type)$")
"""All three are searched for in a call, followed by a space and the name of a parameter."""
_ORDINARY = {"normal": 5, "integers": 3, "positive": 2}
_NUMBERS = (0, 1, -1, 2, 3, 0.5, -0.25, 0.1, 1e-3, 1e-8, 10)
_INTEGERS = (-2, -1, 0, 1, 2, 3, 5)
_ENOUGH = 8
"""Fewer values may all be below 1 by chance."""


def _edges(name: str, dtype: str) -> Sequence[float]:
    """A factor stays further from the end, since any product with it would overflow."""
    own = DTYPES[dtype]
    if not own.floating:
        return own.largest, own.largest - 1, own.lowest, own.largest // 3
    if _POWER.search(name):
        return math.inf, -math.inf
    if _FACTOR.search(name):
        return own.largest**0.25, own.smallest_normal**0.25
    return own.largest, -own.largest, own.smallest_normal, math.inf, -math.inf


def _argument(name: str, kind: str, dtype: str, rng: Random) -> Any:
    if kind == "flag":
        return rng.random() < 0.5
    if kind == "integer":
        return rng.choice(_INTEGERS)
    if kind == "dtype":
        return f"torch.{rng.choice((*FLOATS, 'int64', 'int32', dtype))}"
    return rng.choice(_edges(name, dtype) if rng.random() < 0.2 else _NUMBERS)


def _kind_of(value: object) -> str:
    if is_constant(value) and str(value).removeprefix("torch.") in DTYPES:
        return "dtype"
    return {bool: "flag", int: "integer", float: "number"}.get(type(value), "")


class Variation:
    """Each method changes one thing about the sample, by chance."""

    def __init__(self, sample: Sample, has_floats: bool, rng: Random) -> None:
        """If the function `has_floats` among its dtypes, it computes with its first input."""
        self._sample, self._rng = sample, rng
        self.inputs, self.params = dict(sample.inputs), dict(sample.params)
        first, self._fixed = next(iter(self.inputs)), bool(_PRECONDITION.search(sample.call))
        self.dtype = self.inputs[first].dtype
        whole = list(self.inputs) if sample.elementwise else [first] * has_floats
        self.free = [
            name
            for name, tensor in self.inputs.items()
            if not (sample.rigid or self._fixed or name in _KEPT)
            and (DTYPES[tensor.dtype].floating or (name in whole and tensor.dtype != "bool"))
        ]

    @property
    def structured(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if name not in self.free)

    def _chance(self, share: float) -> bool:
        return self._rng.random() < share

    def arguments(self) -> None:
        kinds = {k: _kind_of(v) for k, v in self.params.items()} | dict(self._sample.optional)
        spelt = {name: f"{self._sample.call} {name}" for name, kind in kinds.items() if kind}
        names = [name for name, text in spelt.items() if not _UNCHECKED.search(text)]
        count = min(self._rng.choice((0, 1, 1, 2)), len(names)) * (not self._fixed)
        for name in self._rng.sample(names, count):
            self.params[name] = _argument(spelt[name], kinds[name], self.dtype, self._rng)

    def _axes(self) -> Iterator[tuple[str, int, int]]:
        for name, tensor in self.inputs.items():
            real = tensor.shape[: len(tensor.shape) - (name in self._sample.complex)]
            yield from ((name, axis, size) for axis, size in enumerate(real))

    def sizes(self) -> None:
        """All axes of one length get another. Indices would then repeat, or point outside."""
        lengths = [size for _, _, size in self._axes() if size > 1]
        if not lengths or self.structured or not self._chance(0.35):
            return
        old, new = self._rng.choice(lengths), self._rng.choice(_SIZES)
        shapes = {name: list(tensor.shape) for name, tensor in self.inputs.items()}
        for name, axis, size in self._axes():
            shapes[name][axis] = new if size == old else size
        if sum(map(math.prod, shapes.values())) <= _MOST_ELEMENTS:
            for name, tensor in self.inputs.items():
                self.inputs[name] = self._redrawn(tensor, tuple(shapes[name]), "normal")

    def _redrawn(self, like: Tensor, shape: Sequence[int], distribution: str) -> Tensor:
        """It keeps to the domain that the sample's values suggest."""
        values, seed = portable(like.array), self._rng.getrandbits(32)
        signless = bool((values >= 0).all())
        if (
            signless
            and values.size >= _ENOUGH
            and DTYPES[like.dtype].floating
            and values.max() <= 1
        ):
            distribution = "uniform"
        return Tensor(like.dtype, tuple(shape), Recipe(distribution, seed, absolute=signless))

    def values(self) -> None:
        """Only a function of each element says what becomes of an infinity or a NaN."""
        every = self._sample.elementwise and DTYPES[self.dtype].has_gradient
        weights = VALUE_WEIGHTS if every else _ORDINARY
        (distribution,) = self._rng.choices(list(weights), list(weights.values()))
        if not self.free or self._chance(0.25):
            return
        marked = self._rng.choice(self.free) if distribution == "special" else ""
        distribution = self._rng.choice(("integers", "normal")) if marked else distribution
        for name in self.free:
            like = self.inputs[name]
            drawn = self._redrawn(like, like.shape, distribution)
            if name == marked:
                assert isinstance(drawn.data, Recipe)
                special, place = self._rng.choice([*SPECIALS, "nan"]), self._rng.choice([*PLACES])
                drawn = drawn.with_recipe(replace(drawn.data, special=special, place=place))
            self.inputs[name] = drawn

    def dtypes(self) -> None:
        """One operand of several gets another."""
        others = [name for name in self.free[1:] if name not in self._sample.complex]
        if others and self._sample.elementwise and self._chance(0.25):
            name, dtype = self._rng.choice(others), self._rng.choice((*FLOATS, "int32", "int64"))
            values = np.nan_to_num(portable(self.inputs[name].array).astype(float))
            values = values if dtype in FLOATS else values.clip(-8, 8)
            self.inputs[name] = replace(self.inputs[name], dtype=dtype, data=values)

    def layouts(self) -> None:
        for name, tensor in self.inputs.items():
            if self._fixed or not self._chance(0.3):
                continue
            pairs = name in self._sample.complex
            shape = tensor.shape[: len(tensor.shape) - pairs]
            strides, offset = draw_layout(Choices(self._rng.randint, 0), shape, unusual=True)
            if pairs:
                strides, offset = (*(2 * stride for stride in strides), 1), 2 * offset
            if name in self.free or 0 not in strides:
                self.inputs[name] = replace(tensor, strides=strides, offset=offset)

    def form(self) -> None:
        sample, rng = self._sample, self._rng
        forms: list[Mapping[str, Any]] = [{}] * 5
        signed = [k for k, t in self.inputs.items() if DTYPES[t.dtype].has_gradient]
        if signed and not self._fixed:
            name = rng.choice(signed)
            views = ("negated", "conjugated") if name in sample.complex else ("negated",)
            forms.append({name + VIEW: rng.choice(views)})
        if sample.has_out:
            outs = [*OUTS[: len(OUTS) if sample.complex else -1]]
            outs += [rng.choice(list(self.inputs))] * 2 * sample.elementwise
            forms += [{OUT: rng.choice(outs)}] * 2
        forms += [{IN_PLACE: True}] * sample.has_in_place
        forms += [{TRANSFORM: "jvp"}] * bool(sample.has_tangents and sample.gradients)
        self.params |= rng.choice(forms)
