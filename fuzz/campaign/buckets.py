"""Failures by signature, and the queue of those that wait to be examined."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

from ulpfuzz.findings.causes import HIGH
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import Signature, is_trait, kernel_of
from ulpfuzz.findings.known import Entry, Scope, Status
from ulpfuzz.findings.repro import Files
from ulpfuzz.findings.severity import severity
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.dtypes import DTYPES

from .jobs import Sighting
from .results import Hits, Results

_GRAVE, _UNEXPLAINED, _COMPILING = 32, 8, 5
"""How many rare and mild failures a grave one is worth, how many one that would be reported as it
stands, and how many eager runs a compiled one costs."""
_SMALL = 1 << 13
"""The work at which a case's size starts to count."""


class Stake(IntEnum):
    """What examining a failure may bring."""

    ROUTINE = 1
    """Probably nothing new."""
    MILD = 2
    GRAVE = 3
    """A `high` fault that nothing predicts."""


@dataclass
class _Bucket:
    hits: int = 0
    due: int = 0
    """The hits at which another exemplar is examined."""
    row: str | None = None
    """Where its last exemplar ended up. Further hits count there."""
    uncounted: Hits = field(default_factory=Hits)


@dataclass(eq=False)
class Waiting:
    signature: Signature
    exemplar: Finding
    write_repro: Callable[[], Files]
    searcher: str
    """It saw the failure, and knows what its worker had run before."""
    like: str | None = None
    """The id of a finding or an entry that predicts it."""
    routine: bool = False
    """Whether it is probably nothing new, and can wait for spare time."""
    doubtful: bool = False
    """Whether it is grave, and what predicts it would predict any failure of its op."""
    taken: bool = False

    @cached_property
    def high(self) -> bool:
        """Whether it would be reported so, were it never examined."""
        return severity(self.exemplar) == HIGH

    @cached_property
    def look(self) -> tuple[object, ...]:
        return _look(self.exemplar)

    @property
    def stake(self) -> Stake:
        if self.doubtful or (self.like is None and (self.signature.grave or self.high)):
            return Stake.GRAVE
        return Stake.ROUTINE if self.routine else Stake.MILD


def _look(finding: Finding) -> tuple[object, ...]:
    # A rounding is `extremal` if any other element of its case is.
    worst, narrow = finding.comparison.worst, DTYPES[finding.case.dtype].narrow
    rounds = finding.kind == Verdict.EXTREMAL and worst and worst.error < math.inf
    kind = Verdict.IMPRECISE if rounds and not finding.glaring else finding.kind
    # No way of computing explains what becomes of a NaN or an infinity in the input.
    peaks = (tensor.magnitude for tensor in finding.case.read.values())
    special = kind == Verdict.EXTREMAL and not all(map(math.isfinite, peaks))
    return finding.owners, kind, finding.comparison.cause, narrow, special


def _place(own: Signature) -> tuple[str, ...]:
    return own.backend, kernel_of(own.op), own.output, own.width


