"""Deciding whether two failures are one fault."""

import math
import re
from collections.abc import Collection, Iterable

import numpy as np

from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from . import edits
from .features import Feature, data_features, features
from .finding import Axis, Failure, Finding, gist
from .problem import Problem

_SIZE_RATIO = 32
"""Smallest cases that differ by more than this come from different code paths."""
_BLENDS = 7
_NARROW = "dtype=16-bit"
_NUMERICAL = {Verdict.WRONG, Verdict.IMPRECISE, Verdict.EXTREMAL}


def _by_overflow(finding: Finding) -> bool:
    finite = all(math.isfinite(tensor.magnitude) for tensor in finding.case.tensors.values())
    return finding.kind == Verdict.EXTREMAL and finite


def _narrow(finding: Finding) -> bool:
    return DTYPES[finding.case.dtype].narrow


def _held_in_16_bits(finding: Finding) -> bool:
    """Whether a gradient fails only on some values in 16 bits, at either end of their range."""
    plain = finding.keys(Axis.DTYPE, Axis.PATH, Axis.DATA) == {_NARROW, "values"}
    return plain and finding.output.startswith("grad_")


def canonical(keys: Iterable[str]) -> frozenset[str]:
    # A fault in any order of axes shrinks to either, by the rank that it was found in.
    return frozenset(key.lower().replace("channels_last", "permuted") for key in keys)


def _path(finding: Finding) -> frozenset[str]:
    keys = canonical(finding.keys(Axis.DTYPE, Axis.PATH))
    # An op that commutes hands either sparse operand to one kernel.
    return (
        frozenset(key.rpartition(".")[2] for key in keys) if finding.kind == Verdict.CRASH else keys
    )


def _one_stand_in(a: Finding, b: Finding) -> bool:
    """Whether a NaN and an infinity both give way to one finite value, such as a loop's first."""
    first, second = a.comparison.worst, b.comparison.worst
    extremes = _path(a) ^ _path(b) == {"non-finite=nan", "non-finite=inf"}
    return bool(extremes and first and second and first.actual == second.actual)


def _nested(a: frozenset[str], b: frozenset[str]) -> bool:
    return a <= b or b <= a


def _names(finding: Finding, *axes: Axis) -> frozenset[str]:
    """Of its triggers, without their values, and without which input is sparse."""
    return frozenset(t.name.rpartition(".")[2] for t in finding.triggers if t.axis in axes)


def _one_layout_more(a: Finding, b: Finding) -> bool:
    """Whether one is the other's fault of layout, in a case that needs more to reach it."""
    fewer = min(a, b, key=lambda finding: len(_path(finding)))
    return "layout" in _names(fewer, Axis.PATH) and _nested(_path(a), _path(b))


def _needs(finding: Finding) -> frozenset[str]:
    terms, outputs = edits.extents(finding.case)
    roles = {"terms"} if terms > 1 else {"outputs"} if outputs > 1 else set()
    return finding.keys(Axis.DATA) | roles


