"""`model check` holds each call to what the model itself computed."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from support import kernel_file, ulpfuzz
from torch import nn

from ulpfuzz.backends.onnx.network import OnnxNetwork
from ulpfuzz.backends.pytorch.network import TorchNetwork
from ulpfuzz.models.judging import THE_MODEL, Account

REPLACED = """
import torch
library = torch.library.Library("aten", "IMPL")
library.impl("gelu", lambda x, *, approximate="none": torch.zeros_like(x), "CPU")

def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
"""
NORMAL = np.random.default_rng(0).normal(size=(2, 4, 6, 6))


class Calls(nn.Module):
    """Each gives its result in another way: in a tuple, in place, or from a Python number."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("var", torch.ones(4))

    def forward(self, x):
        pooled, _ = nn.functional.max_pool2d(x, 2, return_indices=True)
        nn.functional.batch_norm(x.float(), self.mean, self.var, training=True)
        shifted = (x + 0.1).relu_()
        return pooled.sort()[0], 1.7 - x, shifted**0.3, torch.lerp(x, shifted, 0.3)


def verdicts(network, inputs):
    account, calls = Account(), []
    network.capture(inputs, calls.append)
    for call in calls:
        account.judge(call, [], None)
    return [(row["op"], row["results"][THE_MODEL]["verdict"]) for row in account.layers]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_stock_kernels_pass_however_they_give_their_results(dtype):
    found = verdicts(TorchNetwork(Calls), {"x": NORMAL.astype(dtype)})
    assert (len(found), {verdict for _, verdict in found}) == (8, {"pass"})


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_an_op_in_place_is_held_to_what_it_wrote():
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("relu_", lambda x: x, "CPU")
        found = verdicts(TorchNetwork(Calls), {"x": NORMAL.astype(np.float32)})
    assert ("relu", "wrong") in found


def test_an_onnx_node_is_held_to_its_own_output(tmp_path):
    text = '<ir_version: 10, opset_import: ["" : 20]> g (float[] x) => (float[] y) { y = Tanh (x) }'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "node.onnx")
    assert verdicts(OnnxNetwork(str(path)), {"x": NORMAL.astype(np.float32)}) == [("tanh", "pass")]


@pytest.mark.slow
def test_a_kernel_that_the_model_replaces_is_a_finding_that_can_be_accepted(tmp_path):
    kernel_file(tmp_path, REPLACED, "net")
    line = "model", "check", "net.py:build", "--input", "4x8", "--backends", "aten", "--out", "out"
    done = ulpfuzz(*line, "--fail-on", "high", cwd=tmp_path)
    (finding,) = done.findings
    assert (done.status, finding["backend"], finding["op"]) == (1, THE_MODEL, "gelu")
    assert "first layer beyond budget on the model is 1 (gelu)" in done.stdout
    repro = subprocess.run([sys.executable, done.out / finding["repro"]], capture_output=True)
    assert (repro.returncode, b"wrong" in repro.stdout) == (1, True)
    assert ulpfuzz("accept", "out", "--known", "known.toml", cwd=tmp_path).status == 0
    again = ulpfuzz(*line, "--known", "known.toml", cwd=tmp_path)
    assert (again.status, again.statuses) == (0, ["known"])
