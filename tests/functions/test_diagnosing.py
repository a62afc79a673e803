"""Experiments on one of PyTorch's functions, which may refuse the cases that they build."""

from dataclasses import replace

import pytest
from support import cycle, snippet

from ulpfuzz.checking import Failure, check, judged
from ulpfuzz.findings.causes import diagnose
from ulpfuzz.oracle.judge import Judge

pytestmark = pytest.mark.slow


def test_an_experiment_that_the_reference_refuses_does_not_fit(aten):
    # Read as contiguous, the indices would take in the junk between them.
    indices, weight = cycle((3,), [2, 0, 1], "int64", strides=(2,)), cycle((3, 2), [1, 2, 5, 7])
    own = snippet(aten, "return weight[input]", weight=weight, input=indices)
    (right,) = check(aten, judge := Judge(own))
    values, dtype = right.execution.outputs["output"]
    wrong = judged(aten, judge, replace(right.execution, outputs={"output": (values + 9, dtype)}))
    assert ("ignored_strides", "does not fit") in diagnose(aten, Failure(wrong, "output")).tried
