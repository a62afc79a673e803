"""What a timed run has time to examine, so that it spends about a quarter of itself on that."""

from dataclasses import dataclass

from .waiting import Stake, Waiting

_GRAVE_SHARE, _MILD_SHARE, _ROUTINE_SHARE = 0.255, 0.24, 0.1
"""Of the searchers' time. Examining and rechecking stop there for what may be a new `high` fault,
for anything else that may be new, and for what is probably nothing new."""
_GRAVE_HEAD_START, _MILD_HEAD_START = 0.25, 0.05
"""Of the run. Most faults come early, so a share may be spent that far ahead."""
_EARLY_SECONDS = 300
"""A longer run has the head start of one this long. It can examine later, and explores first."""
_LATE_SHARE = 0.04
"""Of the time that is left. It is kept for diagnosing the failures that are still to come."""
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
    roomy: bool = True
    """Whether the whole run's share leaves time for further failures, were they sought."""

    @classmethod
    def at(
        cls, elapsed: float, length: float, seats: int, spent: float, owed: float
    ) -> "Allowance":
        """The `seats` have `spent` these seconds, and waiting grave failures are `owed` those.

        A quick diagnosis may run far ahead of the share, but never takes what is owed.
        """
        spent, promised = spent / seats, (spent + owed) / seats
        short = min(_SHORT_SECONDS / seats, _SHORT_SHARE * length)
        roomy = max(promised, short) < _MILD_SHARE * length
        if spent <= _ROUTINE_SHARE * elapsed:
            return cls(roomy=roomy)

        def most(share: float, head_start: float) -> float:
            whole = share * length - _LATE_SHARE * (length - elapsed)
            so_far = share * (elapsed + head_start * min(length, _EARLY_SECONDS))
            return max(min(so_far, whole), short)

        ahead = promised > _MILD_SHARE * elapsed
        if promised < most(_MILD_SHARE, _MILD_HEAD_START):
            return cls(Stake.MILD, ahead=ahead, roomy=roomy)
        examining = Stake.GRAVE if spent < most(_GRAVE_SHARE, _GRAVE_HEAD_START) else None
        if promised < _MILD_SHARE * length:
            return cls(examining, ahead=ahead, roomy=roomy)
        return cls(examining, Stake.GRAVE if spent < _GRAVE_SHARE * length else None, ahead, roomy)

    def covers(self, waiting: Waiting) -> bool:
        """Ahead of the share, nothing slow is done. A repeat then has to be quick, and goes on only
        while grave failures do, which may keep coming for half an hour and must not starve it.
        """
        stake, quick = waiting.stake, waiting.quick
        in_full = self.examining and stake >= self.examining
        if not (in_full or (quick and self.diagnosing and stake >= self.diagnosing)):
            return False
        put_off = waiting.repeats and not (quick and self.examining)
        return not (self.ahead and (waiting.slow or put_off))
