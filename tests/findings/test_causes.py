"""A planted fault gets its own cause, and one that fits no cause gets none."""

import runpy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from frameworks import bfloat16, gradient, needs_fault, off_by, one_thread
from support import KERNELS, case, cycle, kernel_file

from ulpfuzz import check, checking, shrink
from ulpfuzz.checking import Failure
from ulpfuzz.findings.causes import diagnose
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import edits
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

BACKEND = str(KERNELS / "causes.py")
CAUSES = {
    name.removesuffix("_backward"): function.__doc__.partition(":")[0]
    for name, function in runpy.run_path(BACKEND).items()
    if (getattr(function, "__doc__", None) or " ").partition(":")[0].isidentifier()
    and callable(function)
}
DTYPES = {"softsign": "bfloat16", "log_softmax": "float16", "mv": "bfloat16", "l1_loss": "float16"}
DTYPES |= {"softmax": "bfloat16", "hardsigmoid": "float64"}
TOO_RARE = {
    "mean": case("mean", params={"dim": [0]}, input=cycle((1 << 19,), [1.1])),
    "hypot": case("hypot", input=[3e25, 1], other=[4e25, 2]),
    "abs": case("abs", input=[1, -1e-40]),
    "maximum": case("maximum", input=[1, np.nan], other=[2, 3]),
}


def failing(op, seed):
    """A drawn case that is not extremal, since a careless kernel may have further faults there."""
    if op in TOO_RARE:
        return TOO_RARE[op]
    stream = Stream(seed, [op], [DTYPES.get(op, "float32")])
    for number in range(300):
        for own in stream.config(number):
            most = 65504 if own.dtype == "float16" else 1e6
            ordinary = all(1e-6 < t.magnitude < most for t in own.tensors.values())
            if ordinary and own.work < 5000 and check(own, [BACKEND])[0].failed:
                return own
    raise AssertionError(f"{op} never failed")


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3, 4))])
@pytest.mark.parametrize("op", CAUSES)
@pytest.mark.slow
def test_a_planted_fault_gets_its_cause(op, seed):
    assert str(shrink(failing(op, seed), BACKEND, seconds=2).cause) == CAUSES[op]


def test_enough_faults_of_each_sort_are_planted():
    causes = list(CAUSES.values())
    assert causes.count("None") >= 5
    assert len(causes) - causes.count("None") >= 20


def test_a_stalled_sum_is_not_shrunk_into_a_rounding():
    small = shrink(case("mv", "bfloat16", input=[[1.1] * 40], vec=[1.3] * 40), BACKEND)
    assert (small.cause, small.severity, small.verdict) == (
        "narrow_accumulator",
        "high",
        "imprecise",
    )
    assert edits.extents(small.case)[0] == 512
    assert small.message.startswith("got 256, expected 512")


def test_an_extreme_value_beside_a_rounding_is_not_its_cause(tmp_path):
    source = "def add(input, other, **_):\n    return input + other + np.float32(1) - np.float32(1)"
    beside = case("add", input=[0.001, 1], other=[0.002, 2.9e-39])
    small = shrink(beside, kernel_file(tmp_path, source), seconds=0)
    assert small.failed
    assert small.cause != "intermediate_overflow"


ATTENTION = """
def weights(query, key):
    scale = query.shape[-1] ** -0.5
    scores = np.exp(query.astype(float) @ key.astype(float).swapaxes(-1, -2) * scale)
    return scores / scores.sum(-1, keepdims=True)

def scaled_dot_product_attention(query, key, value, **rest):
    return (weights(query, key) @ value.astype(float)).astype(query.dtype)

def scaled_dot_product_attention_backward(grad_output, query, key, value, **rest):
    p, back = weights(query, key), grad_output.astype(float) @ value.astype(float).swapaxes(-1, -2)
    scores = p * (back - (p * back).sum(-1, keepdims=True)) / query.shape[-1] ** 0.5
    grad = scores.swapaxes(-1, -2) @ query.astype(float)
    return {"grad_key": (grad * (0.01 if key.itemsize == 2 else 1)).astype(key.dtype)}
"""


def test_a_16_bit_result_that_has_lost_its_bits_for_no_reason_is_wrong(tmp_path):
    rng = np.random.default_rng(0)
    query, key, value, grad = rng.normal(size=(4, 1, 8, 16))
    tensors = {"query": query, "key": key, "value": value}
    attention = case("scaled_dot_product_attention", "bfloat16", grad, **tensors)
    (result,) = check(attention, [kernel_file(tmp_path, ATTENTION)])
    assert (result.verdict, result.output) == ("wrong", "grad_key")


def test_a_rounding_that_has_lost_its_bits_stays_imprecise():
    halves = case("layer_norm", "float16", params={"normalized_shape": [2]}, input=[1000, 1000.5])
    small = shrink(halves, KERNELS / "narrow_norm.py")
    assert (small.verdict, small.cause, small.severity) == (
        "imprecise",
        "narrow_intermediates",
        "low",
    )


TWO_OF_THREE = """
def packed(array):
    return np.lib.stride_tricks.as_strided(array, strides=[array.itemsize]).astype(float)

def lerp(input, end, weight):
    return (packed(input) + weight * (packed(end) - packed(input))).astype(input.dtype)
"""


def test_the_strides_of_some_tensors_may_be_ignored_and_those_of_others_not(tmp_path):
    rows = {"input": [1, 2, 3], "end": [5, 7, 11], "weight": [0.25, 0.5, 0.75]}
    strided = {k: cycle((3,), row, strides=(2,)) for k, row in rows.items()}
    small = shrink(case("lerp", **strided), kernel_file(tmp_path, TWO_OF_THREE))
    assert small.cause == "ignored_strides"