class Buckets:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._buckets: defaultdict[Signature, _Bucket] = defaultdict(_Bucket)
        self._tries: Counter[tuple[str, ...]] = Counter()
        self._paths: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        """Both are of the exemplars that were examined, by backend, kernel, output and width."""
        self._traits: dict[tuple[object, ...], str] = {}
        """The rows of the new traits, by their looks."""
        self.waiting: list[Waiting] = []

    def _faults(self, exemplar: Finding) -> Iterator[Entry]:
        backend, op, rows = exemplar.backend, exemplar.case.op, self._results.rows
        for id, row in rows.items():
            if (
                row.finding
                and row.finding.backend == backend
                and bool(row.finding.base) == bool(exemplar.base)
            ):
                if kernel_of(row.finding.case.op) != kernel_of(op):
                    continue
                # What is accepted predicts no more than its entry allows.
                if row.status.news or not row.entry or row.entry.cause:
                    yield Entry.of(id, row.finding)
        for entry in self._results.entries.values():
            if not entry.bears_on(backend, exemplar.base, op) or entry.lapse(exemplar.version):
                continue
            if entry.covers == Scope.TRAIT or rows[entry.id].status != Status.FIXED:
                yield entry

    def _weigh(self, waiting: Waiting) -> bool:
        """Note what predicts it. True if it looks like an accepted fault, but exceeds that."""
        exemplar, grave = waiting.exemplar, waiting.signature.grave
        alike = [
            f
            for f in self._faults(exemplar)
            if f.resembles(exemplar, exemplar.backend, exemplar.base, grave)
        ]
        accepted = [fault for fault in alike if fault.reason]
        beyond = bool(accepted) and all(fault.exceeded_by(exemplar) for fault in accepted)
        beyond &= not any(self._results.rows[fault.id].status.news for fault in alike)
        waiting.like = alike[0].id if alike and not beyond else None
        looked = self._buckets[waiting.signature].row
        if looked and not beyond:
            waiting.like = looked
        # A fault that needs no flag or layout would otherwise hide each one that does.
        own, place = waiting.signature, _place(waiting.signature)
        untried = grave and not own.paths <= self._paths[place]
        # A trait would hide a sum that is kept in 16 bits, in another output or dtype of its op.
        traits = all(fault.covers == Scope.TRAIT and not fault.reason for fault in alike)
        untried |= traits and not self._tries[place]
        waiting.routine = waiting.like is not None and not (exemplar.saved or untried)
        vague = bool(alike) and not any(fault.cause or fault.triggers for fault in alike)
        waiting.doubtful = grave and vague and not looked
        return beyond

    def add(self, sighting: Sighting, searcher: str) -> None:
        """Queue one exemplar of a bucket, and another each time its hits have doubled."""
        bucket, exemplar = self._buckets[sighting.signature], sighting.exemplar
        bucket.hits += sighting.hits.count
        if bucket.row and not (exemplar and exemplar.saved):
            self._results.count(bucket.row, sighting.hits)
        else:
            bucket.uncounted += sighting.hits
        if exemplar is None:
            return
        new = Waiting(sighting.signature, exemplar, sighting.write_repro, searcher)
        rivals = (own for own in self.waiting if own.signature == new.signature)
        old = next((own for own in rivals if not own.exemplar.saved), None)
        # A saved case may be the only example of a second fault.
        if self._weigh(new) or exemplar.saved or (old is None and bucket.hits >= bucket.due):
            self.waiting.append(new)
        elif old and not old.taken and old.like == new.like:
            smaller = min(old, new, key=lambda own: own.exemplar.case.size)
            self.waiting[self.waiting.index(old)] = smaller

    def in_order(self, searcher: str) -> list[Waiting]:
        """What may be new and the backend's own comes first; then the gravest and least tried.

        Of the mild ones, the commoner come first.
        """

        def urgency(own: Waiting) -> tuple[bool, bool, float]:
            exemplar, tries = own.exemplar, self._tries[_place(own.signature)]
            slow = self._results.backends[exemplar.backend].compiles
            cost = (_COMPILING if slow else 1) * math.sqrt(1 + exemplar.case.work / _SMALL)
            common = min(self._buckets[own.signature].hits.bit_length(), _UNEXPLAINED)
            mild = common if self._stand_in(own) else _UNEXPLAINED
            worth = _GRAVE if own.stake == Stake.GRAVE else mild
            return own.stake == Stake.ROUTINE, bool(exemplar.base), cost * (1 + tries) / worth

        free = (own for own in self.waiting if own.searcher == searcher and not own.taken)
        return sorted(free, key=urgency)

    def resolve(self, waiting: Waiting, id: str | None) -> None:
        """An exemplar has been examined. It has no row if it did not recur."""
        self.waiting.remove(waiting)
        self._tries[place := _place(waiting.signature)] += 1
        self._paths[place] |= waiting.signature.paths
        bucket = self._buckets[waiting.signature]
        if id is None:
            return
        bucket.row, bucket.due = id, 2 * bucket.hits
        self._count(bucket, id)
        self.reweigh(*self._results.findings[id].place[:2])

    def reweigh(self, backend: str, op: str) -> None:
        """More is known of this op's faults, which may change what its failures look like."""
        rows, found = self._results.rows, self._results.findings.items()
        new = [(id, own) for id, own in found if rows[id].status.news and is_trait(own)]
        self._traits = {_look(own): id for id, own in reversed(new)}
        for own in self.waiting:
            exemplar = own.exemplar
            same_kernel = kernel_of(exemplar.case.op) == kernel_of(op)
            if exemplar.backend.lower() == backend.lower() and (
                same_kernel or own.signature.op == CHAIN
            ):
                self._weigh(own)

    def _count(self, bucket: _Bucket, id: str) -> None:
        self._results.count(id, bucket.uncounted)
        bucket.uncounted = Hits()

    def _stand_in(self, own: Waiting) -> str | None:
        """The row that it would count in, were the run to end. None if it would have its own.

        A mild failure may look like a new trait in another op. An accepted one could hide it.
        """
        return own.like or (None if own.high else self._traits.get(own.look))

    def unknown(self, searcher: str) -> list[Waiting]:
        """Those that would be reported as they stand, in order."""
        return [own for own in self.in_order(searcher) if not self._stand_in(own)]

    def close(self) -> list[dict[str, object]]:
        """Report the buckets that there was no time for. Returns a record of each.

        One that nothing predicts is a finding as it stands. The others count as hits.
        """
        records = []
        for own in self.waiting:
            bucket, exemplar, id = self._buckets[own.signature], own.exemplar, self._stand_in(own)
            if own.like and not bucket.uncounted.count:
                continue
            id = id or self._results.file(replace(exemplar, files=own.write_repro()))
            place = dict(zip(("backend", "op", "output"), exemplar.place, strict=True))
            records.append(
                {**place, "kind": exemplar.kind, "hits": bucket.uncounted.count, "id": id}
            )
            self._count(bucket, id)
        return records
