"""The error analysis of floating-point steps. docs/internals/budget.md gives the reasons."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from ulpfuzz.strategies.dtypes import DTYPES, Array, DType, Shape, portable

from .bounded import EXACT, Bounded, pointwise
from .plain import Arithmetic, Bilinear, Fold, Function, Function2, Linear
from .recording import Symbol, arrayed
from .traits import (
    ANY_FORM,
    FAST_MATH,
    KEEPS_TAILS,
    OF_FLOAT8,
    OTHER_CONVENTIONS,
    OWN_KERNEL,
    STACKED,
    TENSOR_CORES,
    UNROUNDED,
)
from .ulp import spacing

SUM_CAP = 1024
"""Any order of summation passes up to this many terms. Uncapped, a mean may be 1% off and pass."""

_FEW_TERMS = 16
"""A sum of so few terms counts as a formula's steps, and not as an accumulator."""
_FOLDED_MEAN = 4
_TRANSFORM, _TRANSFORM_RANGE = 1024, 16
"""The roundoffs of a typical sum's size that a transform costs, and how much larger than its
operands it may make a value."""
_NARROW_TILES = 1 / 16
"""Of a typical sum, where tiles are held in 16 bits or TF32. Any more would hide a lost channel."""
_USUAL_CREST = 5
"""The largest of many normal values, in standard deviations."""
TERMS_AT_ONCE, FLOAT8_UNIT = 16, 2.0**-13
"""A tensor core adds so many products in one step, and those of float8 to that precision."""
_FAST_ABSOLUTE, _FAST_RELATIVE = 2.0**-20, {"tanh": 2.0**-10}
"""Twice the documented errors of CUDA's fast functions."""
_SATURATION = 4
_LARGE_SHARE = 1 / 64
"""Below this, exp(x - output) is merely as far off as the last bit of x could put it."""
_AT_A_ROOT = 16
"""Roundings of the terms that cancel there, in the best of formulas."""
_EXPONENT = 4
"""Roundings of an exponential's operand: a scale, log2(e), and each again in the backward pass."""
_SHORT_STRETCH = 0.25
TF32_UNIT = 2.0**-10
"""TF32 has 11 bits, and hardware may truncate to them."""
_APPROXIMATE_DIVISION = 4
"""In roundings. PTX's `div.full.f32` may be 2 ULP off."""
_LONG_SUM, _SHORT_ROW = 4096, 32
_greatest = np.maximum.reduce


def _positive(radius: Array | Symbol) -> bool:
    """False is always safe. It only costs a step, which is next to nothing once it is compiled."""
    return type(radius) is not Symbol and bool(np.minimum.reduce(radius, None, initial=1) > 0)


def _plus(own: Array, other: Array) -> Array:
    """In the memory of `own`, if the sum fits there."""
    if own.dtype == other.dtype and own.shape == other.shape:
        own += other
        return own
    return own + other


def _fast_error(function: Function, x: Array, value: Array) -> Array:
    """An exponential scales its operand first. A logarithm or sine is only absolutely accurate."""
    share = _FAST_RELATIVE.get(function.name, 0) + function.exponential * np.abs(x) * 2.0**-22
    error = share * np.abs(value)
    if function.periodic:
        error = error + _FAST_ABSOLUTE * np.maximum(np.abs(x), 1) * np.maximum(value * value, 1)
    elif function.name.startswith("log"):
        error = error + _FAST_ABSOLUTE
    return np.asarray(np.where(np.isfinite(error), error, 0))


def _typical_size(x: Bounded) -> float:
    """The root mean square, or up to the largest value if a few tower over the others.

    A transform mixes those into every result of their tile.
    """
    if not (peak := np.abs(x.value).max(initial=0)) < np.inf or not peak:
        return float(peak)
    usual = np.sqrt(np.mean(np.square(x.value / peak)))
    return float(peak * min(1, usual * max(1 / (usual * _USUAL_CREST), 1) ** 3))


