"""`summary.json`, whose keys scripts depend on."""

import math
from typing import Any

from ulpfuzz.search.finding import Finding
from ulpfuzz.search.tally import COUNTS, Tally

from . import words

FORMAT = 1


def _finite(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


def finding_entry(id: str, finding: Finding, hits: int) -> dict[str, Any]:
    entry = {
        "id": id,
        "status": "new",
        "kind": finding.kind,
        "backend": finding.backend,
        "op": finding.case.op,
        "output": finding.output,
        "dtype": finding.case.dtype,
        "hits": hits,
        "case": f"findings/{id}/case.json",
        "repro": f"findings/{id}/repro.py",
        "symptom": words.finding_symptom(finding),
        "triggers": [trigger.key for trigger in finding.triggers],
        "elements": finding.case.size,
        "kernels": finding.kernels,
        "route": finding.route or None,
        "storage": finding.storage or None,
        "composed": finding.composed,
        "shrunk": finding.shrunk,
        "reproduced": finding.reproduced,
    }
    if (worst := finding.comparison.worst) is not None:
        measures = {"expected": worst.exact, "actual": worst.actual}
        measures |= {"error_ulps": worst.error_ulps, "budget_ulps": worst.budget_ulps}
        entry |= {key: _finite(value) for key, value in measures.items()}
    return entry


def backend_entries(tally: Tally, versions: dict[str, str]) -> dict[str, Any]:
    return {
        name: {
            **{key: tally.backends[name][key] for key in COUNTS},
            "version": version,
            "kernels": sorted(tally.kernels[name]),
        }
        for name, version in versions.items()
    }
