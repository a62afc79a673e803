"""Deciding whether two shrunk findings of one backend and op are one fault.

One fault shrinks to cases with different triggers, by where it was met. Each rule knows how one
sort of fault does that, and gives None for a pair of another sort. The first answer counts.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ulpfuzz.checking import gist
from ulpfuzz.oracle.verdict import Element, Verdict
from ulpfuzz.shrinking.features import Axis
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.dtypes import DTYPES, Array

from .finding import NARROW, Finding

_SIZE_RATIO = 32
"""Smallest cases that differ by more than this come from different code paths."""
_BLENDS = 7
_MANY = 256
_SLIGHT = 0.25
"""Of the right value. A mistake of logic is seldom nearer."""
_BARELY = 16
"""Budgets. An error below this comes and goes with the last bits of an argument."""
_NUMERICAL = {Verdict.WRONG, Verdict.IMPRECISE, Verdict.EXTREMAL}
_SPELLINGS = {"channels_last": "permuted", "bilinear": "linear", "trilinear": "linear"}
"""Names that depend on the rank in which a fault was found."""


def canonical(keys: Iterable[str]) -> frozenset[str]:
    parts = (key.lower().rpartition("=") for key in keys)
    return frozenset(name + sign + _SPELLINGS.get(value, value) for name, sign, value in parts)


def _keys(finding: Finding, *axes: Axis) -> frozenset[str]:
    return canonical(finding.keys(*axes))


def _path(finding: Finding) -> frozenset[str]:
    return _keys(finding, Axis.DTYPE, Axis.PATH)


def _names(finding: Finding, *axes: Axis) -> frozenset[str]:
    """Of its triggers, without their values, and without which input is sparse."""
    return frozenset(t.name.rpartition(".")[2] for t in finding.triggers if t.axis in axes)


def _nested(a: frozenset[str], b: frozenset[str]) -> bool:
    return a <= b or b <= a


def _one_needs_no_more(a: Finding, b: Finding) -> bool:
    """What a kernel does on its plain path, it does under flags and layouts too."""
    return _nested(*(_names(f, Axis.PATH, Axis.MODE) - {"non-finite"} for f in (a, b)))


def _worst(finding: Finding) -> Element:
    return finding.comparison.worst or Element(0, 0, 1, 1, 1)


def _by_data(finding: Finding) -> bool:
    """Whether it is a wrong number that only some finite values or sizes give."""
    numeric = finding.kind in _NUMERICAL and finding.comparison.worst is not None
    return numeric and bool(finding.keys(Axis.DATA))


def _overflowed(finding: Finding) -> bool:
    return math.isinf(_worst(finding).actual) and math.isfinite(_worst(finding).exact)


def _through_floats(finding: Finding) -> bool:
    """Whether an integer is as near as one that was computed in floating point."""
    worst, unit = _worst(finding), 2.0**-23
    near = abs(worst.actual - worst.exact) <= unit * abs(worst.exact)
    return near and not DTYPES[finding.case.dtype].floating


def _magnitudes(finding: Finding) -> Array:
    """Of its floating inputs, without the zeros."""
    floats = (t for t in finding.case.tensors.values() if DTYPES[t.dtype].floating)
    sizes = np.abs(np.concatenate([[0.0], *map(edits.numbers, floats)]))
    return np.asarray(sizes[sizes > 0])


def _out_of_range(finding: Finding) -> bool:
    """Whether it needs values whose products overflow or underflow in the working precision."""
    if finding.kind != Verdict.WRONG or not _by_data(finding):
        return finding.kind == Verdict.EXTREMAL and _by_data(finding)
    working = DTYPES["float64" if finding.case.dtype == "float64" else "float32"]
    sizes, limit = _magnitudes(finding), working.largest**0.25
    return "values" in finding.keys(Axis.DATA) and bool(
        ((sizes > limit) | (sizes < 1 / limit)).any()
    )


def _held_in_16_bits(finding: Finding) -> bool:
    """Whether a 16-bit intermediate explains it: by rounding, overflowing or underflowing."""
    if finding.rounds or NARROW not in finding.keys(Axis.DTYPE):
        return finding.rounds
    worst = _worst(finding)
    if not _by_data(finding):
        if all(math.isfinite(tensor.magnitude) for tensor in finding.case.tensors.values()):
            return finding.kind == Verdict.EXTREMAL  # A parameter or a constant overflows a step.
        # An overflow that meets an input's opposite infinity.
        infinite = "non-finite=inf" in finding.keys(Axis.PATH) and math.isinf(worst.exact)
        return infinite and finding.case.dtype == "float16" and math.isnan(worst.actual)
    if not math.isfinite(worst.actual):
        # From many ordinary values, an infinity is news, unless the result is nearly one.
        edge = abs(worst.exact) > (1 - _SLIGHT) * DTYPES[finding.case.dtype].largest
        return finding.case.size < _MANY or edge
    near = abs(worst.actual - worst.exact) < _SLIGHT * abs(worst.exact)
    tiny = abs(worst.exact) < DTYPES["float16"].smallest_normal ** 0.5
    lost = worst.actual == 0 and (tiny or finding.output.startswith("grad_"))
    subnormal = bool((_magnitudes(finding) < DTYPES[finding.case.dtype].smallest_normal).any())
    explained = near or lost or subnormal or _out_of_range(finding)
    return "values" in finding.keys(Axis.DATA) and explained


def _dies(a: Finding, b: Finding) -> bool | None:
    """Corrupt memory ends in a crash or an exception, whichever layout or format led there."""
    kinds = {a.kind, b.kind}
    if Verdict.CRASH not in kinds or not kinds <= {Verdict.CRASH, Verdict.ERROR}:
        return None
    # An op that commutes hands either sparse operand to one kernel.
    first, second = (
        sorted(t.name.rpartition(".")[2] for t in f.triggers if t.axis == Axis.PATH) for f in (a, b)
    )
    return _one_needs_no_more(a, b) if first and first == second else None


def _raises(a: Finding, b: Finding) -> bool | None:
    if Verdict.ERROR not in (a.kind, b.kind):
        return None
    first, second = (f.keys(Axis.PATH, Axis.MODE) for f in (a, b))
    one_message = gist(a.comparison.problem) == gist(b.comparison.problem)
    return a.kind == b.kind and (one_message or bool(a.keys(Axis.PATH) and first == second))


def _computes_in_the_narrower_dtype(a: Finding, b: Finding) -> bool | None:
    """How grave that is depends on the pair of dtypes."""
    mixed = all(f.comparison.worst and "mixed dtypes" in f.keys(Axis.ARGUMENT) for f in (a, b))
    return _one_needs_no_more(a, b) if mixed else None


def _computes_in_16_bits(a: Finding, b: Finding) -> bool | None:
    return _one_needs_no_more(a, b) if _held_in_16_bits(a) and _held_in_16_bits(b) else None


def _outgrows_float16(a: Finding, b: Finding) -> bool | None:
    """A sum that is held in float16 overflows, by many terms or by large ones."""
    both = all(
        f.case.dtype == "float16" and NARROW in _path(f) and _by_data(f) and _overflowed(f)
        for f in (a, b)
    )
    return True if both and _one_needs_no_more(a, b) else None


def _leaves_the_range(a: Finding, b: Finding) -> bool | None:
    """A formula that overflows in a step also underflows there, in float32 and float64 alike."""
    both = _out_of_range(a) and _out_of_range(b)
    return _one_needs_no_more(a, b) if both and NARROW not in _path(a) ^ _path(b) else None


def _overflows_in_every_dtype(a: Finding, b: Finding) -> bool | None:
    """A step that overflows float32 near its largest number does so in float16 near its own."""
    both = all(_by_data(f) and not math.isfinite(_worst(f).actual) for f in (a, b))
    narrow, wide = sorted((a, b), key=lambda finding: NARROW not in _path(finding))
    edge = abs(_worst(wide).exact) > _SLIGHT * DTYPES[wide.case.dtype].largest
    alike = both and _held_in_16_bits(narrow) and (edge or _out_of_range(wide))
    return True if alike and _one_needs_no_more(a, b) else None


def _drifts(a: Finding, b: Finding) -> bool | None:
    """A long sum in one order drifts in float32 and float64 alike."""
    long = all(f.kind == Verdict.IMPRECISE and "size" in f.keys(Axis.DATA) for f in (a, b))
    return _one_needs_no_more(a, b) if long and NARROW not in _path(a) ^ _path(b) else None


def _loses_digits(a: Finding, b: Finding) -> bool | None:
    """A formula that loses a few digits on some values does so in float32 and float64 alike."""
    slight = all(_by_data(f) and (f.kind == Verdict.IMPRECISE or not f.glaring) for f in (a, b))
    alike = a.kind == b.kind and a.keys(Axis.MODE, Axis.DATA) == b.keys(Axis.MODE, Axis.DATA)
    return True if slight and alike and _path(a) ^ _path(b) == {"dtype=float64"} else None


def _mishandles_nan_and_infinity(a: Finding, b: Finding) -> bool | None:
    """Both turn into one value, such as a loop's first, or make a NaN, or lose one that is due."""
    special = all("non-finite" in _names(f, Axis.PATH) for f in (a, b))
    apart = {key.partition("=")[0] for key in _path(a) ^ _path(b)}
    if not special or a.kind != b.kind or not apart <= {"non-finite", "layout"}:
        return None
    first, second = _worst(a), _worst(b)
    made = math.isnan(first.actual) and math.isnan(second.actual)
    lost = math.isnan(first.exact) and math.isnan(second.exact)
    alike = made or lost or first.actual == second.actual
    return True if alike and _names(a, Axis.MODE) == _names(b, Axis.MODE) else None