class Rounding(Arithmetic):
    """The budget's model of a correct kernel, or with `ceiling` the model of a careless one.

    Three more traits model causes, and no backend may declare them. With "steps:DTYPE", each step
    is rounded to that dtype and long sums stay wide. With "sums:DTYPE", the sums are rounded too.
    With "long_sums", a sum of any length may be taken in order.
    """

    def __init__(self, storage: DType, traits: Collection[str], ceiling: bool = False) -> None:
        super().__init__(np.longdouble if storage.name == "float64" else np.float64)
        accurate = DTYPES["float32"] if storage.narrow or storage.byte else storage
        narrowed = dict(trait.split(":") for trait in traits if ":" in trait)
        ceiling |= "sums" in narrowed
        working = DTYPES[
            narrowed.get("sums")
            or narrowed.get("steps")
            or (storage if ceiling and not storage.byte else accurate).name
        ]
        self._narrow_steps = "steps" in narrowed
        self._storage, self._traits, self._ceiling = storage, traits, ceiling
        self._working, self._largest = working, working.largest
        # Where nothing is wider than the case, the reference rounds as much as the kernel does.
        self._unit = working.unit * (1 if np.finfo(self.dtype).eps < working.unit else 2)
        self._own_kernel = OWN_KERNEL in traits
        flushed = accurate.smallest_normal * (
            "flush_subnormals" in traits or self._own_kernel or FAST_MATH in traits
        )
        self._tiny = max(working.smallest_subnormal, flushed)
        self._accurate, self._accurate_tiny = accurate, max(accurate.smallest_subnormal, flushed)
        self.largest = accurate.largest
        self.transforms = "fast_conv" in traits
        self._tf32 = "tf32" in traits and storage.name == "float32"
        self.refines = not self._own_kernel
        self.follows_pytorch = OTHER_CONVENTIONS not in traits
        self.may_contradict = UNROUNDED in traits
        self.has_tails = False
        """Whether `KEEPS_TAILS` would narrow a radius."""
        self._fast = FAST_MATH in traits and accurate.name == "float32"
        self._truncates = TENSOR_CORES in traits and accurate.name == "float32"
        approximate = (
            "approximate_division" in traits or self._fast
        ) and accurate.name == "float32"
        self._division = _APPROXIMATE_DIVISION if approximate else 1
        self.overflowed = False
        """Whether a finite value has exceeded the working precision's range."""

    def _noted(self, value: Array, radius: Array, size: Array) -> Bounded:
        widest = 0 if radius is EXACT else _greatest(radius, None, initial=0)
        self._note(size, _greatest(size, None, initial=0) + widest)
        return Bounded(value, radius, self)

    def _note(self, value: Array, reach: float) -> None:
        """`reach` is at least the largest size of `value` and its radius together."""
        if not reach <= self._largest:
            self.unusual, size = True, np.abs(value)
            self.overflowed |= bool(((size > self._largest) & (size < np.inf)).any())

    def _step(self, value: Array, carried: Array, roundings: int = 1) -> Bounded:
        """It works in place where it can, since new arrays push the others out of the cache."""
        radius, exact = np.abs(value), carried is EXACT
        if not exact:
            radius = _plus(radius, carried)
        self._note(value, _greatest(radius, None, initial=0) * 2)
        radius *= self._unit * roundings
        # `1 - mask` must be exactly 0, or its product with the lowest number could be anything.
        zeros = self._own_kernel and not _positive(radius)
        radius += self._tiny * roundings * (radius > 0 if zeros else 1)
        if not exact:
            radius += carried
        result = Bounded(arrayed(value), arrayed(radius), self)
        return self._settled(result, carried) if self.unusual else result

    def _settled(self, x: Bounded, carried: Array) -> Bounded:
        """An infinity or NaN is exact, unless an operand could have been anything."""
        if not self.unusual or (finite := np.isfinite(x.value)).all():
            return x
        special = 0 if carried is EXACT else np.where(carried < np.inf, 0, np.inf)
        return Bounded(x.value, np.where(finite, x.radius, special), self)

    def _radius(self, x: Bounded) -> Array:
        """The radius of `x` as an operand: unbounded where a kernel may have overflowed."""
        if not self.unusual:
            return x.radius
        size = np.abs(x.value)
        if x.radius is EXACT:
            lost = (size > self._largest) & (size < np.inf)
        else:
            lost = ((size + x.radius > self._largest) & (size < np.inf)) | np.isnan(x.radius)
        return np.where(lost, np.inf, x.radius) if lost.any() else x.radius

    def _scaled(self, radius: Array, factor: Array) -> Array:
        product = radius * factor
        undefined = self.unusual and np.isnan(product).any()
        return np.where(radius == 0, 0, product) if undefined else product

    def for_dtype(self, storage: DType) -> Arithmetic:
        inner = (
            self if storage == self._storage else type(self)(storage, self._traits, self._ceiling)
        )
        inner.fused = True
        return inner

    def adopted(self, x: Bounded) -> Bounded:
        value = arrayed(x.value, self.dtype)
        radius = x.radius if x.radius is EXACT else arrayed(x.radius, self.dtype)
        return self._noted(value, radius, np.abs(value))

    def rounded(self, x: Bounded) -> Bounded:
        if x.radius is not EXACT:
            if _positive(x.radius):
                return self._rounded_either_way(x)
            if not ((certain := x.radius == 0) & (x.value != 0)).any():
                radius = np.where(certain, 0, self._rounded_either_way(x).radius)
                return Bounded(x.value, radius, self)
        certain = np.array(np.broadcast_to(x.radius == 0, x.shape))
        values = x.value[certain]
        held = values == 0 if not values.any() else portable(self._storage.round(values)) == values
        if held.all() and certain.all():
            return x
        if not held.all():
            # A kernel may have got a constant in another way, so it is one step off to begin with.
            x = x.widened(np.where(certain, self._size(x) * self._unit, 0))
            certain[certain.copy()] = held | np.isnan(values)
        return Bounded(x.value, np.where(certain, 0, self._rounded_either_way(x).radius), self)

    def _rounded_either_way(self, x: Bounded) -> Bounded:
        """A user's kernel rounds to nearest. A compiler may round twice, as `stored` allows."""
        if not self._own_kernel:
            return self.stored(x)
        radius, largest = _plus(np.abs(x.value), x.radius), self._storage.largest
        self._note(x.value, peak := _greatest(radius, None, initial=0))
        within = peak <= largest or radius <= largest
        radius *= self._storage.unit
        radius += x.radius
        radius += max(self._storage.smallest_subnormal / 2, self._tiny)
        if not peak <= largest:
            self.unusual = True
            radius = np.where(within, radius, np.where(np.isfinite(x.value), np.inf, x.radius))
        return Bounded(x.value, arrayed(radius), self)

    def relative(self, x: Bounded, share: float) -> Bounded:
        return x.widened(self._size(x) * share)

    def exponent(self, x: Bounded) -> Bounded:
        return self.relative(x, _EXPONENT * self._unit) if self._own_kernel else x

    def input(self, values: Array) -> Bounded:
        value = arrayed(portable(values), self.dtype)
        size, radius = np.abs(value), EXACT
        if "flush_subnormals" in self._traits and (dtype := DTYPES[values.dtype.name]).floating:
            subnormal = (size < dtype.smallest_normal) & (size > 0)
            # Twice, since a comparison takes two of them as equal, and may return either.
            radius = np.where(subnormal, 2 * size, 0) if subnormal.any() else EXACT
        return self._noted(value, radius, size)

    def constant(self, number: float) -> Bounded:
        x = self._exactly(np.asarray(number))
        if number == 0:
            return self.with_implicit_zeros(x)
        if abs(number) <= 256 and number * 4 == int(number * 4) and abs(number * 4) <= 256:
            return x
        return self._step(x.value, EXACT)

    def with_implicit_zeros(self, x: Bounded) -> Bounded:
        """A kernel may skip these zeros, so their product with an infinity or NaN is undefined."""
        return x.widened(np.where(x.value == 0, self._negligible, 0))

    @property
    def _negligible(self) -> Array:
        return np.asarray(np.ldexp(self.dtype(1), np.finfo(self.dtype).minexp * 3 // 4))

    def converted(self, x: Bounded) -> Bounded:
        error = np.abs(portable(self._storage.round(x.value)) - x.value)
        widened = x.widened(np.where(np.isfinite(x.value), error, 0))
        return self._noted(widened.value, widened.radius, np.abs(x.value))

    def stored(self, x: Bounded) -> Bounded:
        size = np.abs(x.value)
        ulp = np.where(size > self._storage.largest, np.inf, spacing(x.value, self._storage))
        widened = x.widened(np.where(np.isfinite(size), np.maximum(ulp, self._tiny), 0))
        return self._noted(widened.value, widened.radius, size)

    def saturating(self, x: Bounded) -> Bounded:
        return (
            x.widened(np.asarray(_SATURATION * self._unit))
            if self._ceiling or self._narrow_steps
            else x
        )

    def conditioned(self, x: Bounded, terms: Sequence[Array], share: bool) -> Bounded:
        best, radius = sum(terms[1:], terms[0]), np.broadcast_to(x.radius, x.shape)
        known = np.isfinite(best) & np.isfinite(x.value)
        half_the_bits = self._storage.unit**0.5
        self.has_tails |= not share
        careless = self._ceiling or self._narrow_steps or self.fused or ANY_FORM in self._traits
        if share and not careless:
            radius = np.where(known, np.fmin(radius, max(half_the_bits, _LARGE_SHARE)), radius)
        if KEEPS_TAILS in self._traits and not share:
            root = _AT_A_ROOT * self._unit * sum(map(np.abs, terms))
            kept = half_the_bits * np.abs(best) + root + self._working.smallest_normal
            radius = np.where(known & (kept < radius) & (radius < np.inf), kept, radius)
        return Bounded(np.asarray(np.where(known, best, x.value), self.dtype), radius, self)

    def in_any_order(self, result: Bounded, factors: Sequence[Bounded], terms: int) -> Bounded:
        if STACKED in self._traits:
            return result
        # No partial product exceeds `reach`, and none that underflows is magnified by more.
        reach = self.dtype(terms)
        for factor in factors:
            reach *= max(factor.peak, 1)
        self.overflowed |= bool(reach > self._largest)
        lost = reach > self._accurate.largest
        slack = np.asarray(np.inf if lost else reach * self._accurate_tiny * len(factors))
        return pointwise(Bounded.widened)(result, slack)

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        ra, rb = self._radius(a), self._radius(b)
        return self._step(a.value + b.value, ra if rb is EXACT else rb if ra is EXACT else ra + rb)

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        ra, rb, carried = self._radius(a), self._radius(b), EXACT
        if ra is not EXACT:
            size = np.abs(b.value)
            carried = self._scaled(ra, size if rb is EXACT else _plus(size, rb))
        if rb is not EXACT:
            own = self._scaled(rb, np.abs(a.value))
            carried = own if ra is EXACT else _plus(own, carried)
        return self._step(a.value * b.value, carried)

    def divide(self, a: Bounded, b: Bounded) -> Bounded:
        value, ra, rb = a.value / b.value, self._radius(a), self._radius(b)
        if ra is EXACT and rb is EXACT:
            return self._step(value, EXACT, self._division)
        moved = ra + np.where(rb == 0, 0, rb * np.abs(value))
        room = np.abs(b.value) - rb
        carried = np.where(room > 0, moved / room, np.where(ra + rb == 0, 0, np.inf))
        return self._step(value, carried, self._division)

    def quotient(self, a: Bounded, b: Bounded, whole: Callable[[Array], Array]) -> Bounded:
        ratio = self.divide(a, b)
        value = whole(ratio.value)
        # Floor division subtracts the remainder first, and rounds to the nearest whole number.
        reach = 2 * ratio.radius + (4 * ratio.radius >= 1)
        low, high = whole(ratio.value - reach), whole(ratio.value + reach)
        divides = np.fmod(a.value, b.value) == 0
        radius = np.where(divides, 0, np.maximum(value - low, high - value))
        if a.radius is not EXACT or b.radius is not EXACT:
            radius = np.maximum(value - low, high - value)
        # Python's floor division and the floor of a quotient differ at infinities.
        defined = np.isfinite(ratio.value) & np.isfinite(b.value) & (self._radius(ratio) < np.inf)
        return Bounded(np.asarray(value), np.where(defined, radius, np.inf), self)

    def centre(self, x: Bounded, mean: Bounded) -> Bounded:
        folded = (np.abs(x.value) + np.abs(mean.value)) * (_FOLDED_MEAN * self._unit)
        if self.unusual:
            folded = np.where(np.isfinite(folded), folded, 0)
        return self._step(x.value - mean.value, self._radius(x) + self._radius(mean) + folded)

    def _flushed(self, x: Bounded) -> list[Array]:
        """`x` as a kernel that flushes may see it, if that differs. 0 may be a function's pole."""
        if "flush_subnormals" not in self._traits or x.radius is EXACT:
            return []
        size = np.abs(x.value)
        lost = (size <= x.radius) & (size < self._accurate.smallest_normal)
        return [np.where(lost, np.copysign(0, x.value), x.value)] if lost.any() else []

    def apply(self, function: Function, x: Bounded) -> Bounded:
        x = self.exponent(x) if function.exponential else x
        value, radius, carried = function.apply(x.value), self._radius(x), EXACT
        if radius is not EXACT:
            low, high = function.apply(x.value - radius), function.apply(x.value + radius)
            moved = np.maximum(np.abs(value - low), np.abs(high - value))
            for flushed in self._flushed(x):
                moved = np.maximum(moved, np.abs(function.apply(flushed) - value))
            moved = np.where((low != low) & (high != high), 0, moved)  # All outside the domain.
            known = radius < (_SHORT_STRETCH if function.periodic else np.inf)
            carried = np.where(radius == 0, 0, np.where(known, moved, np.inf))
        # One ULP is at most two roundings. A function that exists only in float64 doubles that.
        ulps = function.ulps * (1 if value.dtype == self.dtype else 2)
        if function.scale:
            carried = carried + np.fmax(function.scale - np.abs(value), 0) * (2 * ulps * self._unit)
        if self._fast:
            carried = carried + _fast_error(function, x.value, value)
        result = self._step(np.asarray(value, self.dtype), carried, 2 * ulps)
        if self.unusual:
            limit = np.isinf(x.value) & (radius == 0) & (value == 0)
            result = Bounded(result.value, np.where(limit, 0, result.radius), self)
        return (
            result.widened(np.asarray(self._working.smallest_normal))
            if function.flushes
            else result
        )

    def combine(self, function: Function2, a: Bounded, b: Bounded) -> Bounded:
        value, ra, rb, carried = (
            function.apply(a.value, b.value),
            self._radius(a),
            self._radius(b),
            EXACT,
        )
        if ra is not EXACT or rb is not EXACT:
            lefts = [a.value - ra, a.value + ra, *self._flushed(a)]
            rights = [b.value - rb, b.value + rb, *self._flushed(b)]
            corners = (function.apply(left, right) for left in lefts for right in rights)
            moved = np.max([np.abs(corner - value) for corner in corners], axis=0)
            known = (ra + rb < np.inf) & (not function.jumps)
            carried = np.where(ra + rb == 0, 0, np.where(known, moved, np.inf))
        return self._step(np.asarray(value, self.dtype), carried, 2 * function.ulps)

    def product(self, x: Bounded, fold: Fold, terms: int) -> Bounded:
        value, radius, size = fold(np.multiply, x.value), self._radius(x), np.abs(x.value)
        carried = fold(np.multiply, size + radius) - np.abs(value) if radius is not EXACT else EXACT
        # In some order, all the large factors meet first, or all the small ones.
        logs = np.log(np.where((size > 0) & (size < np.inf), size, 1))
        high, low = fold(np.add, np.maximum(logs, 0)), fold(np.add, np.minimum(logs, 0))
        self.overflowed |= bool((high >= np.log(self._largest)).any())
        lost = high >= np.log(self._accurate.largest) - 1
        lost |= ~np.isfinite(value) & (low < np.log(self._accurate.smallest_normal))
        underflow = np.exp(high) * self._tiny * terms
        own = np.abs(value) * np.expm1(terms * self._unit) + underflow
        return self._step(
            value, np.where(lost, np.inf, np.where(np.isfinite(value), carried + own, 0))
        )

    def sum(self, values: Array, axes: Shape) -> Array:
        if values.size < _LONG_SUM or values.shape[-1] >= _SHORT_ROW:
            return np.asarray(np.add.reduce(values, axes, keepdims=True))
        # NumPy's own loop would start anew for each short row.
        every = range(values.ndim)
        kept = [axis for axis in every if axis not in {own % values.ndim for own in axes}]
        total = np.einsum(values, list(every), kept)
        return np.asarray(np.expand_dims(total, axes))

    def _size(self, x: Bounded) -> Array:
        size = arrayed(np.abs(x.value))
        if self.unusual:
            size[~np.isfinite(size)] = 0
        return size

    def _whole(self, x: Bounded) -> bool:
        if self.fused or STACKED in self._traits:
            return False
        exact = x.radius is EXACT or x.radius.max(initial=0) <= self._negligible
        return bool(exact and (x.value == np.rint(x.value)).all())

    def tally(self, x: Bounded, add_up: Linear) -> list[Array]:
        radius = self._radius(x)
        carried = EXACT if radius is EXACT else add_up(radius)
        return [add_up(x.value), add_up(self._size(x)), carried, np.array(not self._whole(x))]

    def _growth(self, terms: int) -> float:
        if self._narrow_steps:
            return min(terms, _FEW_TERMS) * self._unit + min(terms, SUM_CAP) * self._accurate.unit
        uncapped = self._ceiling or "long_sums" in self._traits
        return (terms if uncapped else min(terms, SUM_CAP)) * self._unit

    def summed(self, tally: list[Array], terms: int, final: bool) -> Bounded:
        value, size, carried, fractional = tally
        reach = size + carried
        own = reach * self._growth(terms) + np.where(reach > 0, terms * self._tiny, 0)
        if final and not fractional.any():
            own = np.where(size < 1 / self._unit, 0, own)
        elif final and STACKED in self._traits:
            # Some sets of values may be whole. Any sum that could be theirs is held to be exact.
            own = np.where((size == np.rint(size)) & (size < 1 / self._unit), 0, own)
        result = self._noted(np.asarray(value), np.asarray(carried + own), size)
        if not self.unusual:
            return result
        # In some order, a partial sum is as large as the sizes together.
        lost = np.where(reach + own > self._largest, np.inf, 0)
        return self._settled(result.widened(lost), carried + lost)

    def _carried(self, product: Bilinear, a: Bounded, b: Bounded, unit: float) -> Array:
        """How far the operands' radii move a contraction. Each operand is also `unit` off."""
        sa, sb, ra, rb, carried = (
            self._size(a),
            self._size(b),
            self._radius(a),
            self._radius(b),
            EXACT,
        )
        if unit:
            ra, rb = ra + unit * sa, rb + unit * sb
        if self.unusual:
            whole_a, whole_b = (np.broadcast_to(r, x.shape) for r, x in ((ra, a), (rb, b)))
            pairs = (
                (np.isinf(whole_a), np.ones(b.shape, bool)),
                (np.ones(a.shape, bool), np.isinf(whole_b)),
                (whole_a > 0, ~np.isfinite(b.value)),
                (~np.isfinite(a.value), whole_b > 0),
            )
            for x, y in (pair for pair in pairs if pair[0].any() and pair[1].any()):
                hits = product(x.astype(float), y.astype(float), np.matmul)
                carried = np.where(hits > 0, np.inf, carried)
            ra, rb = (r if r is EXACT else np.where(np.isinf(r), 0, r) for r in (ra, rb))
        if ra is not EXACT:
            carried = carried + product(ra, sb + rb, np.matmul)
        if rb is not EXACT:
            carried = carried + product(sa, rb, np.matmul)
        return carried

    def tally_products(
        self, product: Bilinear, a: Bounded, b: Bounded, terms: int, convolution: bool
    ) -> list[Array]:
        value = product(a.value, b.value, np.matmul)
        size = product(self._size(a), self._size(b), np.matmul)
        tf32 = self._tf32
        carried = self._carried(product, a, b, TF32_UNIT if tf32 else 0)
        whole = self._whole(a) and self._whole(b) and not tf32
        if self._truncates:
            steps = -(-terms // TERMS_AT_ONCE)
            float8 = FLOAT8_UNIT * (steps + TERMS_AT_ONCE) if OF_FLOAT8 in self._traits else 0
            carried, whole = carried + size * float8, whole and not float8
        if convolution and self.transforms:
            peak = np.abs(a.value).max(initial=0) * np.abs(b.value).max(initial=0)
            # The transforms accumulate in float32 under either model, or no result could be wrong.
            share = _TRANSFORM * self._accurate.unit + _NARROW_TILES * (
                tf32 or self._storage.narrow
            )
            spread = share * terms**0.5 * _typical_size(a) * _typical_size(b)
            lost = not _TRANSFORM_RANGE * terms * peak < self._accurate.largest
            lost |= _TRANSFORM_RANGE * max(a.peak, b.peak) > self._storage.largest
            # A tile that underflows is multiplied by the other operand's largest.
            floor = max(self._storage.smallest_subnormal, self._tiny)
            spread += _TRANSFORM_RANGE * terms * floor * (a.peak + b.peak)
            carried, whole = carried + (np.inf if lost else spread), False
        return [value, size, carried, np.array(not whole)]
