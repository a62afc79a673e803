"""Drafts, read as a maintainer would: the script is pasted and run."""

import re
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from frameworks import bfloat16, needs_fault, needs_one_pass_group_norm
from support import case, cycle, drawn, kernel_file, ulpfuzz

from ulpfuzz import Tensor, save_case
from ulpfuzz.checking import Failure, gravest_of
from ulpfuzz.checking import check as run_on
from ulpfuzz.findings import evidence, inlining, script
from ulpfuzz.findings.causes.cause import Cause
from ulpfuzz.findings.standard import in_the_standard
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report.draft import drafts, with_version
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

OUR_WORDS = re.compile(r"\b(trigger|ceiling|route|extremal|budget|verdict|witness)", re.IGNORECASE)
KERNELS = """
def relu(input):
    flat = np.lib.stride_tricks.as_strided(input, (input.size,), (input.itemsize,))
    return np.maximum(flat, 0).reshape(input.shape)

def _halved(input):
    raise ValueError("cannot do that")

def tanh(input):
    return _halved(input)

def sum(input, dim, keepdim):
    total = np.zeros((), input.dtype)
    for value in input.ravel():
        total = total + value
    return total

def mean(input, dim, keepdim):
    return sum(input, dim, keepdim) / input.dtype.type(input.size)

def neg(input):
    return -input if input.size < 1000 else input
"""


