"""What a fault does to ordinary values, which can make it `high` however mild its own case is.

A shrunk case sits at the edge of its fault: a sum that drops every column past 64 loses one term of
65. So the call is made again on normal values, at larger sizes and in other configs of its op.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from ulpfuzz.checking import Failure, check
from ulpfuzz.generation.kernels import KernelDraws
from ulpfuzz.oracle.grading import is_ordinary, largest_ordinary, lowest_mask
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.choices import Choices
from ulpfuzz.strategies.draw import LONGEST, draw_case
from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.storage import DENSE
from ulpfuzz.workers.keeper import OutOfTime
from ulpfuzz.workers.runner import Runner

from .causes import HIGH, SHARED, fits
from .causes.cause import Cause
from .finding import Finding
from .severity import severity

_SPOILT_BUDGETS, _SPOILT_SHARE = 3, 1 / 50
"""A failing output is spoilt if its errors as a whole exceed that many budgets, or that share of
its values. A few extra roundings, or a tail that cancels, stay below both."""
_GROSS = 1 / 32
"""Of an element's right value, or of the output's typical one if that is larger."""
_RUINED = 1 / 4
_FEWEST_ELEMENTS, _ROOMY = 64, 16
_MOST_ELEMENTS, _MOST_WORK = 1 << 14, 1 << 18
"""Beyond these, the reference takes more than a few hundredths of a second."""
_MOST_HELD = 1 << 22
"""Of a larger case, only the sampled elements are looked at, and it is not run again."""
_DRAWS, _MOST_COUNTED = 96, 24
_LEAD, _COMPILED_LEAD = 5, 2
"""Counting stops once the spoilt cases, or the others, are this far ahead."""


@dataclass(frozen=True)
class _Damage:
    spoilt: bool = False
    lost: bool = False
    """Whether it gives NaN or infinity for a number, or NaN for a mask."""
    off_by: float = 0
    """The largest failing error, on the scale of `_GROSS`."""
    overall: float = 0
    """The typical error, as a share of the typical value."""

    @property
    def gross(self) -> bool:
        return self.lost or self.off_by >= _GROSS

    def __str__(self) -> str:
        if self.lost:
            return "gives NaN or infinity"
        share = max(self.off_by, self.overall)
        return f"is off by {share:.0%}" if share <= 1 else "is off by more than its value"


def _elements(failure: Failure, traits: frozenset[str]) -> tuple[Array, Array, Array, Array]:
    """The exact values, the actual ones, their budgets, and which of them fail."""
    outcome, found = failure.outcome, failure.comparison
    actual = outcome.execution.outputs[failure.output][0]
    if actual.size > _MOST_HELD:
        exact, actual, budget = np.array([(e.exact, e.actual, e.budget) for e in found.samples]).T
        return exact, actual, budget, np.ones(exact.shape, bool)
    # A flat budget says what the user wants to see, and not what does harm.
    judge = outcome.judge if outcome.judge and outcome.judge.max_ulp is None else None
    errors = (judge or Judge(failure.case)).errors(failure.output, actual, traits)
    exact, actual = errors.exact.astype(np.float64), errors.actual.astype(np.float64)
    return exact, actual, errors.budget.astype(np.float64), errors.excess > 1


def _typical(values: Array) -> float:
    return math.sqrt(np.square(values).mean()) if values.size else 0


@np.errstate(all="ignore")
def _damage(failure: Failure, traits: frozenset[str]) -> _Damage:
    if not failure.failed or failure.kind == Verdict.NONDETERMINISTIC:
        return _Damage()
    if failure.comparison.worst is None:
        return _Damage(spoilt=True)
    exact, actual, budget, failing = _elements(failure, traits)
    dtype = DTYPES[failure.case.outputs[failure.output].dtype]
    number = (np.abs(exact) <= largest_ordinary(dtype)) & (budget < np.inf)
    lost = (number & ~np.isfinite(actual)) | ((exact == -np.inf) & np.isnan(actual))
    if (failing & lost).any():
        return _Damage(spoilt=True, lost=True, overall=math.inf)
    counted = number & np.isfinite(actual)
    errors, exact, budget = np.abs(actual - exact)[counted], exact[counted], budget[counted]
    scale, allowed = _typical(exact), _SPOILT_BUDGETS * _typical(budget)
    if not scale:  # Where zeros are right, the size of normal values is the only scale.
        scale, allowed = 1, math.inf
    spoilt = _typical(errors) > min(allowed, _SPOILT_SHARE * scale)
    if not (spoilt or failure.kind == Verdict.WRONG):
        return _Damage()
    shares = errors / np.maximum(np.abs(exact), scale)
    off_by = float(shares.max(initial=0, where=failing[counted]))
    return _Damage(spoilt, off_by=off_by, overall=_typical(errors) / scale)


def evident_harm(failure: Failure, traits: frozenset[str]) -> str:
    """The harm that a failure shows as it stands, or an empty string."""
    worst, case = failure.comparison.worst, failure.case
    if failure.outcome.execution.damage:
        return "it also writes to memory that is not its own"
    if worst is None or not failure.failed:
        return ""
    # Beside a mask that is only a very low number, rounding alone can lose the other scores.
    masked = lowest_mask(case) == -math.inf
    if not (masked or not math.isfinite(worst.actual)) or not is_ordinary(case):
        return ""
    forward, _ = failure.outcome.execution.outputs.get("output", (np.zeros(0), ""))
    if not (masked or failure.output == "output" or np.isfinite(forward).all()):
        return ""  # Where the result itself overflows, nobody needs its gradient.
    damage = _damage(failure, traits)
    if masked and damage.gross:
        return f"it {damage} beside a mask"
    return f"it {damage} on ordinary values" if damage.lost else ""


def is_ruined(failure: Failure, traits: frozenset[str]) -> bool:
    """Whether its output as a whole is far off, on ordinary values."""
    return _damage(failure, traits).overall >= _RUINED and is_ordinary(failure.case)


def unmeasured_harm(failure: Failure, traits: frozenset[str]) -> str:
    """Where no further case can be run, one spoilt case has to stand for the others."""
    if evident := evident_harm(failure, traits):
        return evident
    spoilt = failure.kind != Verdict.EXTREMAL and _damage(failure, traits).spoilt
    if spoilt and is_ordinary(failure.case):
        return "it spoils a case of ordinary values, and no others were tried"
    return ""


def suspected_harm(failure: Failure, traits: frozenset[str]) -> str:
    """Of a drawn case. A sum that is far longer than ordinary ones must be gross to count.

    At such a length, any sum that is taken in order drifts beyond its budget.
    """
    long = failure.kind == Verdict.IMPRECISE and edits.extents(failure.case)[0] > _MOST_ELEMENTS
    drifts = long and _damage(failure, traits).overall < _GROSS
    return evident_harm(failure, traits) if drifts else unmeasured_harm(failure, traits)


def _on_normal_values(runner: Runner, failure: Failure, case: Case, seed: int) -> Failure | None:
    """The failure's output in another case. None if that proves nothing."""
    with_values = (
        edits.with_normal_values if DTYPES[case.dtype].floating else edits.with_plain_values
    )
    if (normal := with_values(case, seed)) is None:
        return None
    route = failure.outcome.execution.route or None
    outcomes = check(runner, Judge(replace(normal, route=route, repeats=1)))
    found = min((Failure(own, failure.output) for own in outcomes), key=lambda f: f.kind.rank)
    return found if found.failed or found.kind.within_budget else None


