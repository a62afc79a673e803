"""The calls that a worker has made, kept in case a failure depends on them."""

from dataclasses import dataclass, replace

from ulpfuzz.strategies.case import Case

_MOST_CALLS = 4096
_MOST_ELEMENTS = 1 << 22
"""The cases keep their arrays alive."""
_MOST_STRETCHES = 24
"""Each holds about 10 MB."""


@dataclass(frozen=True)
class Past:
    """The calls before one execution. It shares its list with the history, so it costs nothing."""

    _calls: list[tuple[Case, str]]
    _count: int

    @property
    def cases(self) -> list[Case]:
        """From the oldest, each on the route that it took."""
        calls = self._calls[: self._count]
        return [replace(case, route=route or None, repeats=1, after=()) for case, route in calls]


NO_PAST = Past([], 0)


class History:
    def __init__(self) -> None:
        self._calls: list[tuple[Case, str]] = []
        self._elements = 0

    def add(self, case: Case, route: str) -> Past:
        """Note a call, and return those before it."""
        while len(self._calls) >= _MOST_CALLS or self._elements > _MOST_ELEMENTS:
            # A new list, since earlier executions still point into the old one.
            self._calls = self._calls[len(self._calls) // 4 + 1 :]
            self._elements = sum(call.size for call, _ in self._calls)
        self._calls.append((case, route))
        self._elements += case.size
        return Past(self._calls, len(self._calls) - 1)


class Pasts:
    """What a worker had run before each of the latest failures, until that is examined.

    Failures that come together share one stretch of its history. Later in a run they come apart,
    so the limit is on the stretches.
    """

    def __init__(self) -> None:
        self._pasts: dict[Case, Past] = {}

    def keep(self, case: Case, past: Past) -> None:
        self._pasts[case] = past
        while len({id(own._calls) for own in self._pasts.values()}) > _MOST_STRETCHES:
            del self._pasts[next(iter(self._pasts))]

    def take(self, case: Case) -> Past:
        return self._pasts.pop(case, NO_PAST)
