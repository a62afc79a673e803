import numpy as np
import pytest
from hypothesis import HealthCheck, find, given, settings
from support import drawn

from ulpfuzz import UsageError, draw_case
from ulpfuzz.strategies import cases, layouts
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.ops import FAMILIES
from ulpfuzz.strategies.storage import FORMATS
from ulpfuzz.strategies.values import DISTRIBUTIONS

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)


@SEEDED
@given(cases(["conv2d", "sum"], ["float16"], gradients=False, longest=64))
def test_the_strategy_works_under_given(case):
    assert case.op in ("conv2d", "sum")
    assert case.grad_output is None
    assert all(tensor.array.dtype == np.float16 for tensor in case.inputs.values())


def test_hypothesis_shrinks_a_drawn_case():
    case = find(cases(["sum"], longest=64), lambda case: case.size > 1, settings=SEEDED)
    assert (case.size, case.dtype, case.inputs["input"].layout) == (2, "float32", "contiguous")


def test_a_short_run_covers_every_axis_of_the_search():
    sample = drawn(1500, bytes_unasked=True)
    tensors = [tensor for case in sample for tensor in case.tensors.values()]
    assert {case.spec.family for case in sample} == {*FAMILIES, "graph"}
    assert {tensor.dtype for tensor in tensors} == set(DTYPES) - {"int16"}
    assert {tensor.layout for tensor in tensors} == set(layouts.KINDS)
    assert {tensor.storage.format for tensor in tensors} == set(FORMATS)
    assert {getattr(t.data, "distribution", "normal") for t in tensors} == set(DISTRIBUTIONS)
    assert {len(tensor.shape) for tensor in tensors} >= set(range(8))
    assert any(tensor.size == 0 for tensor in tensors)
    assert any(max(tensor.shape, default=0) > 32768 for tensor in tensors)
    assert any(
        len({t.dtype for t in c.inputs.values()}) > 1 for c in sample if c.op == "batch_norm"
    )


def test_a_seed_fixes_the_case():
    assert draw_case(5) == draw_case(5) != draw_case(6)


def test_a_misspelt_op_is_refused_with_the_nearest():
    with pytest.raises(UsageError, match="did you mean 'softmax'"):
        cases(["sofmax"])
