"""Findings as people read them: in groups, the gravest first, under one count."""

import re

import numpy as np
import pytest
from frameworks import needs_fault, onnx_runtime
from support import case, cycle, kernel_file, ulpfuzz

from ulpfuzz import save_case

ROUNDED = ("softsign", "silu", "sigmoid", "tanhshrink", "hardswish", "mish")
KERNELS = """
def _one(x): return x.dtype.type(1)
def sigmoid(input): return _one(input) / (_one(input) + np.exp(-input))
def silu(input): return input * sigmoid(input)
def softsign(input): return input * (_one(input) / (_one(input) + np.abs(input)))
def tanhshrink(input): return input - np.tanh(input)
def mish(input): return input * np.tanh(np.log1p(np.exp(input)))
def hardswish(input):
    three, six = input.dtype.type(3), input.dtype.type(6)
    return input * np.minimum(np.maximum(input + three, three - three), six) * (_one(input) / six)
def leaky_relu(input, negative_slope): return np.maximum(input, input * input.dtype.type(0.01))
def relu(input): return input.clip(0) if input.shape != (2,) else input[2]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    cases = [case(op, "float16", input=[n / 97 for n in range(-280, 280)]) for op in ROUNDED]
    cases += [case("leaky_relu", params={"negative_slope": 0.5}, input=[-1, 2])]
    for own in (*cases, case("relu", input=cycle((2,), [1]))):
        save_case(own, folder / "cases" / f"{own.op}.json")
    kernel_file(folder, KERNELS)
    return folder


def replay(folder, *options):
    return ulpfuzz("replay", "cases", "--backends", "mine.py", *options, cwd=folder)


def test_every_report_has_one_count_and_the_gravest_group_first(folder):
    done = replay(folder)
    assert [f["severity"] for f in done.findings] == ["high", "medium", *["low"] * 6]
    assert len({f["group"] for f in done.findings}) == 3
    pages = ((done.out / name).read_text() for name in ("summary.md", "report.html"))
    for text in (done.stdout, *pages):
        assert set(re.findall(r"\d+ (?:groups?|findings?) to look at", text)) == {
            "3 groups to look at"
        }
        assert "is ignored: it equals the result for" in text
        assert re.search(r"narrow.?_intermediates", text)
    assert done.stdout.index("mine-leaky_relu-") < done.stdout.index("mine-relu-")
    assert "mine-softsign-" not in done.stdout  # It is folded into the table.


@pytest.mark.parametrize(
    ("op", "chosen", "status"),
    [("relu", "high", 0), ("relu", "medium", 1), ("relu", "low", 1), ("silu", "high,error", 0)],
)
def test_fail_on_takes_a_severity_and_any_graver_one(folder, op, chosen, status):
    options = "--backends", "mine.py", "--fail-on", chosen
    assert ulpfuzz("replay", f"cases/{op}.json", *options, cwd=folder).status == status


def test_explain_shows_what_was_tried(folder):
    done = ulpfuzz("explain", "cases/leaky_relu.json", "--backends", "mine.py", cwd=folder)
    assert "Severity: high. Cause: ignored_parameter." in done.stdout
    assert "Does not fit: ignored_strides" in done.stdout


def test_a_finding_that_the_shipped_list_knows_is_marked_and_still_fails(tmp_path):
    largest = onnx_runtime("(float[2] x) => (float[1] y) { y = ReduceMax (x) }", x=[1, np.nan])
    needs_fault(largest[0] == 1, "ONNX Runtime keeps a NaN in its maximum")
    done = ulpfuzz(
        "replay",
        "onnxruntime-amax-5027",
        "--backends",
        "onnxruntime",
        "--fail-on",
        "all",
        cwd=tmp_path,
    )
    assert (done.status, done.findings[0]["shipped"]) == (1, "onnxruntime-amax-5027")
    assert "--known shipped" in done.stdout