def _lengthened(case: Case, position: int, sizes: Iterable[int], start: Case) -> Case:
    """The dimension at the first of `sizes` that is valid and cheap beside `start`."""
    for size in sizes:
        larger = edits.resized(case, position, size)
        small = larger and larger.size <= max(_MOST_ELEMENTS, 4 * start.size)
        if larger and small and larger.work <= max(_MOST_WORK, 4 * start.work):
            return larger
    return case


def _sizes(case: Case) -> Iterator[Case]:
    """The case with every dimension longer, as it is, and with one of the longest longer."""
    lengths = [dimension.size for dimension in edits.dimensions(case)]
    longest_first = sorted(range(len(lengths)), key=lambda position: -lengths[position])

    def longer(start: Case, position: int, *factors: int) -> Case:
        sizes = [*(factor * lengths[position] for factor in factors), lengths[position] * 3 // 2]
        return _lengthened(start, position, sizes, case)

    grown = case
    for position in longest_first:
        grown = longer(grown, position, max(_ROOMY // max(lengths[position], 1), 4), 2)
    yield grown
    yield case
    for position in longest_first[:2]:
        yield longer(case, position, 64, 16, 4, 2)


def _drawn(runner: Runner, like: Case) -> Iterator[Case]:
    """Dense, contiguous configs of the op in this dtype. They are the same in every run."""
    rng = Random(0)
    draws = KernelDraws(runner.references[like.op], [like.dtype]) if like.traced else None
    for _ in range(_DRAWS):
        if draws is None:
            case = draw_case(
                Choices(rng.randint, LONGEST), like.op, like.dtype, [like.dtype], False
            )
            case = edits.with_gradients(case) if like.grad_output is not None else case
        elif draws.dtypes:
            case = draws.draw(rng).cases[0]
        else:
            return
        if _FEWEST_ELEMENTS <= case.size <= _MOST_ELEMENTS and case.work <= _MOST_WORK:
            tensors = case.tensors.items()
            plain = {k: replace(t, strides=None, offset=0, storage=DENSE) for k, t in tensors}
            yield case.with_tensors(plain, threads=1)


def _share(runner: Runner, failure: Failure, cases: Iterable[Case]) -> tuple[int, int]:
    """How many of the cases are spoilt in the way of the failure, and how many were judged."""
    spoilt = counted = 0
    lead = _COMPILED_LEAD if runner.backend.compiles else _LEAD
    with suppress(UsageError):  # A reference may refuse every draw.
        for seed, case in enumerate(cases):
            if found := _on_normal_values(runner, failure, case, seed):
                alike = (found.kind == Verdict.ERROR) == (failure.kind == Verdict.ERROR)
                spoilt += alike and _damage(found, runner.traits).spoilt
                counted += 1
            if counted == _MOST_COUNTED or abs(2 * spoilt - counted) == lead:
                break
    return spoilt, counted


def _spoils_most(runner: Runner, failure: Failure) -> str:
    case = failure.case
    plain_call = case.snippet and "+" not in case.op and not case.changed_params
    if case.spec.graph and not (case.of_kernel or plain_call):  # No draw would be the same graph.
        return ""
    spoilt, counted = _share(runner, failure, () if plain_call else _drawn(runner, case))
    if not counted:  # The kernel takes so few configs that its own are the ordinary ones.
        spoilt, counted = _share(runner, failure, dict.fromkeys(_sizes(case)))
    if 2 * spoilt > counted:
        return f"it spoils {spoilt} of {counted} ordinary cases in {case.dtype}"
    return ""


def _beyond_rounding(runner: Runner, failure: Failure) -> bool:
    """Rounding is gross only where data happen to cancel: not as a whole, on one set after another.

    The bounds of 16 bits are wide, so a fault of logic may have been put down to rounding.
    """
    others = (_on_normal_values(runner, failure, failure.case, seed) for seed in (1, 2))
    sets = itertools.chain([failure], others)
    return all(own and _damage(own, runner.traits).overall >= _GROSS for own in sets)


def _measured(runner: Runner, failure: Failure, cause: Cause | None) -> str:
    if failure.kind == Verdict.ERROR:
        return _spoils_most(runner, failure)
    if failure.kind == Verdict.EXTREMAL:
        # If it needs its values, whatever fails at another size is another fault.
        again = _on_normal_values(runner, failure, failure.case, 0)
        if not (again and _damage(again, runner.traits).spoilt):
            return ""
    rounds = cause is not None and cause.name in SHARED
    spoils = False
    sizes = itertools.islice(_sizes(failure.case), 1 if rounds else None)
    for case in dict.fromkeys(
        [failure.case] if rounds and failure.case.size > _MOST_ELEMENTS else sizes
    ):
        found = _on_normal_values(runner, failure, case, 0)
        if found is None or found.comparison.worst is None:
            continue
        damage = _damage(found, runner.traits)
        if rounds:
            gross = _beyond_rounding(runner, found)
        else:
            gross = damage.gross and (cause is None or fits(runner, found, cause))
        if gross:
            shape = list(next(iter(found.case.inputs.values())).shape)
            return f"it {damage} on normal values of shape {shape}"
        spoils |= damage.spoilt
    return _spoils_most(runner, failure) if spoils else ""


def with_harm(runner: Runner, finding: Finding, failure: Failure) -> Finding:
    """The finding of this failure, with the harm that makes it `high`, if there is any."""
    harmless = finding.kind in (Verdict.ADVISORY, Verdict.NONDETERMINISTIC)
    if harmless or severity(finding) == HIGH:
        return finding
    if evident := evident_harm(failure, runner.traits):
        return replace(finding, harm=evident)
    if failure.case.size <= _MOST_HELD:
        with suppress(OutOfTime):
            return replace(finding, harm=_measured(runner, failure, finding.cause))
    return replace(finding, harm=unmeasured_harm(failure, runner.traits))
