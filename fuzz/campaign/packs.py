"""Screening several configs in one compile, which takes far less time than one compile each."""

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


class Pack:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._members = runner, list[Member]()
        self._room = 2
        """It grows, so that a short run has results too."""

    def takes(self, case: Case) -> bool:
        return not case.of_kernel and case.work <= _MOST_WORK and self._runner.backend.packs(case)

    def add(self, member: Member) -> bool:
        """Whether the pack is now full."""
        self._members.append(member)
        return len(self._members) >= self._room

    def screened(self, max_ulp: float | None) -> Iterator[Screened]:
        """Run the pack, and empty it."""
        members, self._members = self._members, []
        self._room = min(2 * self._room, _MOST_MEMBERS)
        return self._screened(members, max_ulp)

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