def _differ_in_path(a: Finding, b: Finding) -> bool | None:
    """A fault of layout may need a further layout to reach it."""
    first, second = _path(a), _path(b)
    odd = [{t.detail for t in f.triggers if t.name == "layout"} for f in (a, b)]
    if odd[0] == odd[1]:  # An irregular layout is both permuted and sliced.
        first, second = first - {"layout=irregular"}, second - {"layout=irregular"}
    return None if first == second or (all(odd) and _nested(first, second)) else False


def _differ_in_kind(a: Finding, b: Finding) -> bool | None:
    """But one that overflows on some values is often only wrong on others."""
    if a.kind == b.kind:
        return None
    numeric = {a.kind, b.kind} <= _NUMERICAL and max(a.case.size, b.case.size) < _MANY
    overflows = any(f.kind == Verdict.EXTREMAL and _by_data(f) for f in (a, b))
    return numeric and overflows and _keys(a, Axis.MODE) == _keys(b, Axis.MODE)


def _mild(a: Finding, b: Finding) -> bool | None:
    """Any size, value or number may be what makes a rounding or a special value show."""
    if a.kind == Verdict.IMPRECISE:
        return _keys(a, Axis.MODE) == _keys(b, Axis.MODE)
    alike = a.kind == Verdict.EXTREMAL and _names(a, Axis.MODE) == _names(b, Axis.MODE)
    return True if alike else None


