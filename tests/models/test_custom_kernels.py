"""Arithmetic that is not one of PyTorch's operators is listed as not judged."""

import io
import runpy
import shutil

import numpy as np
import pytest
import torch
from rich.console import Console
from support import DATA, ulpfuzz
from torch import nn

from ulpfuzz.backends.pytorch.network import TorchNetwork
from ulpfuzz.report.model import show_layers

KERNELS = runpy.run_path(str(DATA / "custom_kernels.py"))
EXTENSION = """
torch::Tensor twice(torch::Tensor x) {
    auto out = torch::empty_like(x);
    for (int64_t i = 0; i < x.numel(); i++) out.data_ptr<float>()[i] = 2 * x.data_ptr<float>()[i];
    return out;
}"""


def calls_of(build, shape=(3, 4)):
    calls, values = [], np.random.default_rng(0).normal(size=shape).astype(np.float32)
    TorchNetwork(build).capture({"0": values}, calls.append)
    return [(call.layer, call.name, call.case is not None) for call in calls]


@pytest.mark.parametrize("kind", KERNELS["NORMS"])
def test_a_custom_kernel_is_listed_once_at_its_layer(kind):
    function, name = KERNELS["NORMS"][kind]
    assert calls_of(lambda: KERNELS["with_norm"](function)) == [
        ("0", "linear", True),
        ("1", name, False),
        ("2", "tanh", True),
    ]


def test_a_kernel_that_ends_the_model_is_listed():
    model = KERNELS["Norm"](lambda x: {"output": [KERNELS["filling"](x)]})
    assert calls_of(lambda: model) == [("(top)", "custom kernel in (top)", False)]


def test_the_operators_inside_a_function_are_still_captured():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * x

    calls = calls_of(lambda: KERNELS["Norm"](Square.apply))
    assert calls == [("(top)", "Square", False), ("(top)", "mul", True)]
    assert Square.apply(torch.ones(1, requires_grad=True)).grad_fn.name() == "SquareBackward"


@pytest.mark.long
@pytest.mark.skipif(not (shutil.which("c++") and shutil.which("ninja")), reason="needs a compiler")
def test_a_real_extension_is_listed(tmp_path):
    from torch.utils.cpp_extension import load_inline

    extension = load_inline("twice", EXTENSION, functions="twice", build_directory=str(tmp_path))
    calls = calls_of(lambda: KERNELS["with_norm"](extension.twice))
    assert calls[1:] == [("1", "custom kernel in 1", False), ("2", "tanh", True)]


class Ordinary(nn.Module):
    """It uses memory in ways that look like a custom kernel's."""

    def __init__(self):
        super().__init__()
        self.table = torch.from_numpy(np.ones(4, np.float32))
        self.register_buffer("loaded", torch.from_numpy(np.ones(4, np.float32)))
        self.norm, self.recurrent = nn.BatchNorm1d(4), nn.GRU(4, 4)

    def forward(self, x):
        out = torch.empty(2, *x.shape)
        out[0], out[1] = x * self.table, x * self.loaded + torch.tensor([1.0, 2, 3, 4])
        out[0].relu_()
        torch.add(out[0], out[1], out=(total := torch.empty(0)))
        rows = x.argmax(0).tolist()
        total = self.norm.train()(self.norm.train()(total)).to(torch.float16).float()
        return self.recurrent(total[rows] * float(total.max()))[0].to_sparse().to_dense()


def test_ordinary_operators_are_no_custom_kernel():
    calls = calls_of(Ordinary)
    assert {"mul", "add", "relu", "batch_norm", "tanh"} <= {name for _, name, _ in calls}
    assert not [name for _, name, _ in calls if "custom" in name]


@pytest.mark.slow
def test_the_command_lists_a_wrong_norm_as_not_judged_before_the_rows(tmp_path):
    arguments = f"{DATA}/custom_kernels.py:with_norm", "--input", "3x4", "--backends", "aten"
    done = ulpfuzz("model", "check", *arguments, "--out", "out", cwd=tmp_path)
    above, _, rows = done.stdout.partition("The largest error of each layer")
    assert "Judged 2 of 3 arithmetic calls (66%)" in above and "Raw: 1 call, 33.3%" in above
    assert "No layer that was judged is beyond" in above and "linear" in rows
    assert (done.status, [own["op"] for own in done.summary["model"]["unjudged"]]) == (3, ["Raw"])
    assert "the calls of Raw were not judged" in done.stderr
    allowed = ulpfuzz("model", "check", *arguments, "--allow-unjudged", "R*", cwd=tmp_path)
    assert allowed.status == 0


def test_one_call_in_a_thousand_keeps_the_share_below_100_and_the_verdict_comes_first():
    model = {
        "calls": 1000,
        "judged": 999,
        "first_failures": [],
        "unjudged": [{"op": "Raw", "reason": "it is custom", "calls": 1, "share": 0.001}],
        "layers": [{"layer": "head", "op": "linear", "results": {"aten": {"verdict": "pass"}}}],
    }
    show_layers(Console(file=(text := io.StringIO()), width=200), model, ["aten"])
    assert [line.strip() for line in text.getvalue().splitlines()[:3]] == [
        "No layer that was judged is beyond its budget.",
        "Judged 999 of 1000 arithmetic calls (99%). Not judged:",
        "Raw: 1 call, 0.1%: it is custom",
    ]
    assert "head" in text.getvalue()
