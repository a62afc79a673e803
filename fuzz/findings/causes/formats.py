"""Causes by which a kernel computes in a format with fewer bits, or less range, than it needs."""

import math
import statistics
from collections.abc import Callable, Iterator

import numpy as np

from ulpfuzz.arithmetic.traits import ANY_FORM, UNROUNDED
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType

from .cause import Hypothesis
from .trial import Trial

_ORDINARY = ("normal", "positive", "normal")
_MOST_BITS = 1 / 8
"""An error below this share of the output leaves its leading bits right."""
_FLOAT32_ERRORS = (2.0**-30, 2.0**-16)
"""A smaller error is likelier to come from a series that is cut short."""
_ROUNDOFFS, _SCALINGS = 16, 12
_LARGEST_SCALE = 100
_BEYOND_FLOAT32, _BEYOND_FLOAT64 = 120, 960
"""Arguments at which an exponential, or that of their negative, leaves each range."""


def _finite(case: Case) -> bool:
    return all(math.isfinite(tensor.magnitude) for tensor in case.tensors.values())


def _mapped(case: Case, change: Callable[[Array], Array]) -> Case | None:
    return edits.with_numbers(case, {k: change(edits.numbers(t)) for k, t in case.operands.items()})


def _lost(trial: Trial | None) -> bool:
    """Whether an element that should be an ordinary number is infinite, NaN or zero."""
    if trial is None:
        return False
    gone = ~np.isfinite(trial.actual) | (trial.actual == 0)
    return bool((gone & np.isfinite(trial.exact)).any())


def _keeps_most_bits(trial: Trial, config: Case) -> bool:
    errors = [other.relative_error for other in trial.fresh(*_ORDINARY, config=config)]
    return statistics.median(errors or [0]) < _MOST_BITS


def _follows_the_precision(trial: Trial) -> bool:
    """Whether float16's three more bits cut the error of bfloat16 about eightfold.

    That needs no model of the steps, which a kernel's own formula may outnumber.
    """
    roomy = edits.roomy(trial.case, 64 if trial.case.size == 1 else 8) or trial.case
    coarse = edits.with_dtype(roomy, "bfloat16")
    if trial.case.spec.accumulates or coarse is None:
        return False
    rng = np.random.default_rng(0)
    coarse = _mapped(coarse, lambda x: rng.uniform(0.25, 0.95, x.size))
    runs = trial.run(coarse), trial.run(coarse and edits.with_dtype(coarse, "float16"))
    errors = [np.nanmean(np.abs(t.errors.actual - t.errors.exact)) for t in runs if t]
    return len(errors) == 2 and bool(3 * errors[1] < errors[0] < 24 * errors[1])


def skipped_rounding(trial: Trial) -> Iterator[Hypothesis]:
    """A graph returns a 16-bit value, and takes its floor from a wider one. float32 is right."""

    def confirm() -> str | None:
        if DTYPES[trial.case.dtype].narrow and not trial.right_in("float32"):
            return None
        return (
            "The outputs contradict each other: a value is returned in 16 bits, but a later step"
            " gives the result for that value before it was rounded."
        )

    if trial.case.graph and trial.dtype.narrow and trial.within(UNROUNDED):
        yield Hypothesis(confirm)


def narrow_intermediates(trial: Trial) -> Iterator[Hypothesis]:
    """It is within the error of steps in 16 bits with wide sums, and right in float32."""
    case = trial.case
    dtypes = (DTYPES[t.dtype] for t in case.operands.values() if not DTYPES[t.dtype].byte)
    narrow = min(dtypes, key=lambda dtype: dtype.precision, default=trial.dtype)
    steps = f"steps:{narrow.name}"

    def confirm() -> str | None:
        modelled = all(other.within(steps) for other in trial.fresh(*_ORDINARY, "offset"))
        if not modelled and not _follows_the_precision(trial):
            return None
        # In a tiny config, a result may be nothing but the cancellation of its steps.
        configs = filter(None, (case, edits.roomy(case, 5)))
        if trial.right_in("float32") and any(_keeps_most_bits(trial, c) for c in configs):
            return (
                f"Each step is rounded to {narrow.name}: that explains the error, on other values"
                " too, and the same call is right in float32."
            )
        return None

    if narrow.narrow and np.isfinite(trial.actual).all() and trial.within(steps):
        yield Hypothesis(confirm)


