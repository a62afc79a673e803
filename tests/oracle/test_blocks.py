"""Large cases are evaluated a block at a time."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import drawn, first_dtype

from ulpfuzz import Case, Tensor
from ulpfuzz.arithmetic import bounded, plain
from ulpfuzz.oracle import expected
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.values import Recipe


def evaluated(case):
    with np.errstate(all="ignore"):
        results = expected.evaluate(case, expected.arithmetic_for(case, ()))
        results = {k: v.usual if isinstance(v, bounded.Choice) else v for k, v in results.items()}
        return {k: (v.value, np.broadcast_to(v.radius, v.shape)) for k, v in results.items()}


def decides_something(case):
    if not (20 < case.size < 600 and case.work < 5000):
        return False
    value, radius = evaluated(case)["output"]
    return bool((np.isfinite(value) & np.isfinite(radius)).any())


@pytest.mark.parametrize("op", OPS)
def test_blocks_give_the_same_value_and_radius_as_the_whole(op, monkeypatch):
    cases = drawn(2, [op], [first_dtype(op)], decides_something)
    wholes = [evaluated(case) for case in cases]
    monkeypatch.setattr(bounded, "BLOCK", 16)
    monkeypatch.setattr(plain, "HELD_WHOLE", 16)
    for case, whole in zip(cases, wholes, strict=True):
        in_blocks, compared = evaluated(case), 0
        assert in_blocks.keys() == whole.keys()
        for name, (value, radius) in in_blocks.items():
            whole_value, whole_radius = whole[name]
            assert (np.isfinite(radius) == np.isfinite(whole_radius)).all(), case
            known = np.isfinite(whole_radius) & np.isfinite(whole_value)
            assert (np.abs(value[known] - whole_value[known]) <= 1e-6 * radius[known]).all(), case
            np.testing.assert_allclose(radius[known], whole_radius[known], rtol=1e-5)
            compared += known.sum()
        assert compared, case


@pytest.mark.parametrize(
    ("op", "shape", "params", "gradients"),
    [
        ("sum", (1 << 22,), {}, True),
        ("var", (1 << 22,), {}, False),
        ("logsumexp", (1 << 22,), {"dim": 0}, False),
        ("batch_norm", (1, 1, 1 << 22), {"training": True}, True),
        ("matmul", (1 << 22,), {}, False),
    ],
)
@pytest.mark.slow
def test_the_reference_of_a_long_reduction_needs_less_memory_than_its_input(
    op, shape, params, gradients
):
    tensor = Tensor("float32", shape, Recipe("positive", 1))
    case = Case(op, dict.fromkeys(OPS[op].inputs[: 2 if op == "matmul" else 1], tensor), params)
    if gradients:
        case = replace(
            case, grad_output=Tensor("float32", case.outputs["output"].shape, Recipe("normal", 2))
        )
    size = sum(t.array.nbytes for t in case.tensors.values())
    name, (shape, _) = list(case.outputs.items())[-1]
    zeros = np.zeros(shape, np.float32)
    tracemalloc.start()
    try:
        found = Judge(case).compare(name, zeros, "float32", frozenset())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.verdict.failed
    assert peak < size
