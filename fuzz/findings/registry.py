"""A run's findings, each with its id and its status against the known list."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case

from .finding import Finding
from .identity import group, label
from .known import Entry, Standing, Status
from .links import shared_triggers

_UNCONFIRMED_SAVED = 20
_UNCONFIRMED_LISTED = 1000

Spot = tuple[str, str, str] | None
"""A backend, an op and an output. None stands for any."""


def _is_at(entry: Entry, at: Spot) -> bool:
    return at is None or (entry.backend.lower(), entry.op, entry.output) == (at[0].lower(), *at[1:])


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, or the first of name-2, name-3, ... that is not taken."""
    numbered = (f"{name}-{n}" for n in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


class Observer:
    """Is told of what should be saved or shown at once. This one does neither."""

    def recorded(self, id: str, standing: Standing, news: bool) -> None:
        """A standing has changed. It is `news` the first time that it can fail a build."""

    def set_aside(self, reason: str, case: Case) -> str:
        """Keep a case that is no finding, and return where."""
        return ""

    def warned(self, warning: str) -> None:
        pass


class Registry:
    def __init__(self, observer: Observer | None = None) -> None:
        self.observer, self._start = observer or Observer(), time.monotonic()
        self.standings: dict[str, Standing] = {}
        self.entries: dict[str, Entry] = {}
        self.hits: Counter[str] = Counter()
        self.notes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """What a finding's entry in the summary says of the run, and not of its case."""
        self.doubts: list[dict[str, Any]] = []
        """The failures that did not recur."""
        self.taken: dict[str, Entry] = {}
        """The entry whose case each searcher is replaying."""
        self._waiting: dict[str, Entry] = {}
        self._open: dict[tuple[str, str, str], Finding] = {}

    @property
    def age(self) -> float:
        return time.monotonic() - self._start

    @property
    def news(self) -> int:
        """The number of groups that are new or worse."""
        found = (standing.finding for standing in self.standings.values() if standing.status.news)
        return len({group(finding) for finding in found if finding})

    def expect(self, entries: Sequence[Entry], selected: Callable[[Entry], bool]) -> None:
        """Take a known list. The cases of the `selected` entries are to be replayed."""
        for entry in entries:
            if not selected(entry):
                why = "its op or dtype was left out"
            elif entry.case is None:
                why = "it has no case, and no finding matched it"
            else:
                why = "its backend was not run"
                self._waiting[entry.id] = entry
            self.entries[entry.id], self.standings[entry.id] = entry, Standing.not_run(why)

    def _waiting_for(self, backends: Collection[str]) -> Iterator[Entry]:
        present = {name.lower() for name in backends}
        return (entry for entry in self._waiting.values() if entry.backend.lower() in present)

    def await_entries(self, backends: Collection[str]) -> None:
        for entry in self._waiting_for(backends):
            self.standings[entry.id] = Standing.not_run("the run ended first")

    def next_entry(
        self, backends: Collection[str], searcher: str, shipped: bool = True, at: Spot = None
    ) -> Entry | None:
        """An entry whose case is yet to be replayed. Each goes to one searcher, or its stand-in.

        It may be of the `shipped` list only if that is set, and is `at` that spot.
        """
        waiting = self._waiting_for(backends)
        wanted = (own for own in waiting if (shipped or not own.shipped) and _is_at(own, at))
        if searcher not in self.taken and (entry := next(wanted, None)):
            self.taken[searcher] = self._waiting.pop(entry.id)
        return self.taken.get(searcher)

    def unsettled(self, at: Spot = None) -> bool:
        """Whether a searcher is replaying an entry at this spot, or else one of the user's own."""
        return any(_is_at(own, at) if at else not own.shipped for own in self.taken.values())

    def settle(self, id: str, standing: Standing) -> None:
        self.taken = {searcher: e for searcher, e in self.taken.items() if e.id != id}
        self.hits[id] += standing.finding is not None
        self._record(id, standing)

    def findings(self, backend: str, op: str) -> dict[str, Finding]:
        found = ((id, standing.finding) for id, standing in self.standings.items())
        return {id: f for id, f in found if f and (f.backend, f.case.op) == (backend, op)}

    def count(self, backend: str, cause: str) -> int:
        """Of a backend's findings with this cause."""
        found = (standing.finding for standing in self.standings.values() if standing.finding)
        return sum(f.backend == backend and f.cause.name == cause for f in found if f.cause)

    def _entry_for(self, finding: Finding) -> Entry | None:
        """Among those whose own case has not shown their fault, and so cannot tell faults apart."""
        for id, entry in self.entries.items():
            standing = self.standings[id]
            own = standing.finding if entry.case else None
            # Corrupt memory need not crash every time.
            shown = own and (entry.kind != Verdict.CRASH or own.kind == Verdict.CRASH)
            if standing.status == Status.FIXED or shown:
                continue
            if entry.describes(finding):
                return entry
        return None

    def add(self, finding: Finding, seen: int) -> str | None:
        """Record a new finding, unless its op has more than the `seen` it was compared with."""
        if len(self.findings(finding.backend, finding.case.op)) != seen:
            return None
        id, standing = free_name(label(finding), self.standings), Standing(Status.NEW, "", finding)
        if entry := self._entry_for(finding):
            id = entry.id if self.standings[entry.id].finding is None else id
            self.entries[id], standing = entry, entry.for_other_cases.status_of(finding)
        self.hits[id] += 1
        self.notes[id].setdefault("found_after", round(self.age, 1))
        self._record(id, standing)
        return id

    def hit(self, id: str, better: Finding | None = None) -> None:
        """Count a failure towards a finding. It may be a `better` example."""
        self.hits[id] += 1
        if better is None:
            return
        old = self.standings[id]
        if not old.status.news:
            self._record(id, self.entries[id].status_of(better))
        elif old.status == Status.NEW:
            self._record(id, replace(old, finding=better))
        elif note := self.entries[id].worsened(better):
            self._record(id, Standing(Status.WORSE, note, better))

    def used_by(self, id: str, network: str) -> None:
        """Note that a finding shows on a config of this model."""
        standing = self.standings[id]
        if (finding := standing.finding) and network not in finding.networks:
            finding = replace(finding, networks=(*finding.networks, network))
            self.standings[id] = replace(standing, finding=finding)

    def _record(self, id: str, standing: Standing) -> None:
        old, finding = self.standings.get(id), standing.finding
        if finding and old and old.finding:
            finding = replace(finding, networks=old.finding.networks)
        self.standings[id] = replace(standing, finding=finding)
        news = standing.status.news and not (old and old.status.news)
        self.observer.recorded(id, self.standings[id], news)
        if finding:  # They are saved, and may be large.
            self.standings[id] = replace(standing, finding=replace(finding, files=None))

    def open(self, finding: Finding) -> None:
        """Hold a failure while it is looked into, in case that never comes to an end."""
        self._open[finding.place] = finding

    def close(self, place: tuple[str, str, str]) -> None:
        self._open.pop(place, None)

    def record_open(self) -> None:
        """At the end of a run, report the failures that are still held, as they stand."""
        while self._open:
            _, finding = self._open.popitem()
            known = self.findings(finding.backend, finding.case.op)
            alike = (id for id, old in known.items() if shared_triggers(finding, old) is not None)
            if id := next(alike, None):
                self.hit(id)
            else:
                self.add(finding, len(known))

    def unconfirmed(self, backend: str, case: Case, kind: Verdict) -> None:
        entry: dict[str, Any] = {"backend": backend, "op": case.op, "kind": kind}
        if len(self.doubts) < _UNCONFIRMED_SAVED:
            entry["case"] = self.observer.set_aside("unconfirmed", case)
        if len(self.doubts) < _UNCONFIRMED_LISTED:
            self.doubts.append(entry)