def float32_in_float64(trial: Trial) -> Iterator[Hypothesis]:
    """A float64 result has only float32's accuracy, and the same case is right in float32."""

    def of_float32(other: Trial) -> bool:
        return _FLOAT32_ERRORS[0] < other.relative_error < _FLOAT32_ERRORS[1]

    def allowed(other: Trial) -> bool:
        # The model has no rounding where a formula only selects.
        return other.within("steps:float32") or other.relative_error < 4 * DTYPES["float32"].unit

    def confirm() -> str | None:
        others = [*trial.fresh(*_ORDINARY), *trial.nearby(2)]
        # The control: a step in float32 does no harm to a case in float32.
        narrow = trial.run(edits.with_dtype(trial.case, "float32"))
        # In a tiny config, such as a norm of one element, any fault may cancel all but a trace.
        larger = trial.fresh("normal", config=edits.roomy(trial.case, 4))
        if (narrow and narrow.fails) or not all(map(allowed, larger)):
            return None
        if all(map(allowed, others)) and sum(map(of_float32, others)) > 1:
            return (
                "A constant or a step is in float32: the float64 result has float32's accuracy,"
                " on other values too."
            )
        return None

    coarse = trial.dtype.name == "float64" and trial.relative_error > _FLOAT32_ERRORS[0] / 256
    if coarse and allowed(trial):
        yield Hypothesis(confirm)


def rounded_output(trial: Trial) -> Iterator[Hypothesis]:
    """A slope is within the error of `exp(input - output)`, and right on small values."""

    def confirm() -> str | None:
        others = [*trial.nearby(2), *trial.fresh("offset")]
        ordinary = trial.fresh("normal", "positive")
        steps = [f"steps:{trial.dtype.name}"] * trial.dtype.narrow
        if all(o.within(ANY_FORM, *steps) for o in others) and all(
            o.within(*steps) for o in ordinary
        ):
            return (
                "The slope is taken as exp(input - output), and the output's rounding swamps it:"
                " it is within the error of that formula, and right on small values."
            )
        return None

    if (
        trial.output.startswith("grad_")
        and not np.isnan(trial.actual).any()
        and trial.within(ANY_FORM)
    ):
        yield Hypothesis(confirm)


def _as_floats(trial: Trial, name: str) -> bool:
    actual, twin = trial.errors.actual, edits.with_dtype(trial.case, name)
    floats = actual.astype(name)
    if (
        twin is None
        or trial.output not in twin.outputs
        or (floats.astype(actual.dtype) != actual).any()
    ):
        return False
    shaped = floats.reshape(twin.outputs[trial.output].shape)
    return not (Judge(twin).errors(trial.output, shaped, frozenset()).excess > 1).any()


def integers_as_floats(trial: Trial) -> Iterator[Hypothesis]:
    """Small integers are right, and large ones round as floats do."""

    def confirm(name: str) -> str | None:
        small = trial.passes(edits.with_plain_values(trial.case, 0))
        if small and all(_as_floats(other, name) for other in trial.nearby(2) if other.fails):
            return f"Integers are computed in {name}: small ones are right, and large ones round."
        return None

    for name in (
        ()
        if DTYPES[trial.case.dtype].floating or DTYPES[trial.case.dtype].byte
        else ("float64", "float32")
    ):
        if _as_floats(trial, name):
            yield Hypothesis(lambda name=name: confirm(name))  # type: ignore[misc]


