"""The source of cases for users' kernels: around the example, within the constraints."""

import bisect
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

from ulpfuzz.strategies.choices import Choices
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.edits import with_gradients
from ulpfuzz.strategies.errors import CaseError, UsageError
from ulpfuzz.strategies.kinds import Kind, with_structure
from ulpfuzz.strategies.layouts import draw_layout
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.strategies.values import Recipe
from ulpfuzz.workers.reference import Reference

from .batch import Batch
from .refusals import Feature, Refusals, size_features
from .stream import Cell

_FEW = (1, 2, 3, 4, 1, 2, 3, 5, 7, 8)
_BLOCKS = {16: 10, 32: 14, 64: 20, 128: 18, 256: 10, 512: 5, 1024: 5, 2048: 3, 4096: 3, 8192: 1}
"""The block that a case's long size lies at the edge of, and how often."""
_MOST_ELEMENTS, _MOST_WORK = 1 << 17, 1 << 23
"""In all inputs, and as the product of all sizes."""
_CANDIDATES, _ROUNDS, _TRIES = 8, 400, 200

_VALUES: dict[tuple[str, float], int] = {
    ("normal", 1): 36,
    ("normal", 4): 6,
    ("normal", 32): 8,
    ("normal", 256): 5,
    ("normal", 2.0**-10): 7,
    ("offset", 1): 10,
    ("offset", -16): 3,
    ("integers", 1): 12,
    ("positive", 1): 6,
    ("positive", -64): 3,
    ("constant", 1): 4,
    ("sparse", 1): 3,
}
"""A distribution and a scale: large logits, small norms, large means, ties, and rows of zeros."""


@dataclass(frozen=True)
class _Config:
    sizes: dict[str, int]
    params: dict[str, Any]
    dtype: str


