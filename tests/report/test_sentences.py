"""Each kind of sentence in a draft, on a fault of which it is true and on one where it is not."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from frameworks import needs_fault, onnx_runtime
from support import case, cycle, kernel_file, ulpfuzz

from ulpfuzz import Case, Tensor, save_case

pytestmark = pytest.mark.slow
KERNELS = """
def relu(input):  # Always wrong.
    return np.maximum(input, 0) + 1

def abs(input):  # Wrong only for a batch of one.
    return np.abs(input) + (input.ndim == 2 and input.shape[0] == 1 and input.shape[1] > 1)

def neg(input):  # Wrong only on large values.
    return np.where(np.abs(input) > 1000, 0, -input).astype(input.dtype)

def square(input):  # Wrong only in float16.
    return input * input + (input.dtype == np.float16)

def floor(input):  # Ignores strides.
    flat = np.lib.stride_tricks.as_strided(input, (input.size,), (input.itemsize,))
    return np.floor(flat).reshape(input.shape)

def leaky_relu(input, negative_slope):  # Ignores its parameter.
    return np.where(input > 0, input, input * 0.01).astype(input.dtype)

def sum(input, dim, keepdim):  # Drops the terms past the 64th.
    return np.asarray(input.ravel()[:64].sum(dtype=np.float64), input.dtype)

def ceil(input):  # Wrong by another amount in each process.
    import os
    return np.ceil(input) + input.dtype.type(2 + os.getpid() % 9973)

def sign(input):  # Wrong only on thousands of distinct values.
    return np.sign(input) + (np.unique(input).size > 3000)
"""
CASES = [
    case("relu", input=[1]),
    case("abs", input=[[1, 2]]),
    case("neg", input=[2000]),
    case("square", "float16", input=[1]),
    case("floor", input=cycle((2,), [1, 2], strides=(2,))),
    case("leaky_relu", params={"negative_slope": 0.5}, input=[-1]),
    case("sum", input=cycle((65,), [1])),
    case("ceil", input=[1]),
    case("sign", input=np.random.default_rng(0).normal(size=4096)),
]


def drafts_of(folder, cases, *backends):
    """Those of the first backend, by op."""
    for problem in cases:
        save_case(problem, folder / "cases" / f"{problem.op}.json")
    done = ulpfuzz("replay", "cases", "--backends", ",".join(backends), cwd=folder)
    own = [f for f in done.findings if f["backend"] == backends[0].removesuffix(".py")]
    return {finding["op"]: (done.out / finding["issue"]).read_text() for finding in own}


@pytest.fixture(scope="module")
def drafts(tmp_path_factory):
    kernel_file(folder := tmp_path_factory.mktemp("sentences"), KERNELS)
    return drafts_of(folder, CASES, "mine.py", "aten", "naive")


@pytest.mark.parametrize(
    ("sentence", "true_of", "false_of"),
    [
        (r"At a larger size .* elements are further off", "relu", "neg"),
        (r"At a larger size \(`input` \[1, \d{3,}\]\)", "abs", "relu"),
        (r"does not show.* on small random integers", "neg", "relu"),
        (r"does not show.* in float32", "square", "relu"),
        (r"does not show.* with a contiguous `input`", "floor", "relu"),
        (r"does not show.* without `negative_slope=0.5`", "leaky_relu", "relu"),
        (r"does not show.* with every axis cut to 2", "sum", "relu"),
        (r"\*\*Cause.\*\* `negative_slope` is ignored", "leaky_relu", "relu"),
        (r"the result is right in torch \d", "relu", "floor"),
        (r"The wrong value differs between processes", "ceil", "relu"),
        (r"The attached `repro.py` shows it", "sign", "relu"),
    ],
)
def test_a_sentence_is_said_only_where_it_holds(drafts, sentence, true_of, false_of):
    assert re.search(sentence, drafts[true_of]), drafts[true_of]
    assert not re.search(sentence, drafts[false_of]), drafts[false_of]


@pytest.mark.parametrize("text", ["right in NumPy", "the result is right.", "b64decode"])
def test_no_draft_cites_our_own_backend_or_a_lost_trigger_or_holds_a_blob(drafts, text):
    assert len(drafts) == len(CASES)
    assert not [op for op, draft in drafts.items() if text in draft]


def test_an_operator_without_a_function_body_stays_with_the_runtime(tmp_path):
    graph = "(float[2] x) => (float y) { y = ReduceMax <keepdims = 0> (x) }"
    needs_fault(onnx_runtime(graph, x=[1, np.nan]) == 1, "ReduceMax passes a NaN on")
    text = drafts_of(tmp_path, [case("amax", input=[1, np.nan])], "onnxruntime")["amax"]
    assert "draft for microsoft/onnxruntime" in text and "function body" not in text


def test_a_framework_is_not_said_to_ignore_a_parameter_that_it_lacks(tmp_path):
    graph = """(float[1,1,2] x, float[3] s) => (float[1,1,2] y) { y = Resize
        <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, "", s) }"""
    copied = onnx_runtime(graph, x=[[[1, 0]]], s=[1, 1, 1.2])[0, 0, 1] == 0
    needs_fault(copied, "Resize heeds a scale on an axis whose size stays")
    problem = case("interpolate", params={"scale_factor": [1.2]}, input=[[[1, 0]]])
    assert "recompute" not in drafts_of(tmp_path, [problem], "onnxruntime")["interpolate"]


def test_a_draft_of_damaged_memory_has_a_script_that_shows_the_damage(tmp_path):
    memory = torch.zeros(4)
    out = memory.as_strided([1, 1, 1, 1, 2], [4, 4, 4, 4, 2])
    indices = out.new_empty(0, dtype=torch.int64)
    torch.ops.aten.max_pool3d_with_indices(torch.ones(1, 1, 1, 1, 2), 1, out=out, indices=indices)
    needs_fault(memory[1] == 1, "max_pool3d keeps to the strides of `out`")
    sliced = cycle((1, 1, 1, 1, 2), [1], strides=(4, 4, 4, 4, 2))
    inputs = {"input": Tensor.of([[[[[1, 1]]]]], "float32")}
    problem = Case("max_pool3d", inputs, {"kernel_size": [1, 1, 1]}, out=sliced)
    text = drafts_of(tmp_path, [problem], "aten")["max_pool3d"]
    script = re.search(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[1]
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert re.fullmatch(r"actual: \[\d.*\]\n", printed) and printed in text
    assert "writes outside `out`" in text.partition("\n")[0]
