"""All that one command has learnt: its counts, and its findings with their statuses."""

import itertools
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from ulpfuzz.backends.kernel_file.backend import KernelFile
from ulpfuzz.backends.kernel_file.contract import Written
from ulpfuzz.checking import Failure
from ulpfuzz.findings.examining import Prior
from ulpfuzz.findings.finding import Finding, failing_share
from ulpfuzz.findings.identity import group, is_trait, key, label
from ulpfuzz.findings.known import Entry, Scope, Standing, Status
from ulpfuzz.findings.severity import merit
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner

from .tally import GRADIENTS, Tally

_MOST_BUGS = 10
_UNCONFIRMED_SAVED, _UNCONFIRMED_LISTED = 20, 1000


def now() -> str:
    """A run is stored under its start, and two may start within a millisecond."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, or the first of name-2, name-3, ... that is not taken."""
    numbered = (f"{name}-{n}" for n in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


@dataclass(frozen=True)
class Present:
    """A backend that works here."""

    version: str
    accountable: bool = True
    compiles: bool = False
    written: Written = field(default_factory=Written)
    """What the user's own kernels promise."""
    warnings: tuple[str, ...] = ()
    bases: tuple[str, ...] = ()

    @classmethod
    def of(cls, runner: Runner) -> "Present":
        backend, description = runner.backend, runner.description
        written = backend.written(description) if isinstance(backend, KernelFile) else Written()
        warnings = tuple(backend.warnings(description))
        return cls(
            description.version,
            backend.accountable,
            backend.compiles,
            written,
            warnings,
            backend.bases,
        )

    @property
    def own_ops(self) -> tuple[str, ...]:
        return self.written.ops

    def owes(self, op: str, part: str) -> bool:
        """Whether the user wrote a kernel that has to give this output, or `GRADIENTS`."""
        if part == GRADIENTS:
            return op in self.written.backward
        return op in self.written.ops and (op, part) not in self.written.omitted


@dataclass(frozen=True)
class Hits:
    """Some failing configs, taken together."""

    count: int = 0
    most_failing: int = 0
    most_share: float = 0
    """Of the elements of one output."""
    networks: frozenset[str] = frozenset()
    dtypes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, failure: Failure | Finding) -> "Hits":
        case, failing = failure.case, failure.comparison.failures
        networks = frozenset(filter(None, [case.network]))
        share, dtypes = failing_share(failure), frozenset([case.named_dtype])
        return cls(1, failing, share, networks, dtypes)

    def __add__(self, other: "Hits") -> "Hits":
        return Hits(
            self.count + other.count,
            max(self.most_failing, other.most_failing),
            max(self.most_share, other.most_share),
            self.networks | other.networks,
            self.dtypes | other.dtypes,
        )


@dataclass
class Row:
    """One of `findings` in the summary. An entry whose fault was not seen has no finding."""

    status: Status
    note: str = ""
    finding: Finding | None = None
    entry: Entry | None = None
    hits: Hits = field(default_factory=Hits)
    facts: dict[str, Any] = field(default_factory=dict)
    """What the summary says of the run, and not of the case."""


class Observer:
    """Is told of what should be saved or shown at once. This one does neither."""

    def recorded(self, id: str, row: Row, news: bool) -> None:
        """A row has changed. It is `news` the first time that it can fail a build."""

    def withdrawn(self, id: str) -> None:
        """A row is gone."""

    def set_aside(self, reason: str, case: Case) -> str:
        """Keep a case that is no finding, and return where."""
        return ""

    def warned(self, warning: str) -> None:
        pass