def same_fault(a: Finding, b: Finding) -> bool:
    """Compare two shrunk findings of one backend and op."""
    if a.output != b.output:
        return False
    if {a.kind, b.kind} == {Verdict.CRASH, Verdict.ERROR}:  # Corrupt memory may end in either.
        return bool(a.keys(Axis.PATH)) and _path(a) == _path(b)
    if Verdict.ERROR in (a.kind, b.kind):
        one_path = a.keys(Axis.PATH) and a.keys(Axis.PATH, Axis.MODE) == b.keys(
            Axis.PATH, Axis.MODE
        )
        one_message = gist(a.comparison.problem) == gist(b.comparison.problem)
        return a.kind == b.kind and bool(one_path or one_message)
    kinds = {a.kind, b.kind}
    if _held_in_16_bits(a) and _held_in_16_bits(b) and kinds == {Verdict.WRONG}:
        return a.keys(Axis.MODE) == b.keys(Axis.MODE)
    # An accumulator that is too narrow both rounds and overflows.
    overflows = (_by_overflow(a) or _by_overflow(b)) and kinds <= _NUMERICAL
    # But an infinity from many ordinary values is news beside a rounding.
    long = any(_by_overflow(f) and "size" in f.keys(Axis.DATA) for f in (a, b))
    if len(kinds) > 1 and (not overflows or (long and Verdict.IMPRECISE in kinds)):
        return False
    if kinds == {Verdict.IMPRECISE} and _narrow(a) and _narrow(b):
        # A kernel that rounds to 16 bits on its plain path shows that on the others too.
        return _nested(*(_names(f, Axis.PATH, Axis.MODE) for f in (a, b)))
    if (overflows or kinds == {Verdict.IMPRECISE}) and _NARROW not in _path(a) ^ _path(b):
        # A long sum drifts, and a product overflows, in float32 and float64 alike.
        by_data = all(
            "non-finite" not in _names(f, Axis.PATH) and f.keys(Axis.DATA) for f in (a, b)
        )
        if by_data and (overflows or all("size" in f.keys(Axis.DATA) for f in (a, b))):
            return _nested(*(_names(f, Axis.PATH, Axis.MODE) for f in (a, b)))
    if not (_path(a) == _path(b) or _one_stand_in(a, b) or _one_layout_more(a, b)):
        return False
    if overflows or Verdict.IMPRECISE in kinds:
        return a.keys(Axis.MODE) == b.keys(Axis.MODE)
    if kinds == {Verdict.EXTREMAL} and _names(a, Axis.MODE) == _names(b, Axis.MODE):
        return True
    if a.comparison.problem.partition(" ")[0] != b.comparison.problem.partition(" ")[0]:
        return False
    first, second = (f.keys(Axis.MODE, Axis.ARGUMENT) for f in (a, b))
    located = bool(a.keys(Axis.PATH) or (first and second))
    if first != second and not (located and _nested(first, second)):
        return False
    slight, glaring = sorted((a, b), key=lambda finding: finding.glaring)
    longer = glaring.case.size >= 4 * max(slight.case.size, 2) and "size" in glaring.keys(Axis.DATA)
    if slight.glaring != glaring.glaring and longer and "size" not in slight.keys(Axis.DATA):
        return False
    if located or a.kind != Verdict.WRONG:
        return True
    if all(f.comparison.worst and math.isnan(f.comparison.worst.actual) for f in (a, b)):
        return True  # The size at which cancellation gives a NaN depends on the values.
    sizes = sorted(max(f.case.size, 4) for f in (a, b))
    similar = sizes[1] <= _SIZE_RATIO * sizes[0] or not (a.shrunk and b.shrunk)
    return similar and _nested(_needs(a), _needs(b))


