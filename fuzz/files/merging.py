"""Joining the summaries of several runs, so that each fault appears once."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ulpfuzz.campaign.tally import COUNTS, Cell, Tally
from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import same_fault
from ulpfuzz.findings.known import Status
from ulpfuzz.findings.registry import free_name
from ulpfuzz.findings.severity import by_kind, severity
from ulpfuzz.oracle.verdict import Comparison, Element, Verdict
from ulpfuzz.report import summary
from ulpfuzz.report.summary import Record
from ulpfuzz.shrinking.features import Axis, triggers_named
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import read_text

from .folder import Folder, read_summary

_PRECEDENCE = (Status.WORSE, Status.NEW, Status.FLAKY, Status.KNOWN, Status.FIXED, Status.NOT_RUN)
"""A fault that one run saw is not fixed because another did not."""


@dataclass
class _Sighting:
    run: Path
    record: Record
    finding: Finding | None

    @property
    def order(self) -> tuple[object, ...]:
        """The best example first. A milder one must not hide what another run has measured."""
        record = self.record
        flaws = not record.get("reproduced"), Verdict(record["kind"]).rank, not record.get("shrunk")
        status, harm = _PRECEDENCE.index(record["status"]), Severity(record["severity"]).rank
        return status, harm, *flaws, record.get("elements", 0)

    def same(self, other: "_Sighting") -> bool:
        if "reason" in self.record and "reason" in other.record:
            return bool(self.record["id"] == other.record["id"])
        a, b = self.finding, other.finding
        if not (a and b) or (a.backend, a.case.op) != (b.backend, b.case.op):
            return False
        # A run has compared its new findings with its known list already.
        listed = any("reason" in own.record for own in (self, other))
        exact = (a.case, a.output) == (b.case, b.output)
        alike = same_fault(a, b) and (
            a.cause or ("size" in a.keys(Axis.DATA)) == ("size" in b.keys(Axis.DATA))
        )
        return exact or (not listed and bool(alike))


def _within(run: Path, name: str) -> Path:
    if not (path := (run / name).resolve()).is_relative_to(run.resolve()):
        raise UsageError(f"{run / 'summary.json'}: {name!r} lies outside the run's folder")
    return path


def _finding(run: Path, record: Record, max_elements: int) -> Finding | None:
    """As much of it as its identity and its severity need."""
    if not record.get("repro"):
        return None
    case, worst, excess = (
        load_case(_within(run, record["case"]), max_elements=max_elements),
        None,
        math.inf,
    )
    if "expected" in record:
        worst = Element(0, float(record["expected"]), float(record["actual"]), 1, 1)
        excess = float(record["error_ulps"]) / (float(record["budget_ulps"]) or 1e-9)
    comparison = Comparison(
        Verdict(record["kind"]), excess, worst, problem=record.get("problem", "")
    )
    triggers = triggers_named(case, record["triggers"])
    return Finding(
        record["backend"],
        "",
        case,
        record["output"],
        comparison,
        triggers,
        shrunk=record["shrunk"],
        cause=summary.cause_of(record),
    )


@dataclass
class Merged:
    max_elements: int
    summaries: dict[Path, Record] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    _faults: list[list[_Sighting]] = field(default_factory=list)

    def add(self, run: Path) -> None:
        run = run if run.is_dir() or not run.exists() else run.parent
        if any(run.resolve() == seen.resolve() for seen in self.summaries):
            return
        data = self.summaries[run] = read_summary(run)
        try:
            self._count(run, data)
            for record in data["findings"]:
                finding = _finding(run, record, self.max_elements)
                # The first release wrote neither key.
                grade = severity(finding) if finding else by_kind(record["kind"])
                self._file(_Sighting(run, {"cause": None, "severity": grade, **record}, finding))
        except (LookupError, TypeError, json.JSONDecodeError) as error:
            raise UsageError(f"{run}: not a whole output folder: {error!r}") from None

    def _count(self, run: Path, data: Record) -> None:
        self.tally.cases += data["cases"]
        for name, counts in data["backends"].items():
            self.tally.backends[name].update({key: counts.get(key, 0) for key in COUNTS})
        coverage = run / "coverage.json"
        for cell in json.loads(read_text(coverage))["cells"] if coverage.exists() else ():
            counts = Counter({key: cell[key] for key in ("compared", "unsupported", "undecided")})
            bands = Counter(dict(enumerate(cell["bands"])))
            own = Cell(counts, set(cell["kernels"]), bands, cell["closest"])
            self.tally.cells[cell["op"], cell["backend"], cell["dtype"]].add(own)

    def _file(self, new: _Sighting) -> None:
        # Two findings of one run stay two: it had the backends at hand to tell them apart.
        others = (own for own in self._faults if all(old.run != new.run for old in own))
        alike = [own for own in others if any(map(new.same, own))]
        if not alike:
            self._faults.append([new])
        else:
            max(alike, key=lambda own: own[0].record["id"] == new.record["id"]).append(new)

    @property
    def gaps(self) -> list[str]:
        """Why the runs are not a whole."""
        shards = {data["shard"] for data in self.summaries.values() if data.get("shard")}
        counts = {int(shard.partition("/")[2]) for shard in shards}
        wanted = [f"{i + 1}/{count}" for count in sorted(counts) for i in range(count)]
        return [
            *(
                f"{run} is incomplete"
                for run, data in self.summaries.items()
                if not data.get("complete")
            ),
            *(f"shard {shard} is missing" for shard in wanted if shard not in shards),
        ]

    def write(self, out: Path, fail_on: Sequence[str] | None) -> Record:
        """Copy each fault's best example, and write the reports. Returns the summary."""
        folder = Folder(out)
        findings: dict[str, Record] = {}
        # An entry of a known list keeps its id.
        for own in sorted(self._faults, key=lambda own: not any("reason" in s.record for s in own)):
            best = min(own, key=lambda sighting: sighting.order)
            id = free_name(Path(best.record["id"]).name, findings)
            findings[id] = _copied(best, folder, id) | {
                "hits": sum(s.record["hits"] for s in own),
                "networks": sorted({n for s in own for n in s.record.get("networks", ())}),
                "machines": sorted({s.record["machine"] for s in own if s.record.get("machine")}),
            }
        runs = list(self.summaries.values())
        seeds = list(dict.fromkeys(run["seed"] for run in runs))
        versions = {k: v.get("version", "") for run in runs for k, v in run["backends"].items()}
        data: dict[str, Any] = {
            "format": summary.FORMAT,
            "seed": seeds[0] if len(seeds) == 1 else None,
            "seeds": seeds,
            "complete": not self.gaps,
            "fail_on": list(
                dict.fromkeys(k for run in runs for k in run["fail_on"])
                if fail_on is None
                else fail_on
            ),
            "cases": self.tally.cases,
            "configs": sum(run["configs"] for run in runs),
            "backends": summary.backend_entries(self.tally, versions),
            "findings": sorted(findings.values(), key=summary.gravity),
            "unconfirmed": [
                {k: v for k, v in doubt.items() if k != "case"}
                for run in runs
                for doubt in run.get("unconfirmed", ())
            ],
        }
        if any("results" in run for run in runs):
            data["results"] = [result for run in runs for result in run.get("results", ())]
        folder.begin(data)
        folder.write_reports(data, summary.cell_entries(self.tally))
        return data


def _copied(sighting: _Sighting, out: Folder, id: str) -> dict[str, Any]:
    record = dict(sighting.record, id=id)
    if record.get("case"):
        for file in _within(sighting.run, record["case"]).parent.iterdir():
            if file.is_file() and not file.is_symlink() and ".earlier" not in file.name:
                out.copy_into(id, file)
    for key in ("case", "repro", "issue"):
        if record.get(key):
            record[key] = f"findings/{id}/{Path(record[key]).name}"
    return record
