"""One run's dealings with the history: what it takes over, what it leaves, and what has changed."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ulpfuzz.findings.identity import is_trait
from ulpfuzz.findings.known import Entry, Standing, Status
from ulpfuzz.findings.severity import merit
from ulpfuzz.strategies.casefile import to_text
from ulpfuzz.strategies.draw import selects
from ulpfuzz.strategies.errors import CaseError

from .jobs import Lane, Related
from .plan import Plan
from .results import Hits, Results, now
from .schedule import Schedule
from .store import Record, Store, StoreError, case_of, entry_of, example_of
from .tally import Cell
from .waiting import Waiting

_SAVE_SECONDS = 5
_MOST_KEPT = 1 << 18
"""The elements of a failure that is kept for the next run to examine."""
_ENOUGH = 8
"""Fewer configs say nothing about how common a failure is."""
_TREND = 30


class Night:
    def __init__(self, store: Store, plan: Plan, results: Results) -> None:
        self._store, self._plan, self._results, self._menu = store, plan, results, plan.menu
        self._runs, self._faults = store.read("runs"), store.read("faults")
        self._scope = json.dumps([plan.ops, plan.dtypes, plan.shard, plan.shards])
        self._cursors = store.read("cursors")
        own = (c for scope, c in self._cursors.items() if scope.startswith(self._scope))
        self.first_seed = int(next(own, {"first_seed": plan.seed})["first_seed"])
        self._schedules: dict[str, Schedule] = {}
        self._groups: dict[Entry, str] = {}
        """Of the history's faults that this run may recheck."""
        self._seen: dict[str, str] = {}
        """When each group first showed in this run."""
        self._gone: list[str] = []
        self._pending: list[tuple[str, Record]] = []
        self._written: dict[str, object] = {}
        self._kept: set[str] = set()
        self._due = 0.0

    def schedule(self, lane: Lane, cells: Mapping[str, int]) -> Schedule:
        """It goes on from the last run with these backends, ops and dtypes."""
        scope = self._scope + json.dumps(lane.backends)
        taken = self._cursors.get(scope, {"turns": {}})["turns"]
        self._schedules[scope] = Schedule(self._plan, lane, cells, taken)
        return self._schedules[scope]

    def rechecks(self) -> list[Entry]:
        """The known list and the history's faults, from the one that has waited longest."""
        checks = self._store.read("checks")
        waited = {
            entry: checks.get(entry.id, {"last_checked": ""})["last_checked"]
            for entry in self._results.unchecked.values()
        }
        for name, fault in self._faults.items():
            with suppress(CaseError):  # A user's kernel may have been renamed or removed.
                entry = entry_of(fault["example"])
                if any(selects(self._menu, entry.op, dtype) for dtype in fault["dtypes"]):
                    self._groups[entry], waited[entry] = name, fault["last_checked"]
        return sorted(waited, key=lambda entry: (entry.shipped, waited[entry]))

    def wants(self, entry: Entry) -> bool:
        """A fault that has shown in this run needs no recheck."""
        return bool(entry.reason) or self._groups[entry] not in self._seen

    def unexamined(self) -> Iterator[Related]:
        """The failures that earlier runs had no time for."""
        for left in self._store.read("unexamined").values():
            with suppress(CaseError):
                case = case_of(left["example"])
                if selects(self._menu, case.op, case.named_dtype):
                    yield Related(case, [left["backend"]], left["signature"])

    def revisited(self, signature: str) -> None:
        """One of those has run again. If it still fails, it waits as a failure of this run."""
        self._kept.add(signature)

    def settle(self, entry: Entry, standing: Standing) -> None:
        """Take what has come of a recheck."""
        results, finding = self._results, standing.finding
        if entry.reason:
            results.settle(entry, standing)
            self._pending.append(("checks", {"entry": entry.id, "last_checked": now()}))
            self.note(entry.id)
            return
        name = self._groups[entry]
        change = {"name": name, "last_checked": now()}
        if finding:
            results.count(id := results.file(finding), Hits.of(finding))
            self.note(id)
        elif standing.status == Status.FIXED and name not in self._seen:
            change["status"] = Status.FIXED
            self._gone += [name] if self._faults[name]["status"] != Status.FIXED else []
        self._pending.append(("faults", change))

    def note(self, id: str) -> None:
        """A row has been filed. A fault that is new to this run is saved at once."""
        row = self._results.rows[id]
        if row.finding and row.finding.examined:
            name = row.facts["group"]
            if name not in self._seen:
                self._seen[name], self._due = row.facts["first_seen"], 0
            row.facts["first_seen"] = self._faults.get(name, {}).get("first_seen", self._seen[name])

    def keep(self, waiting: Sequence[Waiting], complete: bool = False) -> None:
        """Save what has changed, every few seconds. A full disk stops the run."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _SAVE_SECONDS
        try:
            with self._store.writing():
                for table, record in (*self._pending, *self._records(complete)):
                    self._store.write(table, record)
                self._keep_unexamined(waiting)
            self._pending = []
        except StoreError as error:
            self._results.unwritable, self._results.stopping = str(error), True

    def _records(self, complete: bool) -> Iterator[tuple[str, Record]]:
        results = self._results
        if not results.backends:
            return
        yield "runs", self._run(complete)
        for scope, schedule in self._schedules.items():
            turns = dict(schedule.taken)
            yield "cursors", {"scope": scope, "first_seed": str(self.first_seed), "turns": turns}
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for id in (id for id, finding in results.findings.items() if finding.examined):
            groups[results.rows[id].facts["group"]].append(id)
        for name in self._seen.keys() & groups.keys():
            rows = {id: results.rows[id] for id in groups[name]}
            id = min(rows, key=lambda id: merit(results.findings[id]))
            status = min((row.status for row in rows.values()), key=list(Status).index)
            state = id, status, results.findings[id].case, rows[id].hits.dtypes
            if self._written.get(name) != state:
                self._written[name] = state
                yield "faults", self._fault(name, id, status)

    def _fault(self, name: str, id: str, status: Status) -> Record:
        finding = self._results.findings[id]
        record: Record = {
            "name": name,
            "status": status,
            "example": example_of(Entry.of(id, finding)),
        }
        earlier = self._faults.get(name, {}).get("dtypes", ())
        record["dtypes"] = sorted(
            {*earlier, *self._results.rows[id].hits.dtypes, finding.case.dtype}
        )
        record |= dict.fromkeys(("first_seen", "last_seen", "last_checked"), self._seen[name])
        return record | dict.fromkeys(("first_version", "last_version"), finding.version)

    def _keep_unexamined(self, waiting: Sequence[Waiting]) -> None:
        left = {
            json.dumps([*own.signature[:-1], sorted(own.signature.paths)]): own.exemplar
            for own in waiting
            if own.like is None and own.exemplar.case.size <= _MOST_KEPT
        }
        for signature in self._kept - left.keys():
            self._store.delete("unexamined", signature)
        for signature in left.keys() - self._kept:
            case, backend = json.loads(to_text(left[signature].case)), left[signature].backend
            record = {"signature": signature, "backend": backend, "example": case}
            self._store.write("unexamined", record)
        self._kept = set(left)

    def _changes(self) -> dict[str, list[str]]:
        before = {name: fault["status"] for name, fault in self._faults.items()}
        return {
            "new": [name for name in self._seen if name not in before],
            "returned": [name for name in self._seen if before.get(name) == Status.FIXED],
            "gone": [name for name in self._gone if name not in self._seen],
        }

    def _run(self, complete: bool) -> Record:
        results = self._results
        counts = {"cases": results.tally.cases, "configs": results.tally.configs}
        counts |= {"faults": len(self._seen)} | {k: len(v) for k, v in self._changes().items()}
        record = {"started": results.started, "seed": str(results.seed), "complete": complete}
        return record | {"versions": results.versions, "counts": counts}

    def close(self, waiting: Sequence[Waiting]) -> None:
        results = self._results
        passes = {cell: own["cases"] for cell, own in self._store.read("passes").items()}
        _review(results, passes)
        for (op, backend, dtype), cell in results.tally.cells.items():
            if "+" not in op and cell.drawn and cell.failing_share <= 0.1:
                name = f"{backend} {op} {dtype}"
                cases = passes.get(name, 0) + cell.drawn.total()
                self._pending.append(("passes", {"cell": name, "cases": cases}))
        self._due = 0
        self.keep(waiting, complete=not results.stopping)
        if self._store.path:
            results.extra["history"] = self._trend()

    def _trend(self) -> dict[str, Any]:
        runs = [*self._runs.values(), self._run(not self._results.stopping)]
        before = {name: own for run in runs[:-1] for name, own in run["versions"].items()}
        versions = {
            name: {"old": before[name], "new": version}
            for name, version in self._results.versions.items()
            if before.get(name, version) != version
        }
        trend = [{"started": run["started"], **run["counts"]} for run in runs[-_TREND:]]
        return {**self._changes(), "versions": versions, "runs": trend}


def _review(results: Results, passes: Mapping[str, int]) -> None:
    """Mark the accepted faults that have become far more frequent, which no one case can show."""
    covering = Counter(row.entry.id for row in results.rows.values() if row.entry and row.finding)
    news = {
        row.finding.place[:2] for row in results.rows.values() if row.finding and row.status.news
    }
    for id, row in results.rows.items():
        if row.status == Status.FIXED and covering[id]:
            row.status, row.note = Status.NOT_RUN, "its case passes, but its fault shows elsewhere"
        if (finding := row.finding) is None:
            continue
        place = finding.case.op, finding.backend, finding.case.dtype
        drawn = results.tally.cells.get(place, Cell()).drawn
        hits, configs = drawn[finding.comparison.judged], drawn.total()
        row.facts["drawn"] = {"failing": hits, "configs": configs}
        spoilt = [
            f"{op} {dtype}"
            for (op, backend, dtype), cell in results.tally.cells.items()
            if (backend, op) == finding.place[:2] and is_trait(finding)
            if cell.drawn.total() >= _ENOUGH and cell.failing_share > 0.5
        ]
        row.facts |= {"spoils": spoilt} if spoilt else {}
        if (entry := row.entry) is None or row.status.news:
            continue
        # Further failures may be those of a new fault in the same op.
        own = entry.is_in_place_of(finding) and finding.place[:2] not in news
        if own and hits >= _ENOUGH and hits > entry.max_rate * configs:
            accepted = f"it was accepted for {entry.max_rate:.0%} of drawn configs"
            results.worsen(id, f"{accepted}, and fails {hits} of {configs}")
        for cell_name in set(spoilt) - set(entry.spoils):
            if passes.get(f"{finding.backend} {cell_name}", 0) >= _ENOUGH:
                results.worsen(id, f"it spoils most cases of {cell_name}, which used to pass")
