"""Running the same bytes in two environments, and naming what changed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from ulpfuzz.arithmetic.ulp import furthest_apart
from ulpfuzz.checking import Failure, Outcome, check, differing
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.runner import Runner


class Change(StrEnum):
    REGRESSED = "regressed"
    FIXED = "fixed"
    SUPPORT = "changed support"
    KERNEL = "changed kernel"
    BITS = "changed bits"
    UNSTEADY = "unsteady"
    """It differs from run to run in one environment, so a difference between two says nothing."""


@dataclass(frozen=True)
class Difference:
    change: Change
    old: Failure
    new: Failure
    """The two results for the output that changed, whether or not they fail."""
    apart_ulps: float = 0


def _verdict_change(old: Verdict, new: Verdict) -> Change | None:
    if new.failed and new.rank < old.rank:
        return Change.REGRESSED
    if old.failed and new.within_budget:
        return Change.FIXED
    return Change.SUPPORT if (old == Verdict.UNSUPPORTED) != (new == Verdict.UNSUPPORTED) else None


def _between(old: Outcome, new: Outcome) -> Iterator[Difference]:
    """At most one of each sort."""
    pairs = [(Failure(old, name), Failure(new, name)) for name in old.case.outputs]
    changed = {_verdict_change(a.kind, b.kind): (a, b) for a, b in reversed(pairs)}
    yield from (Difference(change, *pair) for change, pair in changed.items() if change)
    first, second = old.execution, new.execution
    if not first.outputs or not second.outputs:
        return
    assert first.program and second.program
    if (set(first.kernels), first.program.storage) != (set(second.kernels), second.program.storage):
        yield Difference(Change.KERNEL, *pairs[0])
    for name in differing(first, second):
        if old.of(name).verdict.within_budget and new.of(name).verdict.within_budget:
            apart = furthest_apart(second.outputs[name][0], *first.outputs[name])
            yield Difference(Change.BITS, Failure(old, name), Failure(new, name), apart)
            return


def differences(old: Runner, new: Runner, judge: Judge) -> tuple[list[Outcome], list[Difference]]:
    """The new environment's outcomes, and what differs from the old one's on each route."""

    def attempt() -> tuple[list[Outcome], list[Difference]]:
        before, after = check(old, judge), check(new, judge)
        return after, [d for pair in zip(before, after, strict=True) for d in _between(*pair)]

    def gist(found: Difference) -> tuple[object, ...]:
        return found.change, found.new.outcome.execution.route, found.new.output, found.apart_ulps

    outcomes, found = attempt()
    if not found:
        return outcomes, []
    old.refresh()
    new.refresh()
    again = set(map(gist, attempt()[1]))
    return outcomes, [d if gist(d) in again else replace(d, change=Change.UNSTEADY) for d in found]
