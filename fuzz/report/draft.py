"""`issue.md`: a finding in the shape that its project's tracker asks for. A person files it."""

import platform
from collections.abc import Callable
from dataclasses import dataclass

from ulpfuzz.findings.finding import Finding
from ulpfuzz.importers.export import miopen_line
from ulpfuzz.importers.primitives import benchdnn_line
from ulpfuzz.importers.problems import Unrepresentable
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.tensor import Tensor

from . import words
from .markdown import escaped, fenced, table


@dataclass(frozen=True)
class _Tracker:
    name: str
    headings: tuple[str, str, str]
    """For the fault, the repro and the environment."""
    driver: Callable[[Case], str] | None = None


_PYTORCH = _Tracker("pytorch/pytorch", ("Describe the bug", "To reproduce", "Versions"))
_TRACKERS = {
    **dict.fromkeys(("aten", "aten-cuda", "nnpack", "cudnn", "inductor"), _PYTORCH),
    "mkldnn": _Tracker(
        "pytorch/pytorch, or uxlfoundation/oneDNN if benchdnn fails too",
        ("Summary", "Steps to reproduce", "Environment"),
        benchdnn_line,
    ),
    "miopen": _Tracker(
        "ROCm/rocm-libraries",
        ("Problem Description", "Steps to Reproduce", "GPU and ROCm Version"),
        miopen_line,
    ),
    "jax": _Tracker("jax-ml/jax", ("Description", "To reproduce", "System info")),
    "onnxruntime": _Tracker(
        "microsoft/onnxruntime", ("Describe the issue", "To reproduce", "System information")
    ),
    "tensorflow": _Tracker(
        "tensorflow/tensorflow",
        ("Current behavior", "Standalone code to reproduce the issue", "System information"),
    ),
}
_OWN = _Tracker("the kernel's own tracker", ("Summary", "To reproduce", "Environment"))
_FAULTS = {
    Verdict.CRASH: "crashes",
    Verdict.HANG: "hangs",
    Verdict.WRONG: "gives a wrong {}",
    Verdict.NONDETERMINISTIC: "gives another {} on each run",
    Verdict.ERROR: "raises on valid input",
    Verdict.IMPRECISE: "loses precision in its {}",
    Verdict.EXTREMAL: "gives a wrong {} on extreme values",
}
_MEANINGS = {
    "size": "with every axis cut to 2",
    "values": "on small integers",
    "dtype": "in float32",
    "layout": "when that tensor is contiguous",
    "non-finite": "on finite values",
    "threads": "on one thread",
    "gradients": "in the forward pass alone",
    "route": "when the op is called another way",
}


def _title(finding: Finding) -> str:
    subject = "result" if finding.output == "output" else finding.output
    named = [t.key for t in finding.triggers if t.axis not in (Axis.DATA, Axis.DTYPE)]
    condition = f" with {', '.join(named)}" if named else ""
    fault = _FAULTS[finding.kind].format(subject)
    return f"{finding.case.dtype} {finding.case.op} on {finding.backend} {fault}{condition}"


def _values(finding: Finding) -> list[str]:
    """Expected against actual, and what the other backends give."""
    samples, others = finding.comparison.samples, finding.witnesses
    if not samples:
        steady = finding.kind == Verdict.NONDETERMINISTIC
        shape, dtype = finding.case.outputs.get(finding.output, finding.case.outputs["output"])
        wanted = (
            "the same bits on each run" if steady else f"a {dtype} result of shape {list(shape)}"
        )
        parts = [
            f"Expected: {escaped(wanted)}. Actual:",
            fenced(words.printable(finding.comparison.problem, 2000)),
        ]
        rows = [(other.backend, other.version, other.verdict) for other in others]
        return parts + [table(("Other backend", "Version", "Verdict"), rows)] * bool(rows)
    shape, dtype = finding.case.outputs[finding.output]

    def row(label: str, values: list[float], verdict: str = "") -> list[str]:
        return [label, *([words.number(v, dtype) for v in values] or [""] * len(samples)), verdict]

    header = [finding.output, *(str(words.position(e.index, shape)) for e in samples), "Verdict"]
    lines = [
        row("expected", [element.exact for element in samples]),
        ["rounding explains", *(f"±{element.budget:.2g}" for element in samples), ""],
        row(f"actual: {finding.backend}", [element.actual for element in samples], finding.kind),
        *(row(f"{w.backend} ({w.version})", list(w.values), w.verdict) for w in others),
    ]
    return [table(header, lines)]


