"""Real faults. Each test first shows the fault with the framework alone, or skips."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import case, cycle, run_without_ulpfuzz

from ulpfuzz import check, shrink
from ulpfuzz.strategies import Storage


def rounded_mean():
    x = torch.tensor([[[128, 129]]], dtype=torch.bfloat16)
    return F.batch_norm(x, None, None, training=True)[0, 0, 0] > -0.5


def cancellation():
    x = torch.tensor([4095.0, 4097] * 2).reshape(1, 2, 1, 2)
    return F.group_norm(x.contiguous(memory_format=torch.channels_last), 1).max() > 1.1


def ceil_divisor():
    return F.avg_pool2d(torch.ones(1, 1, 3, 3).to_mkldnn(), 2, ceil_mode=True).to_dense().min() < 1


def strided_weight():
    x, weight = torch.ones(1, 2, requires_grad=True), torch.tensor([1.0, 9, 2])[::2]
    F.batch_norm(x, torch.zeros(2), torch.ones(2), weight).backward(torch.ones(1, 2))
    return x.grad[0, 1] > 3


def stalled_bias_gradient():
    x, bias = torch.rand(512, 2).bfloat16(), torch.zeros(2).bfloat16().requires_grad_()
    torch.set_num_threads(1)
    F.layer_norm(x, [2], torch.ones_like(bias), bias).sum().backward()
    return bias.grad[0] < 500


def sparse_alpha():
    return torch.add(torch.ones(1, 1).to_sparse_csr(), torch.full((1, 1), 10.0), alpha=2) != 21


FAULTS = {
    rounded_mean: (
        case("batch_norm", "bfloat16", params={"training": True}, input=[[[128, 129]]]),
        ("aten", "output", "imprecise", "dtype=16-bit"),
    ),
    cancellation: (
        case(
            "group_norm",
            params={"num_groups": 1},
            input=cycle((1, 2, 1, 2), [4095, 4097], strides=(4, 1, 4, 2)),
        ),
        ("aten", "output", "wrong", "layout=channels_last"),
    ),
    ceil_divisor: (
        case(
            "avg_pool2d", params={"kernel_size": 2, "ceil_mode": True}, input=np.ones((1, 1, 3, 3))
        ),
        ("mkldnn", "output", "wrong", "ceil_mode=True"),
    ),
    strided_weight: (
        case(
            "batch_norm",
            input=[[1, 1]],
            running_mean=[0, 0],
            running_var=[1, 1],
            weight=cycle((2,), [1, 2], strides=(2,)),
            grad=[[1, 1]],
        ),
        ("aten", "grad_input", "wrong", "layout=sliced"),
    ),
    stalled_bias_gradient: (
        case(
            "layer_norm",
            "bfloat16",
            params={"normalized_shape": 2},
            input=[[0, 0]] * 512,
            weight=[1, 1],
            bias=[0, 0],
            grad=np.ones((512, 2)),
        ),
        ("aten", "grad_bias", "imprecise", "dtype=16-bit"),
    ),
    sparse_alpha: (
        case(
            "add",
            params={"alpha": 2},
            input=cycle((1, 1), [1], storage=Storage("csr")),
            other=[[10]],
        ),
        ("aten", "output", "wrong", "input.storage=csr"),
    ),
}


@pytest.mark.parametrize("exists", FAULTS)
@pytest.mark.slow
def test_a_real_fault_is_named_shrunk_and_reproduced_without_ulpfuzz(exists, tmp_path):
    if not exists():
        pytest.skip(f"torch {torch.__version__} on this CPU does not have the fault")
    problem, (backend, output, verdict, trigger) = FAULTS[exists]
    (result,) = check(problem, [backend])
    assert (result.output, result.verdict) == (output, verdict)
    small = shrink(problem, backend)
    assert trigger in small.triggers
    # A sum that stalls is kept long enough to show it.
    assert small.case.size <= (1100 if small.cause == "narrow_accumulator" else 10)
    assert len(small.repro.splitlines()) < 40
    if exists in (ceil_divisor, strided_weight):
        (tmp_path / "repro.py").write_text(small.repro)
        done = run_without_ulpfuzz(tmp_path / "repro.py")
        assert (done.returncode, done.stderr) == (1, "")
        assert done.stdout.startswith("expected:")


@pytest.mark.parametrize(
    ("backend", "problem"),
    [
        ("aten", case("matmul", input=cycle((2, 1000), [0.7]), other=cycle((1000, 2), [0.3]))),
        ("aten", case("softmax", params={"dim": 0}, input=[-np.inf] * 3)),
        ("jax", case("mul", input=[1e-39], other=[2])),
        ("jax", case("abs", input=[0], grad=[1])),
        ("jax", replace(case("amax", input=[2, 2], grad=1), repeats=2)),
    ],
)
def test_a_surprising_but_correct_result_is_not_reported(backend, problem):
    assert check(problem, [backend])[0].verdict == "pass"


def test_a_sum_that_cancels_is_undecided():
    assert check(case("sum", input=[1e8, 1, -1e8]), ["onnxruntime"])[0].verdict == "undecided"
