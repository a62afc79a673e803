"""Large cases are evaluated a block at a time."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import drawn

from ulpfuzz import Case, Tensor
from ulpfuzz.oracle import bounded, expected
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.values import Recipe


def evaluated(case):
    with np.errstate(all="ignore"):
        results = expected.evaluate(case, expected.arithmetic_for(case, ()))
        results = {k: v.usual if isinstance(v, bounded.Choice) else v for k, v in results.items()}
        return {k: (v.value, np.broadcast_to(v.radius, v.shape)) for k, v in results.items()}


@pytest.mark.parametrize("op", OPS)
def test_blocks_give_the_same_value_and_radius_as_the_whole(op, monkeypatch):
    cases = drawn(5, [op], ["float32"], lambda case: 20 < case.size < 600 and case.work < 5000)
    whole = [evaluated(case) for case in cases]
    monkeypatch.setattr(bounded, "BLOCK", 16)
    monkeypatch.setattr(expected, "BLOCK", 16)
    for case, results in zip(cases, whole, strict=True):
        for name, (value, radius) in evaluated(case).items():
            known = np.isfinite(results[name][1]) & np.isfinite(value)
            assert (np.isfinite(radius) == np.isfinite(results[name][1])).all(), case
            assert (np.abs(value[known] - results[name][0][known]) <= 1e-6 * radius[known]).all(), (
                case
            )
            np.testing.assert_allclose(radius[known], results[name][1][known], rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "shape", "params", "multiple"),
    [
        ("sum", (1 << 23,), {}, 1),
        ("var", (1 << 23,), {}, 1),
        ("logsumexp", (1 << 23,), {"dim": 0}, 1),
        ("softmax", (2, 1 << 22), {"dim": 1}, 1),
        ("batch_norm", (1, 2, 1 << 22), {"training": True}, 1),
        ("group_norm", (1, 4, 1 << 21), {"num_groups": 2}, 1),
        ("matmul", (1 << 22,), {}, 1),
    ],
)
def test_a_long_reduction_peaks_below_a_multiple_of_its_input(op, shape, params, multiple):
    tensor = Tensor("float32", shape, Recipe("normal", 1))
    case = Case(op, dict.fromkeys(OPS[op].inputs[: 2 if op == "matmul" else 1], tensor), params)
    case = replace(
        case, grad_output=Tensor("float32", case.outputs["output"].shape, Recipe("normal", 2))
    )
    size = sum(t.array.nbytes for t in case.tensors.values())
    answers = {name: np.zeros(output.shape, np.float32) for name, output in case.outputs.items()}
    judge = Judge(case)
    tracemalloc.start()
    try:
        found = [judge.compare(k, v, "float32", frozenset()) for k, v in answers.items()]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert any(comparison.verdict.failed for comparison in found)
    assert peak < multiple * size
