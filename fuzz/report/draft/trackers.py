"""The form of each project's tracker, and which one a finding goes to."""

import platform
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ulpfuzz.findings.finding import Finding
from ulpfuzz.importers.export import miopen_line
from ulpfuzz.importers.primitives import benchdnn_line
from ulpfuzz.strategies.case import Case

from ..markdown import escaped, fenced

Answer = Callable[[Finding], str]
"""Fills a field that asks about the environment."""

SUMMARY, SCRIPT, OUTPUT, EXPECTED, FACTS, DRIVER = _PARTS = (
    "summary",
    "script",
    "output",
    "expected",
    "facts",
    "driver",
)
_UNKNOWN = "(fill this in)"
_ARCHITECTURES = {"x86_64": "X64", "AMD64": "X64", "aarch64": "ARM64", "arm64": "ARM64"}


@dataclass(frozen=True)
class Tracker:
    name: str
    fields: Mapping[str, tuple[str, ...] | Answer]
    """By heading: the parts of the report that go there, or an answer."""
    advice: str = ""
    """For the person who files it."""
    prefix: str = ""
    driver: Callable[[Case], str] | None = None


def _environment(finding: Finding) -> str:
    machine = f"{finding.version}\nPython {platform.python_version()}, {platform.platform()}"
    return fenced(finding.environment or machine)


def _found(finding: Finding, pattern: str) -> str:
    match = re.search(pattern, finding.environment, re.MULTILINE)
    return match[1].strip() if match else _UNKNOWN


def _line(name: str) -> Answer:
    """The value of a line `name: value` of the framework's own report."""
    return lambda finding: escaped(_found(finding, rf"^{name}: *(.+)$"))


def _always(text: str) -> Answer:
    return lambda finding: text


def _architecture(finding: Finding) -> str:
    return _ARCHITECTURES.get(_found(finding, "^Architecture: (.+)$"), "Other / Unknown")


def _onednn_version(finding: Finding) -> str:
    version = _found(finding, r"(?:MKL-DNN|oneDNN) (v\d.*)$")
    return escaped(f"{version}, as built into {finding.version}")


_PYTORCH_ADVICE = (
    "Read https://pytorch.org/docs/stable/notes/numerical_accuracy.html, and the policy on"
    " AI-assisted reports in PyTorch's CONTRIBUTING.md."
)
_PYTORCH = Tracker(
    "pytorch/pytorch", {"🐛 Describe the bug": _PARTS, "Versions": _environment}, _PYTORCH_ADVICE
)
_INDUCTOR = Tracker(
    "pytorch/pytorch, as a torch.compile bug",
    {
        "🐛 Describe the bug": (SUMMARY, SCRIPT, EXPECTED, FACTS),
        "Error logs": (OUTPUT,),
        "Versions": _environment,
    },
    f"{_PYTORCH_ADVICE} Its rules for fuzzers are default tolerances, a float64 baseline, and no"
    " comparing of max or min indices. If this meets them, add the label `topic: fuzzer`.",
)
_ONEDNN = Tracker(
    "uxlfoundation/oneDNN",
    {
        "Summary": (SUMMARY, FACTS),
        "Version": _onednn_version,
        "Environment": _environment,
        "Steps to reproduce": (SCRIPT, DRIVER),
        "Observed behavior": (OUTPUT,),
        "Expected behavior": (EXPECTED,),
    },
    "File issue.md with PyTorch first, and this one only if benchdnn fails too.",
    driver=benchdnn_line,
)
_ROCM = Tracker(
    "ROCm/rocm-libraries",
    {
        "Problem Description": (SUMMARY, EXPECTED, FACTS),
        "Operating System": _line("OS"),
        "CPU": _line("Model name"),
        "GPU": _line("GPU models and configuration"),
        "ROCm Version": _line("ROCM used to build PyTorch"),
        "ROCm Component": _always("MIOpen"),
        "Steps to Reproduce": (SCRIPT, OUTPUT, DRIVER),
        "Additional Information": _environment,
    },
    prefix="[Issue]: ",
    driver=miopen_line,
)
_JAX = Tracker(
    "jax-ml/jax",
    {
        "Description": _PARTS,
        "System info (python version, jaxlib version, accelerator, etc.)": _environment,
    },
)
_ONNXRUNTIME = Tracker(
    "microsoft/onnxruntime",
    {
        "Describe the issue": (SUMMARY, EXPECTED, FACTS),
        "To reproduce": (SCRIPT, OUTPUT),
        "Platform": _line("Platform"),
        "OS Version": _line("OS Version"),
        "ONNX Runtime Installation": _line("ONNX Runtime Installation"),
        "ONNX Runtime Version or Commit ID": _line("ONNX Runtime Version or Commit ID"),
        "ONNX Runtime API": _always("Python"),
        "Architecture": _architecture,
        "Execution Provider": lambda finding: escaped(finding.wording.provider),
    },
)
_ONNX = Tracker(
    "onnx/onnx",
    {
        "Describe the bug": (SUMMARY, FACTS),
        "System information": _environment,
        "Reproduction instructions": (SCRIPT, OUTPUT),
        "Expected behavior": (EXPECTED,),
    },
)
_TENSORFLOW = Tracker(
    "tensorflow/tensorflow",
    {
        "Issue type": _always("Bug"),
        "Have you reproduced the bug with TensorFlow Nightly?": (
            lambda finding: "Yes" if "dev" in finding.version else "No"
        ),
        "Source": _line("Source"),
        "TensorFlow version": _line("TensorFlow version"),
        "Custom code": _always("Yes"),
        "OS platform and distribution": _line("System"),
        "Current behavior?": (SUMMARY, EXPECTED, FACTS),
        "Standalone code to reproduce the issue": (SCRIPT,),
        "Relevant log output": (OUTPUT,),
    },
)
_OWN = Tracker(
    "its own tracker",
    {
        "Summary": (SUMMARY, EXPECTED, FACTS),
        "To reproduce": (SCRIPT, OUTPUT),
        "Environment": _environment,
    },
)
_OPENVINO = Tracker(
    "openvinotoolkit/openvino",
    {
        "OpenVINO Version": _line("OpenVINO Version"),
        "Operating System": _line("Operating System"),
        "Framework": _always("ONNX"),
        "Issue description": (SUMMARY, EXPECTED, FACTS),
        "Step-by-step reproduction": (SCRIPT,),
        "Relevant log output": (OUTPUT,),
    },
    prefix="[Bug]: ",
)
_FORMS = {
    tracker.name: tracker
    for tracker in (_PYTORCH, _INDUCTOR, _ONEDNN, _ROCM, _JAX, _ONNXRUNTIME, _TENSORFLOW, _OPENVINO)
}


def trackers_of(finding: Finding) -> list[Tracker]:
    """One that we have no form for gets a plain one."""
    if finding.in_the_standard:
        return [_ONNX]
    names = finding.wording.trackers
    return [_FORMS.get(name) or replace(_OWN, name=escaped(name)) for name in names] or [_OWN]