def _argument(finding: Finding) -> str:
    case = finding.case
    if not finding.comparison.samples:
        reason = f"The arguments meet the shape and dtype rules of {case.op}."
        if finding.kind == Verdict.NONDETERMINISTIC:
            reason = "Each run has the same inputs, on one thread or in deterministic mode."
    else:
        dtype = DTYPES[case.outputs[finding.output].dtype]
        width = "extended precision" if dtype.name == "float64" else "float64"
        reason = f"It is the definition of {case.op}, evaluated with NumPy alone, "
        if not dtype.floating:
            reason += "in exact integers. No step overflows."
        else:
            working = "float64" if dtype.name == "float64" else "float32"
            reason += (
                f"in {width}. The allowance bounds the effect of rounding each step to {working},"
                f" and the result to {dtype.name}, in any order of summation up to 1,024 terms."
            )
        if finding.kind == Verdict.WRONG and dtype.narrow:
            reason += f" Not even rounding every step to {dtype.name} explains the actual value."
    if agreeing := [w.backend for w in finding.witnesses if w.verdict == Verdict.PASS]:
        reason += f" These get the same case right: {', '.join(agreeing)}."
    return escaped(reason) + " No other backend ran this case." * (not finding.witnesses)


def _triggers(finding: Finding) -> str:
    lines = [
        f"- {escaped(trigger)}: the fault is gone {_MEANINGS.get(trigger.name, 'without it')}."
        for trigger in finding.triggers
    ]
    nothing = "No single change makes it vanish." if finding.searched else "Not searched for."
    return "\n".join(lines) or nothing


def _driver_line(case: Case, driver: Callable[[Case], str]) -> list[str]:
    dense = {k: Tensor(t.dtype, t.shape, t.data) for k, t in case.tensors.items()}
    for problem, what in ((case, "problem"), (case.with_tensors(dense), "shapes, but contiguous,")):
        try:
            line = fenced(driver(problem), "sh")
        except Unrepresentable as error:
            reason = error
            continue
        return [f"The same {what} for the driver, with its own values (not run):", line]
    return [f"There is no driver line for it: {escaped(reason)}."]


def draft(finding: Finding) -> str:
    tracker, files = _TRACKERS.get(finding.backend.partition(":")[0], _OWN), finding.files or {}
    fault, repro, environment = (f"### {heading}" for heading in tracker.headings)
    case, symptom = finding.case, escaped(words.failure_symptom(finding))
    parts = [
        f"# {escaped(_title(finding))}",
        f"<!-- A draft for {tracker.name}. Read it, run it, and look for duplicates first. -->",
        fault,
        f"{escaped(words.call(case))}: {symptom}",
        "\n".join(f"- {name}: {escaped(words.tensor(t))}" for name, t in case.tensors.items()),
        *[f"Kernels: {escaped(', '.join(finding.kernels))}"] * bool(finding.kernels),
        *[f"It was shrunk from a config of {escaped(', '.join(finding.networks))}."]
        * bool(finding.networks),
        *["The fault comes and goes, so the script loops."] * finding.flaky,
        *["The script composes the op from several calls."] * finding.composed,
        repro,
        fenced(str(files.get("repro.py", "")), "python"),
    ]
    if attached := [name for name in files if name != "repro.py"]:
        parts.append(f"It loads these attachments: {escaped(', '.join(attached))}")
    parts += _driver_line(case, tracker.driver) if tracker.driver else []
    parts += ["The library's log:", fenced("\n".join(finding.log[:8]))] * bool(finding.log)
    machine = f"{finding.version}\nPython {platform.python_version()}, {platform.platform()}"
    parts += [
        *("### Expected and actual", *_values(finding)),
        *("### Why the expected result is right", _argument(finding)),
        *("### Triggers", _triggers(finding)),
        *(environment, fenced(finding.environment or machine)),
    ]
    return "\n\n".join(parts) + "\n"