class Results:
    def __init__(self, observer: Observer | None = None, seed: int | None = None) -> None:
        self.observer, self.seed, self.tally = observer or Observer(), seed, Tally()
        self.started, self._start = now(), time.monotonic()
        self.backends: dict[str, Present] = {}
        self.rows: dict[str, Row] = {}
        self.entries: dict[str, Entry] = {}
        self.unchecked: dict[str, Entry] = {}
        """The entries whose cases are yet to be replayed."""
        self.doubts: list[dict[str, Any]] = []
        """The failures that did not recur."""
        self.ready_after: float | None = None
        """The seconds until the first searcher had started its backends."""
        self.bugs: list[str] = []
        """The tracebacks of ulpfuzz's own failures."""
        self.stopping = False
        self.unwritable = ""
        """What could not be written, and why."""
        self.extra: dict[str, Any] = {}
        """A command's own keys for the summary."""
        self._ids: dict[tuple[str, ...], str] = {}

    @property
    def age(self) -> float:
        return time.monotonic() - self._start

    @property
    def versions(self) -> dict[str, str]:
        return {name: backend.version for name, backend in self.backends.items()}

    @property
    def findings(self) -> dict[str, Finding]:
        return {id: row.finding for id, row in self.rows.items() if row.finding}

    @property
    def news(self) -> int:
        """The number of groups that are new or worse."""
        return len({r.facts["group"] for r in self.rows.values() if r.finding and r.status.news})

    def introduce(self, backends: Mapping[str, Present]) -> None:
        for name in backends.keys() - self.backends.keys():
            for warning in backends[name].warnings:
                self.observer.warned(warning)
        self.backends |= backends
        self.ready_after = self.ready_after or self.age
        for entry in self.unchecked.values():
            if self.name_of(entry) and not self.rows[entry.id].finding:
                self.rows[entry.id].note = "there was no time to replay its case"

    def name_of(self, entry: Entry) -> str | None:
        """That of its backend, if it is present."""
        return next((name for name in self.backends if name.lower() == entry.backend.lower()), None)

    def expect(self, entries: Sequence[Entry], selected: Callable[[Entry], bool]) -> None:
        """Take a known list. The cases of the `selected` entries are to be replayed."""
        for entry in entries:
            if not selected(entry):
                why = "its op or dtype was left out"
            elif entry.case is None:
                why = "it has no case, and no finding matched it"
            else:
                why = "its backend was not run"
                self.unchecked[entry.id] = entry
            self.entries[entry.id], self.rows[entry.id] = (
                entry,
                Row(Status.NOT_RUN, why, None, entry),
            )

    def prior(self, backend: str, op: str) -> Prior:
        own = [f for f in self.findings.values() if f.backend == backend and f.examined]
        names = backend, *self.backends[backend].bases
        entries = [e for e in self.entries.values() if any(e.reaches(name, op) for name in names)]
        traits = {
            (bool(found.base), *found.cause.key)
            for found in own
            if found.cause and found.searched and is_trait(found)
        }
        traits |= {
            (shared, entry.cause, entry.subject)
            for entry in entries
            for shared in (False, True)
            if entry.covers == Scope.TRAIT and (shared or entry.bears_on(backend, "", op))
        }
        return Prior([found for found in own if found.case.op == op], entries, frozenset(traits))

    def settle(self, entry: Entry, standing: Standing) -> None:
        """Take what has come of an entry's case."""
        row, finding = self.rows[entry.id], standing.finding
        if standing.status != Status.NOT_RUN and (name := self.name_of(entry)):
            self.tally.backends[name]["compared"] += 1
            if entry.case and entry.case.size:
                self.tally.judged.add((name, entry.op, entry.output))
        if finding:
            self.entries[entry.id] = entry.having_shown(finding)
            self._ids.setdefault(key(finding), entry.id)
            self.count(entry.id, Hits.of(finding))
        if not row.finding or (finding and not row.status.news):
            self._record(entry.id, standing, entry)

    def has_row(self, finding: Finding) -> bool:
        return key(finding) in self._ids

    def has_entry(self, finding: Finding) -> bool:
        return self._standing(finding)[1] is not None

    def withdraw(self, id: str) -> None:
        """A failure was reported as it stood, and examining has put it elsewhere."""
        if (finding := self.rows[id].finding) and not finding.examined:
            del self.rows[id], self._ids[key(finding)]
            self.observer.withdrawn(id)

    def file(self, finding: Finding, again: bool = False) -> str:
        """Give a finding its row, where it is the example if it is the best so far.

        A failure that stands unexamined gives way to an examined one, and to itself `again`.
        """
        standing, entry = self._standing(finding)
        if (id := self._ids.get(key(finding))) is None:
            own = entry and entry.is_in_place_of(finding)
            vacant = entry and own and self.rows[entry.id].finding is None
            id = entry.id if entry and vacant else free_name(label(finding), self.rows)
            self._ids[key(finding)] = id
        row = self.rows.setdefault(id, Row(standing.status))
        if finding.files is None and row.finding:  # It only repeats that one.
            return id
        # An entry keeps its own case until another one is news.
        better = row.finding and row.status.news and merit(finding) < merit(row.finding)
        better = better or (
            (again or finding.examined) and row.finding and not row.finding.examined
        )
        if row.finding is None or (standing.status.news and (better or not row.status.news)):
            row.facts.setdefault("found_after", round(self.age, 1))
            self._record(id, standing, entry)
        return id

    def _standing(self, finding: Finding) -> tuple[Standing, Entry | None]:
        """Under the entry that is kindest to it."""
        found = []
        for entry in self.entries.values():
            if entry.lists(finding) and not any(
                own.is_case_of(finding) and own.is_in_place_of(finding)
                for own in self.entries.values()
            ):
                note = "it failed so on this very case when the entry was accepted"
                found.append(
                    (
                        Standing(Status.FLAKY if finding.flaky else Status.KNOWN, note, finding),
                        entry,
                    )
                )
            if not entry.is_fault_of(finding):
                continue
            mended = self.rows[entry.id].status == Status.FIXED and entry.covers != Scope.TRAIT
            if not (mended and entry.is_in_place_of(finding)):
                found.append((entry.status_of(finding), entry))
        new = Standing(Status.NEW, "", finding), None
        return max(found, key=lambda own: list(Status).index(own[0].status), default=new)

    def count(self, id: str, hits: Hits) -> None:
        row = self.rows[id]
        row.hits += hits
        if row.finding and hits.networks:
            row.finding = replace(row.finding, networks=tuple(sorted(row.hits.networks)))

    def worsen(self, id: str, note: str) -> None:
        row = self.rows[id]
        self._record(id, Standing(Status.WORSE, note, row.finding), row.entry)

    def _record(self, id: str, standing: Standing, entry: Entry | None) -> None:
        row, finding = self.rows[id], standing.finding
        news = standing.status.news and not (row.finding and row.status.news)
        row.status, row.note, row.finding, row.entry = (
            standing.status,
            standing.note,
            finding,
            entry,
        )
        if finding:
            networks = tuple(sorted({*finding.networks, *row.hits.networks}))
            row.finding = replace(finding, networks=networks)
            row.facts = {"first_seen": now(), **row.facts, "group": group(finding)}
        self.observer.recorded(id, row, news)
        if row.finding:  # They are saved, and may be large.
            row.finding = replace(row.finding, files=None)

    def unconfirmed(self, backend: str, case: Case, kind: Verdict) -> None:
        entry: dict[str, Any] = {"backend": backend, "op": case.op, "kind": kind}
        if len(self.doubts) < _UNCONFIRMED_SAVED:
            entry["case"] = self.observer.set_aside("unconfirmed", case)
        if len(self.doubts) < _UNCONFIRMED_LISTED:
            self.doubts.append(entry)

    def unjudged(self, backend: str) -> list[tuple[str, str]]:
        """The parts of the user's own kernels that were asked for and never judged, by op."""
        lacking = self.tally.asked - self.tally.judged
        owes = self.backends[backend].owes
        return sorted((op, part) for own, op, part in lacking if own == backend and owes(op, part))

    def failed(self, case: Case | None, trace: str) -> None:
        """ulpfuzz itself failed."""
        place = case and self.observer.set_aside("internal", case)
        self.bugs.append(trace + f"on the case {place}" * bool(place))
        self.stopping |= len(self.bugs) >= _MOST_BUGS
