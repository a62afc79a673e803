"""A time limit for work that no runner's deadline reaches: an import, or a large reference."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Rang(BaseException):
    """No `except Exception` on the way may take it for a failure."""


def _ring(number: int, frame: object) -> None:
    raise _Rang


@contextmanager
def abandoned_at(deadline: float) -> Iterator[None]:
    """Leave the block at that time on the monotonic clock. Its runners cannot be used again."""
    before = signal.signal(signal.SIGALRM, _ring)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 1e-3))
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Rang:
        pass
    finally:
        signal.signal(signal.SIGALRM, before)
