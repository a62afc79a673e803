"""`summary.json` and `coverage.json`, whose keys scripts depend on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ulpfuzz.campaign.results import Results, Row
from ulpfuzz.campaign.tally import BANDS, COUNTS, Tally, band
from ulpfuzz.checking import Failure
from ulpfuzz.findings.causes.cause import Cause, Severity
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.known import Entry, Status, scope_of
from ulpfuzz.findings.severity import by_kind, fails_on, severity
from ulpfuzz.oracle.verdict import Verdict

from . import words

FORMAT = 1
_REFUSALS = 5
_FILES = {"case": "case.json", "repro": "repro.py", "issue": "issue.md"}

Record = Mapping[str, Any]
"""A summary or a part of one, as JSON holds it."""

_DESCRIBED = WeakKeyDictionary[Finding, Record]()
"""A run writes its summary every few seconds, in which few findings change."""


def _finite(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


def _facts(finding: Finding) -> dict[str, Any]:
    case = finding.case
    facts: dict[str, Any] = {
        "kind": finding.kind,
        "backend": finding.backend,
        "op": case.op,
        "output": finding.output,
        "dtype": case.named_dtype,
        "reference": "sampled" if finding.comparison.sampled else "formula",
        "symptom": words.failure_symptom(finding),
        "triggers": [trigger.key for trigger in finding.triggers],
        "edges": list(map(str, finding.edges)),
        "cause": finding.cause and finding.cause.name,
        "subject": finding.subject or None,
        "evidence": finding.cause and finding.cause.evidence,
        "severity": severity(finding),
        "harm": finding.harm or None,
        "covers": scope_of(finding),
        "examined": finding.examined,
        "base_fails": bool(finding.base),
        "env": dict(finding.env),
        "call": words.call(case),
        "inputs": {name: words.tensor(tensor) for name, tensor in case.tensors.items()},
        "elements": case.size,
        "kernels": finding.kernels,
        "route": finding.route or None,
        "storage": finding.storage or None,
        "composed": finding.composed,
        "flaky": finding.flaky,
        "shrunk": finding.shrunk,
        "reproduced": finding.reproduced,
        "others": {witness.backend: witness.verdict for witness in finding.witnesses},
        "also_fails": finding.also_fails,
        "untried": finding.untried,
        "problem": finding.comparison.problem,
        "machine": finding.machine,
        "networks": finding.networks,
    }
    if finding.shrinking:
        facts |= {
            "shrink_seconds": round(finding.shrinking[0], 2),
            "shrunk_from": finding.shrinking[1],
        }
    if (worst := finding.comparison.worst) is not None:
        measures = {"expected": worst.exact, "actual": worst.actual}
        measures |= {"error_ulps": worst.error_ulps, "budget_ulps": worst.budget_ulps}
        facts |= {key: _finite(value) for key, value in measures.items()}
        facts["near_zero"] = worst.near_zero and math.isfinite(worst.actual)
        facts["where"] = {
            "shape": case.outputs[finding.output].shape,
            "failing": finding.comparison.failures,
            "worst": words.position(worst.index, case.outputs[finding.output].shape),
            "map": ["".join(str(band(excess)) for excess in row) for row in finding.error_map],
        }
    return facts


def _absent(id: str, entry: Entry, status: Status) -> dict[str, Any]:
    return {
        "kind": entry.kind,
        "backend": entry.backend,
        "op": entry.op,
        "output": entry.output,
        "dtype": entry.case and entry.case.named_dtype,
        "case": None if status == Status.NOT_RUN else f"findings/{id}/case.json",
        "repro": None,
        "symptom": "",
        "triggers": entry.triggers,
        "cause": entry.cause or None,
        "severity": entry.severity or by_kind(entry.kind),
    }


def finding_entry(id: str, row: Row) -> dict[str, Any]:
    record, entry = {"id": id, "status": row.status, "hits": row.hits.count}, row.entry
    if row.finding is not None:
        if row.finding not in _DESCRIBED:
            _DESCRIBED[row.finding] = _facts(row.finding)
        record |= {key: f"findings/{id}/{name}" for key, name in _FILES.items()}
        record |= {**_DESCRIBED[row.finding], **row.facts}
        record |= {"most_failing": row.hits.most_failing, "most_share": row.hits.most_share}
        record["dtypes"] = sorted(row.hits.dtypes | {row.finding.case.named_dtype})
    elif entry is not None:
        record |= _absent(id, entry, row.status)
    if entry is not None:
        record |= {"entry": entry.id, "reason": entry.reason, "url": entry.url or None}
        record["note"] = row.note
    return record


def result_entry(path: str, backend: str, found: Failure) -> dict[str, Any]:
    """A replayed case's verdict on one backend."""
    run = found.outcome.execution
    entry: dict[str, Any] = {"case": path, "backend": backend, "verdict": found.kind}
    if found.kind != Verdict.UNSUPPORTED and run.program:
        entry |= {"output": found.output, "route": run.route, "storage": run.program.storage}
    if found.kind.reported or found.kind == Verdict.UNSUPPORTED:
        entry["symptom"] = words.failure_symptom(found)
    compared = found.outcome.comparisons
    entry["undecided"] = [name for name in compared if compared[name].verdict == Verdict.UNDECIDED]
    return {key: value for key, value in entry.items() if value}