def _differ_in_parameters(a: Finding, b: Finding) -> bool | None:
    if a.comparison.problem.partition(" ")[0] != b.comparison.problem.partition(" ")[0]:
        return False
    first, second = (_keys(f, Axis.MODE, Axis.ARGUMENT) for f in (a, b))
    located = a.keys(Axis.PATH) or (first and second)
    return None if first == second or (located and _nested(first, second)) else False


def _glares_only_when_long(a: Finding, b: Finding) -> bool | None:
    slight, glaring = sorted((a, b), key=lambda finding: finding.glaring)
    longer = glaring.case.size >= 4 * max(slight.case.size, 2) and "size" in glaring.keys(Axis.DATA)
    two = slight.glaring != glaring.glaring and longer and "size" not in slight.keys(Axis.DATA)
    return False if two else None


def _needs(finding: Finding) -> frozenset[str]:
    terms, outputs = edits.extents(finding.case)
    roles = {"terms"} if terms > 1 else {"outputs"} if outputs > 1 else set()
    return finding.keys(Axis.DATA) | roles


def _differ_in_data(a: Finding, b: Finding) -> bool | None:
    """For wrong results that no layout or parameter locates."""
    if a.kind != Verdict.WRONG or a.keys(Axis.PATH, Axis.MODE, Axis.ARGUMENT):
        return None
    if all(math.isnan(_worst(f).actual) for f in (a, b)):
        return None  # The size at which cancellation gives a NaN depends on the values.
    sizes = sorted(max(f.case.size, 4) for f in (a, b))
    similar = sizes[1] <= _SIZE_RATIO * sizes[0] or not (a.shrunk and b.shrunk)
    return similar and _nested(_needs(a), _needs(b))