def apart_in_value(problem: Problem, finding: Finding, other: Finding) -> bool:
    """Whether two one-element failures have right results between them, and so are two faults."""
    a, b = finding.case, other.case
    if not all(
        f.kind == Verdict.WRONG and f.keys(Axis.DATA) == {"values"} for f in (finding, other)
    ):
        return False
    worst = [f.comparison.worst for f in (finding, other)]
    if not any(element and math.isfinite(element.actual) for element in worst):
        return False  # The two ends of the range, overflowing and underflowing.
    if a.config != b.config or a.size != len(a.inputs) or a.size != b.size:
        return False
    ends = {
        name: (edits.numbers(t), edits.numbers(b.tensors[name])) for name, t in a.tensors.items()
    }
    right = 0
    for share in np.linspace(0, 1, _BLENDS + 2)[1:-1]:
        blend = {
            name: np.sinh(np.arcsinh(x) * share + np.arcsinh(y) * (1 - share))
            for name, (x, y) in ends.items()
        }
        case = edits.with_numbers(a, blend)
        right += case is not None and all(f.kind == Verdict.PASS for f in problem.routes(case))
    # A slight error and a glaring one need less of a gap between them than two alike do.
    unlike = finding.glaring != other.glaring
    return right > (1 if unlike else _BLENDS // 2)


def shared_triggers(
    failure: Failure, finding: Finding, strided: Collection[str] = ()
) -> list[list[Feature]] | None:
    """For each trigger of a finding, an unshrunk failure's features of that sort.

    None if the failure lacks one, and so is not that finding. `strided` names the inputs, beside
    the finding's own, whose layout is known to cause it.
    """
    if (failure.output, failure.kind) != (finding.output, finding.kind):
        return None
    if failure.kind == Verdict.ERROR:
        return [] if gist(failure.comparison.problem) == gist(finding.comparison.problem) else None
    if failure.kind == Verdict.WRONG and failure.glaring != finding.glaring:
        return None  # A slight error beside a glaring one is worth shrinking to find out.
    rounding = finding.kind == Verdict.IMPRECISE
    present = features(failure.case) + ([] if rounding else data_features(failure.case))
    shared = []
    for trigger in finding.triggers:
        if trigger.axis == Axis.VARIANT:
            continue
        if trigger.name == "route" or (rounding and trigger.axis in (Axis.DATA, Axis.ARGUMENT)):
            continue
        # Shrinking makes layouts and storages plainer, so any of them may stand for the finding's.
        exact = trigger.axis != Axis.PATH or trigger.name == "non-finite"
        alike = [
            f
            for f in present
            if f.trigger.name == trigger.name and (not exact or f.trigger.key == trigger.key)
        ]
        if trigger.name == "layout":
            alike = [f for f in alike if f.subject == trigger.detail or f.subject in strided]
        if not alike:
            return None
        shared.append(alike)
    return shared


def cause(finding: Finding) -> str:
    """A name that findings share when one cause is likely: across ranks, outputs and dtypes."""
    kin = re.sub(r"\dd$", "", finding.case.op)
    if finding.kind == Verdict.IMPRECISE and _NARROW in finding.keys(Axis.DTYPE):
        return f"{finding.backend} rounds to 16 bits within {finding.case.spec.family} ops"
    keys = sorted(canonical(finding.keys(Axis.PATH, Axis.MODE)))
    return " ".join([finding.backend, kin, finding.kind, *keys])


def better(a: Finding, b: Finding) -> bool:
    """Whether `a` should replace `b` as the example of a fault that both show."""
    if b.ceiling is not None:
        # Other values move an error by any factor. Only a slight one that turns glaring is news.
        worse = a.kind == Verdict.WRONG and a.glaring and not b.glaring
        return (worse and a.error_ulps > b.ceiling) or (a.kind == Verdict.CRASH != b.kind)

    def cost(finding: Finding) -> tuple[object, ...]:
        case, slight = finding.case, finding.kind == Verdict.WRONG and not finding.glaring
        unfinished = not finding.shrunk, not finding.searched
        flaws = not finding.reproduced, finding.kind.rank, slight, *unfinished
        # A strided parameter is a likelier sight in a real model than a strided buffer.
        obscure = sum(t.detail in case.spec.without_gradient for t in finding.triggers)
        return (
            *flaws,
            obscure,
            sum(t.axis != Axis.VARIANT for t in finding.triggers),
            max(case.size, 4).bit_length(),
        )

    return cost(a) < cost(b)


def flags(case: Case) -> frozenset[str]:
    modes = (f.trigger.key for f in features(case) if f.trigger.axis == Axis.MODE)
    return frozenset(modes) - {"gradients"}


def bucket(failure: Failure, fine: bool) -> tuple[object, ...]:
    """Failures in one bucket are probably one fault."""
    case = failure.case
    firm = [f for f in features(case) if f.trigger.axis in (Axis.PATH, Axis.MODE)]
    paths = frozenset(f.trigger.name + f.subject for f in firm)
    coarse = case.op, failure.output, failure.kind, failure.glaring, DTYPES[case.dtype].narrow
    if not fine:
        return *coarse, paths - {"gradients", "keepdim"}
    source = next(iter(case.inputs.values())).data
    return *coarse, case.size.bit_length() // 4, getattr(source, "distribution", None)
