"""Failures by signature, and the queue of those that wait to be examined."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import Signature, group, is_trait, kernel_of
from ulpfuzz.findings.known import Entry, Scope, Status
from ulpfuzz.strategies.draw import CHAIN

from .jobs import Sighting
from .results import Hits, Results
from .waiting import Stake, Waiting, look_of

_GRAVE, _UNEXPLAINED, _COMPILING = 32, 8, 5
"""How many rare and mild failures a grave one is worth, how many one that would be reported as it
stands, and how many eager runs a compiled one costs."""
_DIAGNOSES = 8
"""So many take about as long as examining one failure."""
_SMALL = 1 << 13
"""The work at which a case's size starts to count."""


@dataclass
class _Bucket:
    hits: int = 0
    due: int = 0
    """The hits at which another exemplar is examined."""
    row: str | None = None
    """Where its last exemplar ended up. Further hits count there."""
    uncounted: Hits = field(default_factory=Hits)


def _place(own: Signature) -> tuple[str, ...]:
    return own.backend, kernel_of(own.op), own.output, own.width


def _sort(own: Signature) -> tuple[str, ...]:
    """Most causes show in the first failure of such a sort."""
    return own.backend, kernel_of(own.op), own.kind


class Buckets:
    def __init__(self, results: Results, timed: bool) -> None:
        """Unless the run is `timed`, every failure is examined in full."""
        self._results, self._timed = results, timed
        self._buckets: defaultdict[Signature, _Bucket] = defaultdict(_Bucket)
        self._tries: Counter[tuple[str, ...]] = Counter()
        self._paths: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        """Both are of the exemplars that were examined, by backend, kernel, output and width."""
        self._diagnoses: Counter[tuple[str, ...]] = Counter()
        """By `_sort`."""
        self._traits: dict[object, str] = {}
        """The rows of the new traits, by their looks and by their groups."""
        self._slow: set[tuple[str, str]] = set()
        """The backends and ops of which even a small case was too slow to diagnose."""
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

    def _alike(self, waiting: Waiting) -> Iterator[Entry]:
        """The faults that may be its own. Once its cause is known, that decides."""
        exemplar = waiting.exemplar
        for fault in self._faults(exemplar):
            if exemplar.cause:
                # If it has a row, only a better example can stand in for it.
                enough = (fault.high or not waiting.high) and (fault.shrunk or not waiting.row)
                if enough and fault.is_fault_of(exemplar):
                    yield fault
            elif exemplar.tried and fault.cause and not (fault.triggers or fault.reason):
                continue  # It has nothing but a cause to go by, which this failure lacks.
            elif fault.resembles(
                exemplar, exemplar.backend, exemplar.base, waiting.signature.grave
            ):
                yield fault

    def _is_untried(self, waiting: Waiting, alike: Sequence[Entry]) -> bool:
        """Whether the faults that predict it could well hide another."""
        own, place = waiting.signature, _place(waiting.signature)
        if waiting.exemplar.cause:  # Only a row shows how much of an op a trait spoils.
            return is_trait(waiting.exemplar) and not self._results.has_row(waiting.exemplar)
        # A fault that needs no flag or layout would otherwise hide each one that does.
        if own.grave and not own.paths <= self._paths[place]:
            return True
        # A trait would hide a sum that is kept in 16 bits, in another output or dtype of its op.
        traits = all(fault.covers == Scope.TRAIT and not fault.reason for fault in alike)
        return traits and not self._tries[place]

    def _weigh(self, waiting: Waiting) -> bool:
        """Note what predicts it. True if it looks like an accepted fault, but exceeds that."""
        exemplar, alike = waiting.exemplar, list(self._alike(waiting))
        accepted = [fault for fault in alike if fault.reason]
        beyond = bool(accepted) and all(fault.exceeded_by(exemplar) for fault in accepted)
        beyond &= not any(self._results.rows[fault.id].status.news for fault in alike)
        waiting.like = alike[0].id if alike and not beyond else None
        looked = None if exemplar.cause else self._buckets[waiting.signature].row
        if looked and not beyond:
            waiting.like = looked
        predicted = self._stand_in(waiting) if waiting.row else waiting.like
        waiting.routine = bool(predicted) and not (
            exemplar.saved or self._is_untried(waiting, alike)
        )
        if waiting.routine and (looked or any(fault.triggers for fault in accepted)):
            waiting.undiagnosed = False
        vague = bool(alike) and not any(fault.cause or fault.triggers for fault in alike)
        waiting.doubtful = waiting.signature.grave and vague and not looked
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
        # A drawn graph becomes another op as it shrinks.
        plain = exemplar.comparison.worst is not None and "+" not in exemplar.case.op
        new.undiagnosed = self._timed and plain and not exemplar.saved
        new.slow = new.undiagnosed and exemplar.place[:2] in self._slow
        new.forerunners = self._diagnoses[_sort(new.signature)]
        rivals = (own for own in self.waiting if own.signature == new.signature)
        old = next((own for own in rivals if not own.exemplar.saved), None)
        # A saved case may be the only example of a second fault.
        if self._weigh(new) or exemplar.saved or (old is None and bucket.hits >= bucket.due):
            self.waiting.append(new)
        elif old and not (old.taken or old.exemplar.tried) and old.like == new.like:
            smaller = min(old, new, key=lambda own: own.exemplar.case.size)
            self.waiting[self.waiting.index(old)] = smaller

    def in_order(self, searcher: str, wanted: Callable[[Waiting], object]) -> list[Waiting]:
        """What may be new and the backend's own comes first; then the gravest and least tried.

        Of the mild ones, the commoner come first.
        """

        def urgency(own: Waiting) -> tuple[bool, bool, bool, float]:
            exemplar, tries = own.exemplar, self._tries[_place(own.signature)]
            compiles = self._results.backends[exemplar.backend].compiles
            cost = (_COMPILING if compiles else 1) * math.sqrt(1 + exemplar.case.work / _SMALL)
            common = min(self._buckets[own.signature].hits.bit_length(), _UNEXPLAINED)
            mild = (1 if exemplar.cause else common) if self._stand_in(own) else _UNEXPLAINED
            worth: float = _GRAVE if own.stake == Stake.GRAVE else mild
            worth *= _DIAGNOSES / (1 + own.forerunners) if own.undiagnosed else 1
            return (
                own.slow,
                own.stake == Stake.ROUTINE and not own.quick,
                bool(exemplar.base),
                cost * (1 + tries) / worth,
            )

        free = (own for own in self.waiting if own.searcher == searcher and not own.taken)
        return sorted(filter(wanted, free), key=urgency)

    def diagnosed(self, waiting: Waiting, exemplar: Finding | None) -> None:
        """It waits on. If its cause shows a fault that has no row, it is reported at once."""
        if exemplar is None and waiting.quick:
            self._slow.add(waiting.exemplar.place[:2])
            for own in self.waiting:
                own.slow |= own.undiagnosed and own.exemplar.place[:2] in self._slow
        waiting.undiagnosed, waiting.taken, waiting.slow = False, False, exemplar is None
        if exemplar is None:
            return
        self._diagnoses[sort := _sort(waiting.signature)] += 1
        for own in self.waiting:
            own.forerunners += _sort(own.signature) == sort
        waiting.becomes(exemplar)
        self._weigh(waiting)
        apart = exemplar.cause and (is_trait(exemplar) or not waiting.like)
        if apart and not (self._results.has_row(exemplar) or self._results.has_entry(exemplar)):
            waiting.row = self._report(waiting)
            self.reweigh(*exemplar.place[:2])

    def glanced(self, waiting: Waiting, exemplar: Finding) -> None:
        waiting.becomes(exemplar)
        if waiting.row:
            self._report(waiting)

    def _report(self, own: Waiting) -> str:
        """As it stands."""
        finding = replace(own.exemplar, files=own.write_repro())
        return self._results.file(finding, again=own.row is not None)

    def resolve(self, waiting: Waiting, id: str | None) -> None:
        """An exemplar has been examined. It has no row if it did not recur."""
        self.waiting.remove(waiting)
        self._tries[place := _place(waiting.signature)] += 1
        self._paths[place] |= waiting.signature.paths
        bucket = self._buckets[waiting.signature]
        if waiting.row and waiting.row != id:
            self._results.withdraw(waiting.row)
            self.reweigh(*waiting.exemplar.place[:2])
        if id is None:
            return
        bucket.row, bucket.due = id, 2 * bucket.hits
        self._count(bucket, id)
        self.reweigh(*self._results.findings[id].place[:2])

    def reweigh(self, backend: str, op: str) -> None:
        """More is known of this op's faults, which may change what its failures look like."""
        rows, found = self._results.rows, self._results.findings.items()
        new = [(id, own) for id, own in found if rows[id].status.news and own.examined]
        traits = [(id, own) for id, own in reversed(new) if is_trait(own)]
        before = self._traits
        self._traits = {look: id for id, own in traits for look in (look_of(own), group(own))}
        added = self._traits.keys() - before.keys()
        for own in self.waiting:
            exemplar = own.exemplar
            near = own.signature.op == CHAIN or kernel_of(exemplar.case.op) == kernel_of(op)
            near = near or bool(added and own.row and own.look in added)
            if near and exemplar.backend.lower() == backend.lower():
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
        return self.in_order(searcher, lambda own: own.row or not self._stand_in(own))

    def close(self) -> list[dict[str, object]]:
        """Report the buckets that there was no time for. Returns a record of each.

        One that nothing predicts is a finding as it stands. The others count as hits.
        """
        records = []
        for own in self.waiting:
            bucket, exemplar, id = self._buckets[own.signature], own.exemplar, self._stand_in(own)
            if own.like and not (own.row or bucket.uncounted.count):
                continue
            # A milder example may have taken its row.
            ousted = own.row and own.high and self._results.findings[own.row].examined
            id = self._report(own) if ousted else own.row or id or self._report(own)
            place = dict(zip(("backend", "op", "output"), exemplar.place, strict=True))
            records.append(
                {**place, "kind": exemplar.kind, "hits": bucket.uncounted.count, "id": id}
            )
            self._count(bucket, id)
        return records