_RULES: Sequence[Callable[[Finding, Finding], bool | None]] = (
    _dies,
    _raises,
    _computes_in_the_narrower_dtype,
    _computes_in_16_bits,
    _outgrows_float16,
    _leaves_the_range,
    _overflows_in_every_dtype,
    _drifts,
    _loses_digits,
    _mishandles_nan_and_infinity,
    _differ_in_path,
    _differ_in_kind,
    _mild,
    _differ_in_parameters,
    _glares_only_when_long,
    _differ_in_data,
)


def same_fault(a: Finding, b: Finding) -> bool:
    answers = (rule(a, b) for rule in _RULES)
    return a.output == b.output and next((x for x in answers if x is not None), True)


def apart_in_value(problem: Problem, finding: Finding, other: Finding) -> bool:
    """Whether two one-element failures have right results between them, and so are two faults.

    The two ends of the range are one fault, and so are a failure and its mirror image.
    """
    pair, a, b = (finding, other), finding.case, other.case
    if not all(f.kind == Verdict.WRONG and f.keys(Axis.DATA) == {"values"} for f in pair):
        return False
    if any(all(map(sort, pair)) for sort in (_out_of_range, _held_in_16_bits, _through_floats)):
        return False
    if all(f.comparison.excess < _BARELY for f in pair):
        return False
    if not any(math.isfinite(_worst(f).actual) for f in pair):
        return False
    if a.config != b.config or a.size != len(a.inputs) or a.size != b.size:
        return False

    def clear(values: dict[str, Array]) -> bool:
        case = edits.with_numbers(a, values)
        routes = problem.routes(case) if case else []
        # A slight error comes and goes with the rounding, and leaves results near their budget.
        return bool(routes) and all(
            f.kind == Verdict.PASS and (not slight or problem.gone(f)) for f in routes
        )

    slight = not (finding.glaring or other.glaring)
    start, end = ({name: edits.numbers(t) for name, t in c.tensors.items()} for c in (a, b))
    mirrored = {name: np.copysign(values, end[name]) for name, values in start.items()}
    if problem.failing(edits.with_numbers(a, mirrored), may_change=False):
        start = mirrored
    right = sum(
        clear({k: np.sinh(np.arcsinh(start[k]) * t + np.arcsinh(end[k]) * (1 - t)) for k in end})
        for t in np.linspace(0, 1, _BLENDS + 2)[1:-1]
    )
    # A slight error and a glaring one need less of a gap between them than two alike do.
    return right > (1 if finding.glaring != other.glaring else _BLENDS // 2 + slight)