def block(text, language):
    return re.search(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[1]


def headings(text):
    return re.findall(r"^### (.*)$", text, re.MULTILINE)


@pytest.fixture(scope="module")
def runners():
    with available(["mkldnn", "aten", "onnxruntime"], Limits()) as found:
        yield {runner.backend.name: runner for runner in found}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """The folder of a replay on a kernel file, and its drafts' paths by op."""
    folder = tmp_path_factory.mktemp("drafts")
    ones, noise = cycle((4096,), [1], "float16"), np.random.default_rng(0).normal(size=300_000)
    cases = [
        case("relu", input=cycle((2,), [1, 2], strides=(2,))),
        case("tanh", input=[1]),
        case("sum", input=ones),
        case("mean", input=ones),
        case("neg", input=Tensor.of(noise, "float32")),
    ]
    for problem in cases:
        save_case(problem, folder / "cases" / f"{problem.op}.json")
    done = ulpfuzz("replay", "cases", "--backends", kernel_file(folder, KERNELS), cwd=folder)
    return folder, {finding["op"]: done.out / finding["issue"] for finding in done.findings}


def test_a_pasted_script_prints_what_the_draft_says_beside_a_control(own):
    folder, paths = own
    text = paths["relu"].read_text()
    pasted = subprocess.run(
        [sys.executable, "-c", block(text, "python")], cwd=folder, capture_output=True, text=True
    )
    assert pasted.stdout == block(text, "text")
    assert pasted.stdout == "actual: [1.0, 113.0]\ncontiguous input: [1.0, 2.0]\n"
    assert "non-contiguous `input` gives a wrong result: 113 instead of 2" in text.split("\n")[0]
    assert "read as contiguous" in text and str(folder) not in text
    assert re.search(r"At a larger size .* [\d,]{5,} elements are further off", text)


def test_every_draft_is_short_and_has_none_of_our_words(own):
    assert len(own[1]) == 5
    for path in own[1].values():
        text = path.read_text().partition("### Environment")[0]
        assert text.count("\n") < 60 and len(text) < 4000 and not OUR_WORDS.search(text)


def test_an_exception_comes_with_its_whole_traceback(own):
    printed = block(own[1]["tanh"].read_text(), "text")
    assert re.findall(r", in (\S+)", printed) == ["<module>", "tanh", "_halved"]
    assert printed.endswith("ValueError: cannot do that\n")


def test_a_draft_names_the_other_ops_of_its_group(own):
    texts = {op: path.read_text() for op, path in own[1].items()}
    assert "same cause shows in `mean`." in texts["sum"]
    assert "same cause shows in `sum`." in texts["mean"]
    assert "shows in" not in texts["relu"]
    assert not list(own[0].rglob("*.earlier*"))


def test_a_large_case_needs_no_attachment_where_any_values_fail(own):
    path = own[1]["neg"]
    assert path.with_name("input.npy").exists() and "repeats a few values" in path.read_text()
    assert ".npy" not in path.read_text() and block(path.read_text(), "text").startswith("actual:")


def test_compare_adds_a_newer_version_once(own):
    folder, paths = own
    path = paths["relu"]
    path.write_text(path.read_text().replace("Seen on kernel file.", "Seen on an older one."))
    flags = "--old", sys.executable, "--new", sys.executable, "--backends", "mine.py"
    done = ulpfuzz("compare", path.parent, path.parent, *flags, "--out", "compared", cwd=folder)
    assert done.status == 0
    assert "- Seen on an older one. It still fails on kernel file.\n" in path.read_text()


def drafted(runner, problem):
    failure = gravest_of(run_on(runner, Judge(problem)))
    assert failure.kind.failed
    finding = evidence.as_finding(runner, failure, (), shrunk=False)
    finding = evidence.for_its_draft(runner, finding, failure, mild=False, brief=False)
    return failure, finding


def test_a_version_is_added_only_to_a_draft_of_that_backend(runners):
    total = bfloat16([256]).index_add(0, torch.tensor([0] * 4), bfloat16([1] * 4))
    needs_fault(total == 256, "index_add adds up in float32")
    problem = case("index_add", "bfloat16", params={"dim": 0}, input=[256.0], source=[1.0] * 4,
                   index=Tensor.of([0] * 4, "int64"))  # fmt: skip
    failure, finding = drafted(runners["aten"], problem)
    text, failing = drafts(finding)["issue.md"], [failure.outcome]
    passing = run_on(runners["aten"], Judge(case("relu", input=[1])))
    assert with_version(text, "mkldnn", "torch 99", failing) == text
    assert with_version(text, "aten", finding.version, failing) == text
    newer = with_version(text, "aten", "torch 99", failing)
    assert with_version(newer, "aten", "torch 99", failing) == newer != text
    assert "fails on torch 99. It passes on torch 100." in with_version(
        newer, "aten", "torch 100", passing
    )
    assert block(text, "text") == "actual: [256.0]\nfloat64: [260.0]\n"


def test_a_fault_of_onednn_has_a_draft_for_each_tracker(tmp_path):
    bias = cycle((2,), [1], strides=(2,))
    problem = case("conv1d", input=[[[1]]], weight=[[[1]], [[1]]], bias=bias)
    input, strided = torch.ones(1, 1, 1).to_mkldnn(), torch.tensor([1.0, 113, 1])[::2]
    output = torch.conv1d(input, torch.ones(2, 1, 1), strided).to_dense()
    needs_fault(output.max() == 114, "oneDNN reads a strided bias correctly")
    save_case(problem, tmp_path / "case.json")
    done = ulpfuzz("replay", "case.json", "--backends", "mkldnn", cwd=tmp_path)
    path = done.out / done.findings[0]["issue"]
    text, second = path.read_text(), path.with_name("issue-onednn.md").read_text()
    assert re.match(r"# float32 `conv1d` .*to_mkldnn\(\).*non-contiguous `bias`.*114", text)
    assert headings(text) == ["🐛 Describe the bug", "Versions"]
    assert len(list(filter(None, block(text, "python").split("\n")))) <= 10
    assert block(text, "text") == "actual: [2.0, 114.0]\ncontiguous bias: [2.0, 2.0]\n"
    assert "numerical_accuracy" in text and "PyTorch version:" in text
    assert "benchdnn --conv" in second and re.search(r"### Version\nv\d.*Git Hash", second)


def test_a_fault_of_a_function_body_goes_to_the_standard(runners):
    needs_one_pass_group_norm()
    runner = runners["onnxruntime"]
    problem = case("group_norm", input=[[11777, 11775]], params={"num_groups": 1})
    _, finding = drafted(runner, problem)
    finding = replace(finding, environment=runner.environment)
    text = drafts(finding)["issue.md"]
    assert "draft for onnx/onnx" in text and "`GroupNormalization`" in text.split("\n")[0]
    runtime = drafts(replace(finding, in_the_standard=False))["issue.md"]
    assert "### Execution Provider\nDefault CPU" in runtime and "fill this in" not in runtime
    assert re.search("### Architecture\n(X64|ARM64)", runtime)


def test_a_result_that_the_function_body_does_not_give_stays_with_the_runtime(runners):
    runner, problem = runners["onnxruntime"], case("elu", input=[-1.0])
    (outcome, *_) = run_on(runner, Judge(problem))
    found = outcome.of("output")
    planted = replace(found, verdict=Verdict.WRONG, worst=replace(found.worst, actual=-0.5))
    failure = Failure(replace(outcome, comparisons={"output": planted}), "output")
    assert not in_the_standard(runner, failure, Cause("one_pass_variance"))


@pytest.mark.parametrize("name", ["aten", "mkldnn", "onnxruntime"])
def test_a_flat_script_computes_what_its_program_does(runners, name, tmp_path):
    runner, compared = runners[name], 0
    ops = ["conv2d", "batch_norm", "linear", "max_pool2d"] if name == "mkldnn" else None
    for problem in drawn(80, ops, keep=lambda own: own.size < 100 and own.repeats == 1):
        for outcome in run_on(runner, Judge(problem)):
            if outcome.verdict != Verdict.PASS:
                continue
            output = list(outcome.comparisons)[-1]
            failure = Failure(outcome, output)
            text = script.written(runner.backend, failure).rpartition("print(")[0]
            path = tmp_path / "flat.py"
            path.write_text(f"{text}print({output}.flatten().tolist())")
            wanted = outcome.execution.outputs[output][0].ravel().tolist()
            assert runner.run_script(path, 30) == (Verdict.PASS, f"{wanted}\n"), text
            compared += 1
        if compared >= 16:
            return
    raise AssertionError(f"only {compared} scripts were compared")


def test_inlining_keeps_a_compiled_function_and_drops_what_the_output_does_not_need(tmp_path):
    source = (
        "import functools\nimport math\n"
        "def forward(x):\n    return x + 1\n"
        "@functools.cache\n"
        "def compiled(x):\n    y = forward(x)\n    return {'output': y, 'other': 0}\n"
        "def run(x, unused):\n    spare = unused * 2\n    return compiled(x)\n"
    )
    text = "\n".join(
        inlining.lines(inlining.flattened(source, {"x": "2", "unused": "5"}, "output"))
    )
    (tmp_path / "flat.py").write_text(text)
    assert runpy.run_path(str(tmp_path / "flat.py"))["output"] == 3
    assert "@functools.cache" in text and not re.search("forward|unused|other|math|run", text)
