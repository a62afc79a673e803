"""Judging each call of a model on every backend."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ulpfuzz.backends.network import Call
from ulpfuzz.checking import Failure, check, gravest_of
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.runner import Runner

_SILENT = (Verdict.UNSUPPORTED, Verdict.UNDECIDED)


def _result(found: Failure) -> dict[str, Any]:
    result: dict[str, Any] = {"verdict": found.kind}
    if (worst := found.comparison.worst) and found.kind not in _SILENT:
        numbers = {"budgets": found.comparison.excess, "error_ulps": worst.error_ulps}
        result |= {
            key: float(f"{n:.3g}") if n < float("inf") else "inf" for key, n in numbers.items()
        }
    return result


@dataclass
class Account:
    """What came of a model's arithmetic calls."""

    calls: int = 0
    layers: list[dict[str, Any]] = field(default_factory=list)
    unjudged: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By op and reason."""

    def judge(
        self, call: Call, runners: Sequence[Runner], max_ulp: float | None
    ) -> dict[Runner, Failure]:
        """The gravest result on each backend, whether or not it fails."""
        self.calls += 1
        if call.case is None:
            self.unjudged[call.name, call.reason] += 1
            return {}
        judge = Judge(call.case, max_ulp)
        found = {runner: gravest_of(check(runner, judge)) for runner in runners}
        if all(own.kind in _SILENT for own in found.values()):
            ran = any(own.kind == Verdict.UNDECIDED for own in found.values())
            self.unjudged[call.name, "undecided" if ran else "no backend runs it"] += 1
        results = {runner.backend.name: _result(own) for runner, own in found.items()}
        self.layers.append({"layer": call.layer, "op": call.case.op, "results": results})
        return found

    def record(self, network: str) -> dict[str, Any]:
        """For `summary.json`."""
        failing = [
            {"layer": row["layer"], "op": row["op"], "backend": name, **result}
            for row in self.layers
            for name, result in row["results"].items()
            if result["verdict"].failed and name != "naive"
        ]
        return {
            "name": network,
            "calls": self.calls,
            "judged": self.calls - self.unjudged.total(),
            "first_failures": [
                f for f in failing if f is next(g for g in failing if g["backend"] == f["backend"])
            ],
            "unjudged": [
                {"op": op, "reason": why, "calls": n, "share": round(n / self.calls, 4)}
                for (op, why), n in self.unjudged.most_common()
            ],
            "layers": self.layers,
        }
