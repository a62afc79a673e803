"""The record of one run, written to its output folder as findings appear."""

import itertools
import json
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import summary, words
from ulpfuzz.search.finding import Failure, Finding
from ulpfuzz.search.tally import Tally
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import to_text
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import write_whole

from .corpus import write_beside

DEFAULT_PARENT = Path("ulpfuzz-out")
_UNCONFIRMED_KEPT = 20
_MOST_BUGS = 10


def make_folder(path: Path | None) -> Path:
    """The folder that was asked for, or a new one named after the time."""
    try:
        if path is not None:
            path.mkdir(parents=True, exist_ok=True)
            return path
        stamp = time.strftime("%Y%m%d-%H%M%S")
        for suffix in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
            try:
                (path := DEFAULT_PARENT / f"{stamp}{suffix}").mkdir(parents=True)
            except FileExistsError:
                continue
            return path
    except OSError as error:
        raise UsageError(f"{path}: cannot be used as a folder: {error.strerror}") from None
    raise AssertionError("the names never run out")


class Ledger:
    def __init__(
        self,
        out: Path,
        on_finding: Callable[[str, Finding], None],
        seed: int | None = None,
        corpus: Path | None = None,
        saved: Collection[Case] = (),
    ) -> None:
        """New findings also go to `corpus`, which already holds the cases `saved`."""
        self.out, self._on_finding, self._seed = out, on_finding, seed
        self._corpus, self._saved = corpus, set(saved)
        self._findings: dict[str, Finding] = {}
        self._written: set[Path] = set()
        self.hits: Counter[str] = Counter()
        self.tally = Tally()
        self.versions: dict[str, str] = {}
        self.results: list[dict[str, Any]] | None = None
        self.doubts: list[dict[str, Any]] = []
        """Failures that a fresh worker did not repeat."""
        self.bugs: list[str] = []
        """The tracebacks of ulpfuzz's own failures."""
        self.stopping = False

    def introduce(self, versions: dict[str, str]) -> None:
        self.versions |= versions

    def progress(self, tally: Tally) -> bool:
        self.tally.add(tally)
        return not self.stopping

    def failed(self, case: Case, trace: str) -> None:
        path = write_beside(self.out / "internal" / f"{case.op}.json", to_text(case).encode())
        self.bugs.append(f"{trace}on the case {path}")
        self.stopping |= len(self.bugs) >= _MOST_BUGS

    def findings(self, backend: str, op: str) -> dict[str, Finding]:
        return {
            id: f for id, f in self._findings.items() if (f.backend, f.case.op) == (backend, op)
        }

    def add(self, finding: Finding, seen: int) -> str | None:
        if len(self.findings(finding.backend, finding.case.op)) != seen:
            return None
        names = itertools.chain(
            [finding.label], (f"{finding.label}-{n}" for n in itertools.count(2))
        )
        id = next(name for name in names if name not in self._findings)
        self.hit(id, finding)
        if self._corpus is not None and finding.case not in self._saved:
            write_beside(self._corpus / f"{id}.json", _case_text(finding).encode())
        self._on_finding(id, finding)
        return id

    def hit(self, id: str, better: Finding | None = None) -> None:
        self.hits[id] += 1
        if better is not None:
            for name, content in {"case.json": _case_text(better), **(better.files or {})}.items():
                self._write(self.out / "findings" / id / name, content)
            self._findings[id] = replace(better, files=None)
            self.write_summary(complete=False)

    def _write(self, path: Path, content: str | bytes) -> None:
        """A different file from an earlier run stays, under a numbered name."""
        data = content.encode() if isinstance(content, str) else content
        if path not in self._written and path.is_file() and (old := path.read_bytes()) != data:
            write_beside(path.with_name(f"{path.stem}.earlier{path.suffix}"), old)
        self._written.add(path)
        write_whole(path, data)

    def unconfirmed(self, backend: str, case: Case, kind: Verdict) -> None:
        entry: dict[str, Any] = {"backend": backend, "op": case.op, "kind": kind}
        if len(self.doubts) < _UNCONFIRMED_KEPT:
            path = write_beside(
                self.out / "unconfirmed" / f"{case.op}.json", to_text(case).encode()
            )
            entry["case"] = path.relative_to(self.out).as_posix()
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
    def by_gravity(self) -> dict[str, Finding]:
        return dict(sorted(self._findings.items(), key=lambda item: (item[1].kind.rank, item[0])))

    def write_summary(self, complete: bool) -> None:
        data = {
            "format": summary.FORMAT,
            "seed": self._seed,
            "complete": complete,
            "cases": self.tally.cases,
            "configs": self.tally.configs,
            "backends": summary.backend_entries(self.tally, self.versions),
            "findings": [
                summary.finding_entry(id, f, self.hits[id]) for id, f in self.by_gravity.items()
            ],
            "unconfirmed": self.doubts,
        }
        if self.results is not None:
            data["results"] = self.results
        write_whole(self.out / "summary.json", json.dumps(data, indent=1) + "\n")


def _case_text(finding: Finding) -> str:
    return to_text(finding.case, note=f"{finding.kind}: {words.printable(words.headline(finding))}")
