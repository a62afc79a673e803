"""What a search has compared, and whether that is all that it was asked to."""

from collections import Counter
from dataclasses import dataclass, field, replace

from ulpfuzz.backends.own.serving import Served
from ulpfuzz.campaign.tally import refusal_reason
from ulpfuzz.checking import Outcome
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report.mismatch import unjudged_text
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError

_FAIR_TRIES = 3
"""The search stays away from what has been refused this often, and never accepted."""


@dataclass
class Fuzzed:
    """What a search that found nothing has covered."""

    seed: int
    compared: int = 0
    unsupported: int = 0
    """The cases that the kernel refused."""
    undecided: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    """How often it gave each message."""


def _choices(case: Case) -> list[str]:
    """What the user may have asked for by name, in `dtypes` and `params`."""
    return [f"in {case.dtype}", *(f"with {name}={own!r}" for name, own in case.params.items())]


class Coverage:
    """Whether a search has compared all that it was asked to."""

    def __init__(self, seed: int) -> None:
        self.result = Fuzzed(seed)
        self._drawn = 0
        """The cases that were compared, apart from the example."""
        self._tried: Counter[str] = Counter()
        self._compared: set[str] = set()
        self._undecided: Outcome | None = None

    def count(self, outcome: Outcome, is_example: bool) -> None:
        result = self.result
        self._tried.update(_choices(outcome.case))
        if outcome.verdict == Verdict.UNSUPPORTED:
            result.unsupported += 1
            result.refusals[refusal_reason(outcome.execution.message)] += 1
        elif outcome.verdict == Verdict.UNDECIDED:
            result.undecided += 1
            if self._undecided is None and outcome.of(outcome.output).unjudged:
                self._undecided = replace(outcome, judge=None)
        else:
            result.compared += 1
            self._drawn += not is_example
            self._compared.update(_choices(outcome.case))

    @property
    def _lost(self) -> int:
        return self.result.unsupported + self.result.undecided

    @property
    def _never_compared(self) -> dict[str, int]:
        return {own: count for own, count in self._tried.items() if own not in self._compared}

    @property
    def settled(self) -> bool:
        """Whether it may stop: all that it has met is compared, or has had its tries."""
        tries = [*self._never_compared.values(), *([] if self._drawn else [self._lost])]
        return all(count >= _FAIR_TRIES for count in tries)

    def _missing(self) -> str:
        if not self.result.compared:
            return "nothing was compared"
        if self._lost and not self._drawn:
            return "nothing but the example was compared"
        never = [own for own, count in self._never_compared.items() if count >= _FAIR_TRIES]
        return f"nothing was compared {' or '.join(never)}" if never else ""

    def require_all(self, served: Served) -> None:
        """Raises `UsageError` for what the search has tried and never compared."""
        if not (missing := self._missing()):
            return
        result = self.result
        text = f"{missing}: {result.undecided} cases were undecided"
        text += f", and the kernel refused {result.unsupported}"
        text += "".join(f": {reason}" for reason, _ in result.refusals.most_common(1))
        if outcome := self._undecided:
            text += f"\nIn the first, {unjudged_text(outcome, served.why_in_doubt(outcome.case))}"
        raise UsageError(text)
