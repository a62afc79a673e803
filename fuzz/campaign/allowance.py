"""What a timed run has time to examine, so that it spends about a quarter of itself on that."""

from dataclasses import dataclass

from .waiting import Stake, Waiting

_GRAVE_SHARE, _MILD_SHARE, _ROUTINE_SHARE = 0.255, 0.24, 0.1
"""Of the searchers' time. Examining and rechecking stop there for what may be a new `high` fault,
for anything else that may be new, and for what is probably nothing new."""
_SHORT_SECONDS, _SHORT_SHARE = 30, 0.6
"""A short run may spend more, since one finding takes seconds."""


@dataclass(frozen=True)
class Allowance:
    """By default, there is time for everything."""

    examining: Stake | None = Stake.ROUTINE
    diagnosing: Stake | None = Stake.ROUTINE
    """For each, the least stake for which there is time now, if any."""
    ahead: bool = False
    """Whether more than the share so far is spent."""

    @classmethod
    def at(
        cls, elapsed: float, length: float, seats: int, spent: float, owed: float
    ) -> "Allowance":
        """The `seats` have `spent` these seconds, and waiting grave failures are `owed` those.

        A quick diagnosis may run far ahead of the share, but never takes what is owed.
        """
        spent, promised = spent / seats, (spent + owed) / seats
        if spent <= _ROUTINE_SHARE * elapsed:
            return cls()
        short = min(_SHORT_SECONDS / seats, _SHORT_SHARE * length)

        ahead = promised > _MILD_SHARE * elapsed
        if promised < max(_MILD_SHARE * elapsed, short):
            return cls(Stake.MILD, ahead=ahead)
        examining = Stake.GRAVE if spent < max(_GRAVE_SHARE * elapsed, short) else None
        if promised < _MILD_SHARE * length:
            return cls(examining, ahead=ahead)
        return cls(examining, Stake.GRAVE if spent < _GRAVE_SHARE * length else None, ahead)

    def covers(self, waiting: Waiting) -> bool:
        if self.ahead and not waiting.may_borrow:
            return False
        limits = (self.examining, self.diagnosing) if waiting.quick else (self.examining,)
        return any(least and waiting.stake >= least for least in limits)
