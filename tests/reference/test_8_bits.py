"""Integers of 8 bits, bools, float8 and the quantised ops, against values worked out by hand."""

import ml_dtypes
import numpy as np
import pytest
from support import case, cycle, drawn

from ulpfuzz import Tensor, check
from ulpfuzz.generation.sweep import sweep_cases
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.dtypes import DTYPES, FLOAT8, portable

E4, E5 = FLOAT8


def verdict(problem, values):
    shape, dtype = problem.outputs["output"]
    actual = portable(np.array(values).astype(DTYPES[dtype].numpy)).reshape(shape)
    return Judge(problem).compare("output", actual, dtype, frozenset()).verdict


def scale(values):
    return Tensor.of(values, "float32")


def cast(value, dtype, saturate=None):
    return case("to", params={"dtype": dtype, "saturate": saturate}, input=[value])


def quantize(values, scales, dtype="int8", zero_point=None, **params):
    zero = {} if zero_point is None else {"zero_point": Tensor.of(zero_point, dtype)}
    return case("quantize", params={"dtype": dtype, **params}, input=values, scale=scales, **zero)


FULL = np.full((1, 1100), 127)
RIGHT_AND_WRONG = [
    (case("add", "uint8", input=[200], other=[100]), [44], [255]),
    (case("sub", "uint8", input=[1], other=[2]), [255], [0]),
    (case("mul", "uint8", input=[16], other=[17]), [16], [255]),
    (case("sum", "uint8", input=[200, 100]), 300, 44),
    (case("add", "bool", input=[1, 0], other=[1, 0]), [1, 0], [0, 0]),
    (cast(-0.0, "bool"), [0], [1]),
    (cast(-3.9, "int8"), [-3], [-4]),
    (cast(17, E4), [16], [18]),
    (cast(17.01, E4), [18], [16]),
    (cast(480, E4, True), [448], [np.nan]),
    (cast(480, E4, False), [np.nan], [448]),
    (cast(61440, E5, True), [57344], [np.inf]),
    (cast(61440, E5, False), [np.inf], [np.nan]),
    (quantize([0.26, -70, 70], 0.5), [1, -128, 127], [0, -128, 127]),
    (quantize([[1, 1]], [0.5, 0.25], "uint8", [3, 4], axis=1), [5, 8], [5, 7]),
    (quantize([1, 1, 1], [0.5, 0.25], block_size=2), [2, 2, 4], [2, 4, 4]),
    (quantize([1000], 1, E4), [448], [np.nan]),
    (case("dequantize", "uint8", input=[0], scale=scale(0.5), zero_point=3), [-1.5], [126.5]),
    (case("int_mm", "int8", input=FULL, mat2=FULL.T), 1100 * 127**2, 1100 * 127**2 + 1),
    (
        case("scaled_mm", E4, input=[[2, 3]], mat2=[[4], [5]], scale_a=scale(2), scale_b=scale(3)),
        138,
        138.01,
    ),
    (
        case("weight_int8pack_mm", input=[[1, 2]], weight=Tensor.of([[-3, 4]], "int8"), scales=[2]),
        10,
        522,
    ),
]


@pytest.mark.parametrize(("problem", "right", "wrong"), RIGHT_AND_WRONG)
def test_the_right_value_passes_and_its_neighbour_fails(problem, right, wrong):
    assert verdict(problem, right) == "pass"
    assert verdict(problem, wrong).failed


def test_a_cast_that_does_not_say_may_saturate_or_overflow():
    verdicts = [verdict(cast(1000, E4), [value]) for value in (448, np.nan, 416)]
    assert verdicts == ["pass", "pass", "wrong"]


def test_a_quotient_at_a_tie_may_round_either_way():
    verdicts = [verdict(quantize([0.75], 0.3), [value]) for value in (0, 2, 3, 4)]
    assert verdicts == ["wrong", "pass", "pass", "wrong"]


def test_a_signed_overflow_is_undefined():
    assert verdict(case("add", "int8", input=[100], other=[100]), [0]) == "undecided"


@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_float16_is_cast_as_ml_dtypes_casts_it(dtype):
    casts = [c for c in sweep_cases("to", "float16", False) if c.params["dtype"] == dtype]
    assert sum(own.size for own in casts) == 3 * 2**16
    for own in (own for own in casts if not own.params["saturate"]):
        with np.errstate(all="ignore"):
            rounded = own.inputs["input"].array.astype(getattr(ml_dtypes, dtype))
        assert verdict(own, rounded) == "pass"


@pytest.mark.parametrize(
    ("backend", "ops"),
    [
        ("aten", "quantize dequantize int_mm scaled_mm weight_int8pack_mm"),
        ("onnxruntime", "quantize dequantize int_mm weight_int8pack_mm"),
        ("jax", "int_mm scaled_mm weight_int8pack_mm"),
    ],
)
def test_a_backend_passes_each_quantised_op_that_it_has(backend, ops):
    def plain(own):
        usual = own.dtype != "bfloat16" and own.work < 5000
        return usual and all(t.layout == "contiguous" for t in own.tensors.values())

    for op in ops.split():
        verdicts = (check(own, [backend])[0].verdict for own in drawn(10, [op], None, plain))
        assert "pass" in verdicts, op


def test_a_layout_that_a_quantised_kernel_refuses_in_words_is_no_finding():
    weight = cycle((1, 2), [1], "int8", strides=(4, 2))
    product = case("weight_int8pack_mm", input=[[1, 1]], weight=weight, scales=[1])
    assert check(product, ["aten"])[0].verdict == "unsupported"
