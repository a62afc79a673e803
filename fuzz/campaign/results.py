"""The record of one run: its findings and their statuses, saved as they appear."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulpfuzz.checking import Failure
from ulpfuzz.files.corpus import free_name, write_beside
from ulpfuzz.files.folder import Folder, case_text
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.known import Entry, Standing, Status
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import summary, words
from ulpfuzz.strategies.case import Case

from .tally import Tally

_UNCONFIRMED_SAVED = 20
_UNCONFIRMED_LISTED = 1000
_MOST_BUGS = 10
_NUMERICAL = (Verdict.WRONG, Verdict.IMPRECISE)


class Ledger:
    def __init__(
        self,
        out: Path,
        on_news: Callable[[str, Finding], None] = lambda id, finding: None,
        seed: int | None = None,
        corpus: Path | None = None,
        fail_on: Collection[str] = (),
    ) -> None:
        """New findings also go to `corpus`."""
        self.out, self._folder, self._on_news = out, Folder(out), on_news
        self._seed, self._corpus, self._fail_on = seed, corpus, fail_on
        self._standings: dict[str, Standing] = {}
        self._entries: dict[str, Entry] = {}
        self._waiting: dict[str, Entry] = {}
        self._replaying: set[str] = set()
        self._start = time.monotonic()
        self._extras: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """What a finding's entry in the summary says of the run, and not of its case."""
        self.header: dict[str, Any] = {}
        """More keys for the summary."""
        self.hits: Counter[str] = Counter()
        self.tally = Tally()
        self.versions: dict[str, str] = {}
        self.results: list[dict[str, Any]] | None = None
        self.doubts: list[dict[str, Any]] = []
        """Failures that a fresh worker did not repeat."""
        self.bugs: list[str] = []
        """The tracebacks of ulpfuzz's own failures."""
        self.unwritable: OSError | None = None
        self.stopping = False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A full disk ends the run, which can still say what it found."""
        try:
            yield
        except OSError as error:
            self.unwritable, self.stopping = error, True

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
            self._entries[entry.id], self._standings[entry.id] = entry, Standing.not_run(why)

    def introduce(self, versions: dict[str, str]) -> None:
        self.versions |= versions
        for entry in self._waiting_for(versions):
            self._standings[entry.id] = Standing.not_run("the run ended first")

    def _waiting_for(self, backends: Collection[str]) -> Iterator[Entry]:
        present = {name.lower() for name in backends}
        return (entry for entry in self._waiting.values() if entry.backend.lower() in present)

    def next_entry(self, backends: Collection[str]) -> Entry | None:
        if entry := next(self._waiting_for(backends), None):
            self._replaying.add(self._waiting.pop(entry.id).id)
        return entry

    def put_back(self, entry: Entry) -> None:
        if entry.id in self._replaying:
            self._replaying.remove(entry.id)
            self._waiting[entry.id] = entry

    def unsettled(self) -> bool:
        return bool(self._replaying)

    def settle(self, id: str, standing: Standing) -> None:
        self._replaying.discard(id)
        if (case := self._entries[id].case) and standing.status != Status.NOT_RUN:
            self.tally.backends[self._backend(self._entries[id])]["compared"] += 1
        if standing.finding is not None:
            self.hits[id] += 1
            self._record(id, standing)
            return
        self._standings[id] = standing
        if case and standing.status != Status.NOT_RUN:
            with self._writing():
                self._folder.write_case(id, case)

    def _backend(self, entry: Entry) -> str:
        return next(name for name in self.versions if name.lower() == entry.backend.lower())

    def progress(self, tally: Tally) -> bool:
        self.tally.add(tally)
        return not self.stopping

    def failed(self, case: Case, trace: str) -> None:
        with self._writing():
            path = self._folder.set_aside("internal", case)
            self.bugs.append(f"{trace}on the case {path}")
        self.stopping |= len(self.bugs) >= _MOST_BUGS

    def findings(self, backend: str, op: str) -> dict[str, Finding]:
        found = ((id, standing.finding) for id, standing in self._standings.items())
        return {id: f for id, f in found if f and (f.backend, f.case.op) == (backend, op)}

    def _entry_for(self, finding: Finding) -> Entry | None:
        """Among those whose own case has not shown their fault, and so cannot tell faults apart."""
        for id, entry in self._entries.items():
            standing = self._standings[id]
            own = standing.finding if entry.case else None
            # Corrupt memory need not crash every time.
            shown = own and (entry.kind != Verdict.CRASH or own.kind == Verdict.CRASH)
            if standing.status == Status.FIXED or shown:
                continue
            kinds = {entry.kind, finding.kind}
            alike = len(kinds) == 1 or (kinds == set(_NUMERICAL) and finding.kind == Verdict.WRONG)
            place = finding.backend, finding.case.op, finding.output
            if alike and entry.names(*place, finding.triggers):
                return entry
        return None

    def add(self, finding: Finding, seen: int) -> str | None:
        if len(self.findings(finding.backend, finding.case.op)) != seen:
            return None
        id, standing = free_name(finding.label, self._standings), Standing(Status.NEW, "", finding)
        if entry := self._entry_for(finding):
            id = entry.id if self._standings[entry.id].finding is None else id
            self._entries[id], standing = entry, entry.status_of(finding)
        self.hits[id] += 1
        self.note(id, "found_after", round(time.monotonic() - self._start, 1))
        self._record(id, standing)
        return id

    def note(self, id: str, key: str, value: object) -> None:
        """Add to a finding's entry in the summary. The first value stays."""
        self._extras[id].setdefault(key, value)

    def used_by(self, id: str, network: str) -> None:
        standing = self._standings[id]
        if (finding := standing.finding) and network not in finding.networks:
            finding = replace(finding, networks=(*finding.networks, network))
            self._standings[id] = replace(standing, finding=finding)
            with self._writing():
                self._folder.rewrite_draft(id, finding)

    def hit(self, id: str, better: Finding | None = None) -> None:
        self.hits[id] += 1
        if better is None:
            return
        old = self._standings[id]
        if not old.status.news:
            self._record(id, self._entries[id].status_of(better))
        elif old.status == Status.NEW:
            self._record(id, replace(old, finding=better))
        elif note := self._entries[id].worsened(better):
            self._record(id, Standing(Status.WORSE, note, better))

    def _record(self, id: str, standing: Standing) -> None:
        finding, old = standing.finding, self._standings.get(id)
        assert finding is not None
        news = standing.status.news and not (old and old.status.news)
        finding = (
            replace(finding, networks=old.finding.networks) if old and old.finding else finding
        )
        with self._writing():
            self._folder.write_finding(id, finding)
            self._standings[id] = replace(standing, finding=replace(finding, files=None))
            if news and self._corpus is not None and not finding.saved:
                write_beside(self._corpus / f"{id}.json", case_text(finding).encode())
        if standing.status.news:
            self.write_summary(complete=False)
        if news:
            self._on_news(id, finding)

    def unconfirmed(self, backend: str, case: Case, kind: Verdict) -> None:
        entry: dict[str, Any] = {"backend": backend, "op": case.op, "kind": kind}
        if len(self.doubts) < _UNCONFIRMED_SAVED:
            with self._writing():
                path = self._folder.set_aside("unconfirmed", case)
                entry["case"] = path.relative_to(self.out).as_posix()
        if len(self.doubts) < _UNCONFIRMED_LISTED:
            self.doubts.append(entry)

    def result(self, path: str, backend: str, found: Failure) -> dict[str, Any]:
        """Record a replayed case's verdict on one backend."""
        run, output = found.outcome.execution, found.case.outputs.get(found.output)
        entry = {"case": path, "backend": backend, "verdict": found.kind}
        if found.kind != Verdict.UNSUPPORTED and run.program:
            entry |= {"output": found.output, "route": run.route, "storage": run.program.storage}
        if found.kind.failed or found.kind == Verdict.UNSUPPORTED:
            entry["symptom"] = words.symptom(
                found.comparison, output.dtype if output else found.case.dtype
            )
        self.tally.count_outcome(backend, found.outcome)
        self.results = self.results or []
        self.results.append({key: value for key, value in entry.items() if value})
        return self.results[-1]

    @property
    def news(self) -> int:
        return sum(standing.status.news for standing in self._standings.values())

    def summary(self, complete: bool) -> dict[str, Any]:
        findings = [
            summary.finding_entry(id, standing, self._entries.get(id), self.hits[id])
            | self._extras[id]
            for id, standing in self._standings.items()
        ]
        data = {
            "format": summary.FORMAT,
            "seed": self._seed,
            "complete": complete,
            **self.header,
            "fail_on": list(self._fail_on),
            "cases": self.tally.cases,
            "configs": self.tally.configs,
            "backends": summary.backend_entries(self.tally, self.versions),
            "findings": sorted(findings, key=summary.gravity),
            "unconfirmed": self.doubts,
        }
        return data if self.results is None else data | {"results": self.results}

    def write_summary(self, complete: bool) -> None:
        with self._writing():
            self._folder.write_summary(self.summary(complete))

    def write_reports(self, complete: bool) -> None:
        self.write_summary(complete)
        with self._writing():
            self._folder.write_reports(self.summary(complete), summary.cell_entries(self.tally))