def _near_a_block(rng: Random) -> int:
    (block,) = rng.choices(list(_BLOCKS), list(_BLOCKS.values()))
    return rng.choice((block + 1, block + 1, block, block - 1, rng.randint(block // 2, 2 * block)))


def _snapped(size: int, allowed: Sequence[int] | None) -> int:
    if allowed is None:
        return size
    return allowed[min(bisect.bisect_left(allowed, size), len(allowed) - 1)]


def _recipe(kind: Kind, shape: Shape, values: tuple[str, float], rng: Random) -> Recipe:
    name, scale = values
    if name == "sparse":
        return Recipe("normal", rng.getrandbits(32), kind.scale, 0.7, max((*shape[-1:], 1)))
    # Whole numbers keep their ties, and a large mean its spread.
    scale *= 1 if name in ("integers", "offset") else kind.scale
    return Recipe(name, rng.getrandbits(32), scale, absolute=kind.name == "positive")


class KernelDraws:
    """Draws for one kernel, which learn to stay away from what is always refused."""

    def __init__(self, reference: Reference, dtypes: Sequence[str] | None = None) -> None:
        self.reference, self._contract = reference, reference.contract
        self.dtypes = [d for d in self._contract.dtypes if not dtypes or d in dtypes]
        self._refusals = Refusals()
        self.declined: Counter[str] = Counter()
        """Why the reference has refused draws. Those are no cases."""
        least = {k: self._contract.allowed.get(k, [1])[0] for k in self._contract.example}
        self._most_elements = max(_MOST_ELEMENTS, 4 * self._elements(least))
        self._most_work = max(_MOST_WORK, 4 * math.prod(least.values()))

    def _elements(self, sizes: Mapping[str, int]) -> int:
        return sum(math.prod(self._contract.shape(name, sizes)) for name in self._contract.kinds)

    def _sizes(self, rng: Random, kept: float, pardoned: Feature | None) -> dict[str, int]:
        """One size or two are long, and a share of them all is `kept` as in the example."""
        example, allowed, sizes = self._contract.example, self._contract.allowed, {}
        long = rng.sample(list(example), min(rng.choice((0, 1, 1, 1, 1, 2, 2)), len(example)))
        length = _near_a_block(rng)
        for name, own in example.items():
            if rng.random() < kept:
                size = own
            elif name in allowed and len(allowed[name]) <= len(_BLOCKS):
                size = rng.choice(allowed[name])
            elif name in long:
                size = length if rng.random() < 0.5 else _near_a_block(rng)
            else:
                size = rng.choice(_FEW) if rng.random() < 0.7 else rng.randint(1, 40)
            step = self._refusals.step(name, pardoned)
            sizes[name] = _snapped(-(-size // step) * step, allowed.get(name))
        return sizes

    def _features(self, config: _Config) -> set[Feature]:
        found = {("dtype", config.dtype), *(("param", *pair) for pair in config.params.items())}
        return found | size_features(config.sizes, self._contract.example)

    def _config(self, rng: Random, pardoned: Feature | None) -> _Config:
        """With each round, more sizes stay as in the example and fewer limits apply."""
        choices = self._contract.interface.params
        for round in range(_ROUNDS):
            lenient, candidates = round > _ROUNDS // 2, []
            for _ in range(_CANDIDATES):
                sizes = self._sizes(rng, 0.15 + round % 100 / 110, pardoned)
                params = {name: rng.choice(own) for name, own in choices.items()}
                config = _Config(sizes, params, rng.choice(self.dtypes))
                small = self._elements(sizes) <= self._most_elements
                small = small and math.prod(sizes.values()) <= self._most_work
                if lenient or (small and self._refusals.allow(self._features(config), pardoned)):
                    candidates.append(config)
            named = [{**c.sizes, **c.params, "dtype": c.dtype} for c in candidates]
            if candidates and (position := self.reference.first_admitted(named)) is not None:
                return candidates[position]
        problem = f"none of {_ROUNDS * _CANDIDATES // 2:,} draws satisfies `dims` and `where`"
        raise UsageError(f"{self.reference.name}: {problem}")

    def _laid_out(
        self, name: str, tensor: Tensor, rng: Random, pardoned: Feature | None
    ) -> tuple[Tensor, set[Feature]]:
        allowed = self._contract.layouts.get(name, self._contract.layouts["grad_output"])
        for _ in range(len(allowed)):
            strides, offset = draw_layout(Choices(rng.randint, 0), tensor.shape, unusual=True)
            odd = replace(tensor, strides=strides, offset=offset)
            features: set[Feature] = {("layout", name, odd.layout)}
            if odd.layout != "offset":
                inner = bool(odd.shape) and odd.steps[-1] != 1
                features |= {("strided", name), *[("strided rows", name)] * inner}
            if odd.layout in allowed and self._refusals.allow(features, pardoned):
                return odd, features
        return tensor, set()

    def _tensors(self, config: _Config, rng: Random) -> dict[str, Tensor]:
        """The unusual values go to the first tensor, to one at random, or to all."""
        contract, tensors = self._contract, {}
        (values,) = rng.choices(list(_VALUES), list(_VALUES.values()))
        names = [name for name, kind in contract.kinds.items() if kind.free] or [""]
        unusual = rng.choice((names[:1], [rng.choice(names)], names))
        # An `ignore_index` that this case does not choose is no index.
        idle = {c for own in contract.interface.params.values() for c in own} - {
            *config.params.values()
        }
        for name, kind in contract.kinds.items():
            shape = contract.shape(name, config.sizes)
            recipe = _recipe(kind, shape, values if name in unusual else ("normal", 1), rng)
            tensor = Tensor(contract.own_dtypes.get(name, config.dtype), shape, recipe)
            kind = replace(
                kind,
                marks=tuple(
                    mark for mark in kind.marks if kind.name != "indices" or mark not in idle
                ),
            )
            tensors[name] = with_structure(kind, tensor, config.sizes, rng.getrandbits(32))
        return tensors

    def draw(self, rng: Random) -> Batch:
        """Raises `UsageError` if nothing satisfies the constraints, or the reference."""
        for _ in range(_TRIES):
            pardoned = self._refusals.pardoned(rng)
            config = self._config(rng, pardoned)
            tensors, features = self._tensors(config, rng), self._features(config)
            names = [*tensors, "grad_output", "grad_output_2"]
            odd = rng.choice(([], [], [rng.choice(names)], [rng.choice(names)], names))
            for name in (name for name in odd if name in tensors):
                tensors[name], own = self._laid_out(name, tensors[name], rng, pardoned)
                features |= own
            try:
                case = with_gradients(self.reference.case(tensors, config.params))
            except CaseError as error:
                self.declined[error.problem] += 1
                self._refusals.record(self._features(config), refused=True)
                continue
            seeds = {}
            for name in case.cotangents.values():
                shifted = rng.choice(("normal",) * 5 + ("positive",))
                seeds[name] = case.tensors[name].with_recipe(Recipe(shifted, rng.getrandbits(32)))
                if name in odd:
                    seeds[name], own = self._laid_out(name, seeds[name], rng, pardoned)
                    features |= own
            case = case.with_tensors(seeds)
            return Batch([case], on_result=partial(self._refusals.record, features))
        ((reason, _),) = self.declined.most_common(1)
        raise UsageError(f"{self.reference.name}: {_TRIES} draws in a row were no cases: {reason}")


class Kernels:
    """The kernels of all kernel files, each in turn."""

    def __init__(self, seed: int, draws: Sequence[tuple[str, KernelDraws]]) -> None:
        """Each comes with the name of its backend."""
        self._seed, self._draws = seed, [pair for pair in draws if pair[1].dtypes]
        self.cells: Sequence[Cell] = [(own.reference.name, own.dtypes[0]) for _, own in self._draws]

    def batches(self, number: int) -> Iterator[Batch]:
        rng = Random(f"{self._seed}/kernels/{number}")
        backend, draws = (
            self._draws[number] if number < len(self._draws) else rng.choice(self._draws)
        )
        yield replace(draws.draw(rng), aimed_at=backend)