def summary_of(results: Results, fail_on: Sequence[str], complete: bool) -> dict[str, Any]:
    findings = [finding_entry(id, row) for id, row in results.rows.items()]
    return {
        "format": FORMAT,
        "seed": results.seed,
        "started": results.started,
        "complete": complete,
        "fail_on": list(fail_on),
        "cases": results.tally.cases,
        "configs": results.tally.configs,
        "elements": results.tally.elements,
        "backends": backend_entries(results.tally, results.versions),
        "findings": sorted(findings, key=gravity),
        "unconfirmed": results.doubts,
        **results.extra,
    }


def cause_of(finding: Record) -> Cause | None:
    name = finding.get("cause")
    return Cause(name, finding.get("evidence", ""), finding.get("subject") or "") if name else None


def gravity(finding: Record) -> tuple[object, ...]:
    """News first, then the gravest. Of two alike, one that needs less is the likelier sight."""
    status, kind = Status(finding["status"]), Verdict(finding["kind"])
    grade, unshrunk = Severity(finding["severity"]).rank, not finding.get("shrunk")
    harm = grade, not finding.get("examined", True), unshrunk, kind.rank, not finding["cause"]
    return (
        not status.news and list(Status).index(status),
        finding.get("base_fails", False),
        *harm,
        len(finding["triggers"]),
        finding["id"],
    )


def fails(summary: Record, finding: Record) -> bool:
    chosen = fails_on(summary["fail_on"], finding["kind"], finding.get("severity"))
    return Status(finding["status"]).news and chosen


def backend_entries(tally: Tally, versions: dict[str, str]) -> dict[str, Any]:
    return {
        name: {
            **{key: tally.backends[name][key] for key in COUNTS},
            "version": version,
            "refusals": dict(tally.refusals(name).most_common(_REFUSALS)),
            "kernels": sorted(tally.kernels(name)),
        }
        for name, version in versions.items()
    }


def cell_entries(tally: Tally) -> list[dict[str, Any]]:
    return [
        {
            "op": op,
            "backend": backend,
            "dtype": dtype,
            **{key: cell.counts[key] for key in ("compared", "unsupported", "undecided")},
            "kernels": sorted(cell.kernels),
            "closest": round(cell.closest, 3),
            "bands": [cell.bands[position] for position in range(len(BANDS) + 1)],
        }
        for (op, backend, dtype), cell in sorted(tally.cells.items())
    ]