def flushed_subnormals(trial: Trial) -> Iterator[Hypothesis]:
    """It is right once subnormal numbers may be flushed to zero."""
    smallest = DTYPES[trial.case.dtype].smallest_normal

    def with_subnormals_as(size: float) -> Case | None:
        return _mapped(trial.case, lambda x: np.where(abs(x) < smallest, np.sign(x) * size, x))

    def has_another_edge() -> bool:
        """The control. A step that overflows also gives zeros, but from an edge of its own."""
        for factor in np.linspace(1, 0.5, _SCALINGS, endpoint=False):
            inputs = {k: t for k, t in trial.case.operands.items() if k in trial.case.inputs}
            values = {k: edits.numbers(t) * factor for k, t in inputs.items()}
            if other := trial.run(edits.with_numbers(trial.case, values)):
                sizes = np.abs(other.errors.actual[trial.failing])
                if ((sizes > 0) & (sizes < trial.dtype.smallest_normal)).any():
                    return True
                if _lost(other) and not other.within("flush_subnormals"):
                    return True
        return False

    def confirm() -> str | None:
        results = (trial.actual == 0) & (np.abs(trial.exact) < trial.dtype.smallest_normal)
        inputs = trial.equals(with_subnormals_as(0)) and trial.passes(with_subnormals_as(smallest))
        # A quotient that overflows gives NaN for a subnormal divisor, just as one of zero does.
        if not (inputs or (results.all() and not has_another_edge())):
            return None
        if np.isnan(trial.actual).any():
            return None
        steps = [f"steps:{trial.dtype.name}"] * trial.dtype.narrow
        others = [*trial.nearby(3), *trial.fresh("normal", "positive")]
        if all(other.within("flush_subnormals", *steps) for other in others):
            return "Subnormal numbers are taken as zero: it is right once that is allowed."
        return None

    if trial.dtype.floating and trial.within("flush_subnormals"):
        yield Hypothesis(confirm)


def unshifted_exponential(trial: Trial) -> Iterator[Hypothesis]:
    """The result is lost where `exp` overflows, or is right once the maximum is subtracted."""
    case = trial.case
    first, tensor = next(iter(case.operands.items()))

    def at(peak: float, dtype: str) -> Trial | None:
        wide = edits.with_dtype(case, dtype)
        values = edits.numbers(tensor) / tensor.magnitude * peak
        return trial.run(wide and edits.with_numbers(wide, {first: values}))

    def confirm() -> str | None:
        within = at(_BEYOND_FLOAT32, "float64")
        beyond = (_BEYOND_FLOAT32, "float32"), (_BEYOND_FLOAT64, "float64")
        if within and not within.fails and all(_lost(at(*own)) for own in beyond):
            return (
                "An exponential of the input leaves the range: the result is lost beyond about"
                " 88 in float32, and only beyond about 709 in float64."
            )
        return None

    def confirm_by_shifting() -> str | None:
        values = edits.numbers(tensor).reshape(*tensor.shape[:-1], -1)
        shifted = trial.run(
            edits.with_numbers(case, {first: values - values.max(-1, keepdims=True)})
        )
        if shifted and not shifted.fails and _lost(at(2 * _BEYOND_FLOAT32, case.dtype)):
            before, after = trial.errors, shifted.errors
            same = ~(np.abs(before.exact - after.exact) > before.budget + after.budget)
            if same.all() and (after.budget < np.inf)[trial.failing].all():
                return (
                    "An exponential of the input leaves the range: it is right once each row's"
                    " maximum is subtracted, which the right result ignores."
                )
        return None

    if trial.dtype.floating and _finite(case) and tensor.magnitude > 80 and _lost(trial):
        yield Hypothesis(confirm)
    # A user's kernel seldom takes float64, and may scale its scores first.
    weighs = case.of_kernel and any(step.op.weighs for step in case.steps)
    if weighs and trial.dtype.floating and tensor.magnitude > 8 and _lost(trial):
        yield Hypothesis(confirm_by_shifting)