def test_no_parameter_is_blamed_where_another_would_explain_it_too():
    params = {"scale_factor": [1.2, 1.0], "mode": "bilinear"}
    resize = case("interpolate", params=params, input=[[[[1], [2], [4]]]])
    column = torch.tensor([[[[1.0], [2], [4]]]])
    unchanged = F.interpolate(column, **params).equal(column)
    needs_fault(unchanged, "PyTorch heeds the scale of an axis whose size stays")
    small = shrink(resize, "aten")
    assert (small.failed, small.cause) == (True, None)


def test_a_short_last_window_is_no_dropped_tail():
    params = {"kernel_size": [1, 3], "stride": [1, 4], "ceil_mode": True}
    pool = case("avg_pool2d", params=params, input=np.ones((1, 1, 1, 5)))
    means = F.avg_pool2d(torch.ones(1, 1, 1, 5).to_mkldnn(), **params).to_dense()
    needs_fault(means.min() < 0.9, "oneDNN divides an overhanging window by its own size")
    small = shrink(pool, "mkldnn")
    assert (small.failed, small.cause) == (True, None)


def test_a_quotient_that_overflows_is_no_flushed_subnormal():
    tiny = case("fmod", input=cycle((64,), [1]), other=cycle((64,), [3e-40]))
    remainders = torch.fmod(torch.ones(64), torch.full((64,), 3e-40))
    needs_fault(not remainders.isfinite().all(), "fmod is finite for a tiny divisor")
    small = shrink(tiny, "aten")
    assert small.failed and small.cause != "flushed_subnormals"


def test_a_rounding_is_not_blamed_on_a_parameter_whose_other_value_allows_it():
    grad = np.zeros((1, 1, 7, 3))
    grad.flat[10:] = 1, 1, 0, -2, -0.859375, -1, 0, 0.33789062, 2, 0, 1
    params = {"size": [7, 3], "mode": "area"}
    resize = case("interpolate", "bfloat16", grad, params, input=np.ones((1, 1, 2, 1)))
    backward = partial(gradient, partial(F.interpolate, **params))
    error = off_by(backward, bfloat16([[[[1], [1]]]]), bfloat16(grad))
    needs_fault(error > 2**-8, "PyTorch adds up the gradient in float32")
    assert shrink(resize, "aten").cause in ("narrow_intermediates", "narrow_accumulator")


def test_a_norms_weight_gradient_shows_its_narrow_accumulator():
    rows, ones = cycle((512, 2), [0, 1], "bfloat16"), np.ones((512, 2))
    params = {"normalized_shape": [2]}
    norm = case("layer_norm", "bfloat16", ones, params, input=rows, weight=[1, 1])
    forward = partial(F.layer_norm, bfloat16([[0, 1]] * 512), [2])
    with one_thread():
        total = gradient(forward, bfloat16([1, 1]), bfloat16(ones))[1]
    needs_fault(total < 500, "PyTorch adds up the gradient in float32")
    small = shrink(norm, "aten")
    assert (small.verdict, small.cause) == ("imprecise", "narrow_accumulator")


CONTROLS = {
    "a sign that flips in long sums is no narrow accumulator": (
        "def sum(input, dim, keepdim):\n"
        "    total = np.asarray(input.astype(float).sum(), input.dtype)\n"
        "    return np.asarray(-total) if input.size > 2000 else total",
        case("sum", input=cycle((3000,), [1, 2])),
    ),
    "an overflow that gives zero flushes no subnormals": (
        "def sigmoid(input):\n"
        "    power = np.exp(-input.astype(float)).astype(input.dtype).astype(float)\n"
        "    return (1 / (1 + power)).astype(input.dtype)",
        case("sigmoid", "float16", input=[-12]),
    ),
    "nor does one that loses normal numbers too": (
        "def silu(input): return input / (1 + np.exp(-input))",
        case("silu", "float16", input=[-16]),
    ),
    "a parameter that is read at other sizes is not ignored": (
        "def leaky_relu(input, negative_slope):\n"
        "    slope = negative_slope if input.size > 4 else 0.01\n"
        "    return np.where(input > 0, input, input * input.dtype.type(slope))",
        case("leaky_relu", params={"negative_slope": 0.5}, input=[-1]),
    ),
}


@pytest.mark.parametrize("name", CONTROLS)
def test_a_cause_is_not_named_unless_its_control_tells_it_from_other_faults(tmp_path, name):
    source, problem = CONTROLS[name]
    small = shrink(problem, kernel_file(tmp_path, source), seconds=0)
    assert small.cause not in ("narrow_accumulator", "flushed_subnormals", "ignored_parameter")


def test_a_nan_from_an_overflow_is_not_put_down_to_a_narrow_sum():
    x, weight = (torch.tensor([own], dtype=torch.float16, requires_grad=True) for own in (0.0, 1.0))
    F.layer_norm(x, [1], weight, eps=1e-12).sum().backward()
    needs_fault(weight.grad.isnan().all(), "layer norm keeps its scale in float16")
    params = {"normalized_shape": [1], "eps": 1e-12}
    own = case("layer_norm", "float16", grad=[1], params=params, input=[0], weight=[1])
    with available(["aten"], Limits()) as (runner,):
        failure = Failure(checking.check(runner, Judge(own))[0], "grad_weight")
        assert diagnose(runner, failure).cause.name == "intermediate_overflow"
