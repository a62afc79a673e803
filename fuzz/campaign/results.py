"""All that one run has learnt: its findings, its counts, and how far each searcher has come."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ulpfuzz.backends.kernel_file.backend import KernelFile
from ulpfuzz.backends.kernel_file.contract import Written
from ulpfuzz.findings.known import Standing, Status
from ulpfuzz.findings.registry import Observer, Registry
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner

from .tally import GRADIENTS, Tally

_MOST_BUGS = 10
_MOST_STAND_INS = 3
"""For one turn of a searcher. A case that kills its whole machine must not be tried for ever."""


@dataclass(frozen=True)
class Present:
    """A backend that works here."""

    version: str
    accountable: bool = True
    written: Written = field(default_factory=Written)
    """What the user's own kernels promise."""
    warnings: tuple[str, ...] = ()

    @property
    def own_ops(self) -> tuple[str, ...]:
        return self.written.ops

    def owes(self, op: str, part: str) -> bool:
        """Whether the user wrote a kernel that has to give this output, or `GRADIENTS`."""
        if part == GRADIENTS:
            return op in self.written.backward
        return op in self.written.ops and (op, part) not in self.written.omitted


def described(runner: Runner) -> Present:
    backend, description = runner.backend, runner.description
    written = backend.written(description) if isinstance(backend, KernelFile) else Written()
    warnings = tuple(backend.warnings(description))
    return Present(description.version, backend.accountable, written, warnings)


class Results(Registry):
    """A searcher in another process has a stand-in for this, and can only call its methods."""

    def __init__(self, observer: Observer | None = None, seed: int | None = None) -> None:
        super().__init__(observer)
        self.seed, self.tally = seed, Tally()
        self.backends: dict[str, Present] = {}
        self.ready_after: float | None = None
        """The seconds until the first searcher had started its backends."""
        self.bugs: list[str] = []
        """The tracebacks of ulpfuzz's own failures."""
        self.stopping = False
        self.extra: dict[str, Any] = {}
        """A command's own keys for the summary."""
        self._steps: dict[str, int] = {}
        self._losses: Counter[tuple[str, int]] = Counter()

    @property
    def versions(self) -> dict[str, str]:
        return {name: backend.version for name, backend in self.backends.items()}

    def introduce(self, backends: Mapping[str, Present]) -> None:
        for name in backends.keys() - self.backends.keys():
            for warning in backends[name].warnings:
                self.observer.warned(warning)
        self.backends |= backends
        self.ready_after = self.ready_after or self.age
        self.await_entries(backends)

    def settle(self, id: str, standing: Standing) -> None:
        super().settle(id, standing)
        if standing.status != Status.NOT_RUN:
            entry = self.entries[id]
            name = next(name for name in self.backends if name.lower() == entry.backend.lower())
            self.tally.backends[name]["compared"] += 1
            if entry.case and entry.case.size:
                self.tally.judged.add((name, entry.op, entry.output))

    def unjudged(self, backend: str) -> list[tuple[str, str]]:
        """The parts of the user's own kernels that were asked for and never judged, by op."""
        lacking = self.tally.asked - self.tally.judged
        owes = self.backends[backend].owes
        return sorted((op, part) for own, op, part in lacking if own == backend and owes(op, part))

    def steps_done(self, searcher: str) -> int:
        return self._steps.get(searcher, 0)

    def may_replace(self, searcher: str) -> bool:
        """Note that a searcher is lost. False if too many were lost at this same turn."""
        self._losses[turn := (searcher, self.steps_done(searcher))] += 1
        return self._losses[turn] <= _MOST_STAND_INS

    def progress(self, searcher: str, steps: int, tally: Tally) -> bool:
        """Add to the run's counts. False once the run should stop."""
        self._steps[searcher] = steps
        self.tally.add(tally)
        return not self.stopping

    def failed(self, searcher: str, case: Case | None, trace: str) -> None:
        """ulpfuzz itself failed: on a case, or else on the entry that the searcher had taken."""
        if entry := self.taken.get(searcher):
            case = entry.case
            self.settle(entry.id, Standing.not_run("ulpfuzz itself failed on its case"))
        place = case and self.observer.set_aside("internal", case)
        self.bugs.append(trace + f"on the case {place}" * bool(place))
        self.stopping |= len(self.bugs) >= _MOST_BUGS