def _extreme(values: Array, dtype: DType, power: float) -> Array:
    """Which are beyond this power of the dtype's largest or smallest normal number."""
    sizes = np.abs(values)
    return np.asarray((sizes > dtype.largest**power) | (sizes < dtype.smallest_normal**power))


def _leaves_the_range(trial: Trial) -> bool:
    """Whether its values are such that a step may well overflow or underflow."""
    dtype = DTYPES[trial.case.dtype]
    sizes = np.abs(np.concatenate([edits.numbers(t) for t in trial.case.operands.values()]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]

    def beyond(power: float) -> bool:
        return bool(_extreme(sizes, dtype, power).any())

    if not _lost(trial):
        narrow = dtype.name == "float16" and trial.within("sums:float16")
        return (narrow and not np.isfinite(trial.actual).all()) or (
            _finite(trial.case) and beyond(1 / 2)
        )
    at_the_edge = (np.abs(trial.exact[np.isfinite(trial.exact)]) > dtype.largest / 256).any()
    modelled = dtype.name == "float16" and trial.within("sums:float16")
    return modelled or (_finite(trial.case) and (beyond(1 / 4) or bool(at_the_edge)))


def intermediate_overflow(trial: Trial) -> Iterator[Hypothesis]:
    """The result fits its dtype, and is right where the steps have more range."""
    case, dtype = trial.case, DTYPES[trial.case.dtype]

    def right_with_more_range() -> bool:
        if dtype.name == "float64":
            return _lost(trial) and trial.passes(
                _mapped(case, lambda x: np.sign(x) * abs(x) ** 0.125)
            )
        wider = trial.run(
            edits.with_dtype(case, "float32" if dtype.name == "float16" else "float64")
        )
        return wider is not None and not _lost(wider) and trial.right_in(wider.case.dtype)

    def confirm() -> str | None:
        # The same digits near 1 would show an error that has nothing to do with the range.
        near_1 = trial.run(
            _mapped(case, lambda x: np.where(_extreme(x, dtype, 1 / 4), np.frexp(x)[0], x))
        )
        digits = _lost(trial) or (near_1 and near_1.within(f"steps:{dtype.name}"))
        if (
            digits
            and right_with_more_range()
            and _keeps_most_bits(trial, edits.roomy(case, 5) or case)
        ):
            return (
                f"A step overflows or underflows, although the result fits {dtype.name}: it is"
                " right where the steps have more range."
            )
        return None

    if dtype.floating and trial.dtype.floating and _leaves_the_range(trial):
        yield Hypothesis(confirm)


def _only_absolute(trial: Trial) -> bool:
    case = trial.case
    first = edits.numbers(next(iter(case.inputs.values())))
    sizes = np.abs(first[trial.failing]) if first.size == trial.failing.size else 1
    scale = np.clip(sizes, 1.0, _LARGEST_SCALE)
    if trial.output.startswith("grad_") and case.grad_output is not None:
        scale *= case.grad_output.magnitude
    errors = np.abs(trial.actual - trial.exact)
    small = np.abs(trial.exact) < scale / 4
    return bool((small & (errors <= _ROUNDOFFS * trial.dtype.unit * scale)).all())


def cancellation(trial: Trial) -> Iterator[Hypothesis]:
    """The error is a few roundoffs of the function's scale, and not of the result."""

    def confirm() -> str | None:
        ordinary = trial.fresh("normal", "positive", config=edits.roomy(trial.case, 16))
        nearby = [trial, *trial.nearby(3)]
        # An error that shrinks with the result is a loss of digits, and no cancellation.
        stays = any(o.error > trial.dtype.unit / 64 or o.relative_error > 1 / 4 for o in nearby)
        if stays and all(map(_only_absolute, [*nearby, *ordinary])):
            return (
                "The formula cancels where the result is small: the error is a few roundoffs of"
                " the function's scale, and not of the result."
            )
        return None

    wide = trial.dtype.floating and not trial.dtype.narrow
    if wide and not trial.case.spec.accumulates and _finite(trial.case) and _only_absolute(trial):
        yield Hypothesis(confirm)
