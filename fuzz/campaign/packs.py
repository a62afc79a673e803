"""Screening several configs in one compile, which takes far less time than one compile each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ulpfuzz.checking import Outcome, outcomes_of
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner

_MOST_MEMBERS, _MOST_WORK = 16, 1 << 17


@dataclass(frozen=True)
class Member:
    cases: Sequence[Case]
    """One config."""
    random: bool


Screened = tuple[Member, list[Judge], list[Outcome] | None]
"""A member has no outcomes if it must be run alone."""


class Packs:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._members: defaultdict[int, list[Member]] = defaultdict(list)
        """By their count of threads, of which one program has only one."""
        self._room: defaultdict[int, int] = defaultdict(lambda: 2)
        """It grows, so that a short run has results too."""

    def takes(self, case: Case) -> bool:
        return not case.of_kernel and case.work <= _MOST_WORK and self._runner.backend.packs(case)

    def add(self, member: Member, max_ulp: float | None) -> Iterator[Screened]:
        """If that fills its pack, the pack runs."""
        threads = member.cases[0].threads
        self._members[threads].append(member)
        if len(self._members[threads]) < self._room[threads]:
            return iter(())
        self._room[threads] = min(2 * self._room[threads], _MOST_MEMBERS)
        return self._screened(self._members.pop(threads), max_ulp)

    def _screened(self, members: Sequence[Member], max_ulp: float | None) -> Iterator[Screened]:
        """A pack that raises or crashes is halved, until the member at fault is alone."""
        runner, count = self._runner, len(members)
        found = runner.execute_pack([member.cases for member in members]) if count > 1 else None
        if found is None and count > 1:
            yield from self._screened(members[: count // 2], max_ulp)
            yield from self._screened(members[count // 2 :], max_ulp)
            return
        for position, member in enumerate(members):
            judges = Judge.of_batch(member.cases, max_ulp)
            runs = [[run] for run in found[position]] if found else None
            yield member, judges, outcomes_of(runner, judges, runs) if runs else None
