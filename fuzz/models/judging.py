"""Judging each call of a model: what the model itself computed, and what every backend does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ulpfuzz.backends import BUILT_IN
from ulpfuzz.backends.network import Call, Computed
from ulpfuzz.checking import Failure, Outcome, check, gravest_of
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.runner import Runner

THE_MODEL = "the model"
"""Stands in a backend's place for the outputs that the model itself computed."""
_SILENT = (Verdict.UNSUPPORTED, Verdict.UNDECIDED)


def _result(found: Failure) -> dict[str, Any]:
    result: dict[str, Any] = {"verdict": found.kind}
    if (worst := found.comparison.worst) and found.kind not in _SILENT:
        numbers = {"budgets": found.comparison.excess, "error_ulps": worst.error_ulps}
        result |= {
            key: float(f"{n:.3g}") if n < float("inf") else "inf" for key, n in numbers.items()
        }
    return result


def _held_to_reference(computed: Computed, judge: Judge) -> Failure:
    if computed.case != judge.case:
        judge = Judge(computed.case, judge.max_ulp)
    outputs = {name: (values, values.dtype.name) for name, values in computed.outputs.items()}
    comparisons = {name: judge.compare(name, *outputs[name], computed.traits) for name in outputs}
    execution = Execution("", outputs=outputs)
    return gravest_of([Outcome(judge.case, execution, comparisons, judge=judge)])


def explains(other: Failure, real: Failure) -> bool:
    """Whether a backend fails as the model did, so that the two are one fault."""
    theirs, own = other.comparison, real.comparison
    as_bad = 2 * theirs.largest_error >= own.largest_error and 2 * theirs.failures >= own.failures
    return (other.output, other.kind) == (real.output, real.kind) and as_bad


@dataclass
class Account:
    """What came of a model's arithmetic calls."""

    calls: int = 0
    layers: list[dict[str, Any]] = field(default_factory=list)
    unjudged: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By op and reason."""

    def judge(
        self, call: Call, runners: Sequence[Runner], max_ulp: float | None
    ) -> tuple[Failure, dict[Runner, Failure]] | None:
        """The gravest result of the model itself and of each backend, whether or not it fails."""
        self.calls += 1
        if call.case is None or call.computed is None:
            self.unjudged[call.name, call.reason] += 1
            return None
        judge = Judge(call.case, max_ulp)
        real = _held_to_reference(call.computed, judge)
        found = {runner: gravest_of(check(runner, judge)) for runner in runners}
        if real.kind in _SILENT:
            self.unjudged[call.name, "undecided"] += 1
        results = {runner.backend.name: _result(own) for runner, own in found.items()}
        results[THE_MODEL] = _result(real)
        self.layers.append({"layer": call.layer, "op": call.case.op, "results": results})
        return real, found

    def gaps(self, allowed: Sequence[str]) -> list[str]:
        """About the calls that were not judged, apart from those with an `allowed` name."""
        names = dict.fromkeys(name for name, _ in self.unjudged)
        left = [name for name in names if not any(fnmatchcase(name, own) for own in allowed)]
        advice = "--allow-unjudged NAME accepts that"
        return [f"the calls of {', '.join(left)} were not judged; {advice}"] if left else []

    def record(self, network: str) -> dict[str, Any]:
        """For `summary.json`."""
        failing = [
            {"layer": row["layer"], "op": row["op"], "backend": name, **result}
            for row in self.layers
            for name, result in row["results"].items()
            if result["verdict"].failed and (name not in BUILT_IN or BUILT_IN[name].accountable)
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
