"""Joining the summaries of several runs, so that each fault appears once."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ulpfuzz.campaign.results import free_name
from ulpfuzz.campaign.tally import COUNTS, Cell, Tally
from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import message_of, nature
from ulpfuzz.findings.known import Status
from ulpfuzz.findings.severity import by_kind, severity
from ulpfuzz.oracle.verdict import Comparison, Element, Verdict
from ulpfuzz.report import summary
from ulpfuzz.report.groups import is_bare
from ulpfuzz.report.summary import Record
from ulpfuzz.shrinking.features import triggers_named
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import read_text

from .folder import Folder, read_summary

_PRECEDENCE = (Status.WORSE, Status.NEW, Status.FLAKY, Status.KNOWN, Status.FIXED, Status.NOT_RUN)
"""A fault that one run saw is not fixed because another did not."""
_EXTREMES = {"started": min, "first_seen": min, "most_failing": max, "most_share": max}


@dataclass
class _Sighting:
    run: Path
    record: Record

    @property
    def order(self) -> tuple[object, ...]:
        """The best example first. A milder one must not hide what another run has measured."""
        record = self.record
        flaws = not record.get("reproduced"), Verdict(record["kind"]).rank, not record.get("shrunk")
        status, harm = _PRECEDENCE.index(record["status"]), Severity(record["severity"]).rank
        return status, harm, *flaws, record.get("elements", 0)

    @property
    def key(self) -> tuple[str, ...]:
        record = self.record
        # A run has compared its findings with its known list already.
        if record.get("entry", record["id"]) == record["id"] and "reason" in record:
            return (record["id"],)
        if is_bare(record):
            return (record["group"], record["op"])
        message = message_of(record["kind"], record.get("problem", ""))
        cause = record["cause"], record.get("subject")
        own = nature(record["kind"], message, record["triggers"], *cause)
        return record["backend"], record["op"], record["output"], *own


def _within(run: Path, name: str) -> Path:
    if not (path := (run / name).resolve()).is_relative_to(run.resolve()):
        raise UsageError(f"{run / 'summary.json'}: {name!r} lies outside the run's folder")
    return path


def _finding(run: Path, record: Record, max_elements: int) -> Finding | None:
    """As much of it as its severity needs."""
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
    _faults: dict[tuple[object, ...], list[_Sighting]] = field(default_factory=dict)

    def add(self, run: Path) -> None:
        run = run if run.is_dir() or not run.exists() else run.parent
        if any(run.resolve() == seen.resolve() for seen in self.summaries):
            return
        data = self.summaries[run] = read_summary(run)
        try:
            self._count(run, data)
            seen: Counter[tuple[str, ...]] = Counter()
            for record in data["findings"]:
                finding = _finding(run, record, self.max_elements)
                # The first release wrote neither key.
                grade = severity(finding) if finding else by_kind(record["kind"])
                own = _Sighting(run, {"cause": None, "severity": grade, **record})
                # Two rows of one run stay two.
                self._faults.setdefault((*own.key, seen[own.key]), []).append(own)
                seen[own.key] += 1
        except (LookupError, TypeError, json.JSONDecodeError) as error:
            raise UsageError(f"{run}: not a whole output folder: {error!r}") from None

    def _count(self, run: Path, data: Record) -> None:
        self.tally.cases += data["cases"]
        self.tally.elements += data.get("elements", 0)
        for name, counts in data["backends"].items():
            self.tally.backends[name].update({key: counts.get(key, 0) for key in COUNTS})
        coverage = run / "coverage.json"
        for cell in json.loads(read_text(coverage))["cells"] if coverage.exists() else ():
            counts = Counter({key: cell[key] for key in ("compared", "unsupported", "undecided")})
            bands = Counter(dict(enumerate(cell["bands"])))
            own = Cell(counts, set(cell["kernels"]), bands, cell["closest"])
            self.tally.cells[cell["op"], cell["backend"], cell["dtype"]].add(own)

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
        for own in sorted(self._faults.values(), key=lambda own: len(own[0].key) > 1):
            best = min(own, key=lambda sighting: sighting.order)
            id = free_name(Path(best.record["id"]).name, findings)
            findings[id] = _copied(best, folder, id) | {
                "hits": sum(s.record["hits"] for s in own),
                "networks": sorted({n for s in own for n in s.record.get("networks", ())}),
                "dtypes": sorted({name for s in own for name in s.record.get("dtypes", ())}),
                "machines": sorted({s.record["machine"] for s in own if s.record.get("machine")}),
                **_extremes([sighting.record for sighting in own]),
            }
        runs = list(self.summaries.values())
        seeds = list(dict.fromkeys(run["seed"] for run in runs))
        versions = {k: v.get("version", "") for run in runs for k, v in run["backends"].items()}
        data: dict[str, Any] = {
            "format": summary.FORMAT,
            "seed": seeds[0] if len(seeds) == 1 else None,
            "seeds": seeds,
            **_extremes(runs),
            "complete": not self.gaps,
            "fail_on": list(
                dict.fromkeys(k for run in runs for k in run["fail_on"])
                if fail_on is None
                else fail_on
            ),
            "cases": self.tally.cases,
            "elements": self.tally.elements,
            "configs": sum(run["configs"] for run in runs),
            "backends": summary.backend_entries(self.tally, versions),
            "findings": sorted(findings.values(), key=summary.gravity),
            "unconfirmed": [
                {k: v for k, v in doubt.items() if k != "case"}
                for run in runs
                for doubt in run.get("unconfirmed", ())
            ],
        }
        for name in ("results", "unexamined"):
            if any(name in run for run in runs):
                data[name] = [own for run in runs for own in run.get(name, ())]
        folder.begin(data)
        folder.write_reports(data, summary.cell_entries(self.tally))
        return data


def _extremes(records: Sequence[Record]) -> dict[str, Any]:
    values = {name: [own[name] for own in records if name in own] for name in _EXTREMES}
    return {name: pick(values[name]) for name, pick in _EXTREMES.items() if values[name]}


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
