"""Which failures are one finding, and which findings are one group."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from frameworks import bfloat16, needs_fault, off_by
from support import case, cycle, kernel_file

from ulpfuzz.campaign.direct import Direct
from ulpfuzz.campaign.results import Results
from ulpfuzz.findings.identity import group
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

ROUNDED_TWICE = {
    "add": ({"alpha": 0.3}, {"input": [0.31054688], "other": [-1]}),
    "sub": ({"alpha": 0.3}, {"input": [0.31054688], "other": [1]}),
    "erf": ({}, {"input": [4.23193e-06]}),
}
"""By op, the parameters and the bfloat16 inputs."""


def training_batch_norm(input, eps=1e-5):
    return F.batch_norm(input, None, None, training=True, eps=eps)


def findings_of(backend, *problems):
    results = Results()
    with available([backend], Limits()) as runners:
        direct = Direct(runners, results, None)
        for problem in problems:
            direct.check(problem, seconds=60)
    return list(results.findings.values())


@pytest.mark.slow
def test_a_trait_has_one_shrunk_example_and_a_repro_for_each_op():
    for op, (params, inputs) in ROUNDED_TWICE.items():
        error = off_by(partial(getattr(torch, op), **params), *map(bfloat16, inputs.values()))
        needs_fault(error > 2**-7, f"PyTorch rounds {op} once")
    problems = (case(op, "bfloat16", params=own[0], **own[1]) for op, own in ROUNDED_TWICE.items())
    findings = findings_of("aten", *problems)
    assert [finding.shrunk for finding in findings] == [True, False, False]
    assert {(group(f), f.reproduced) for f in findings} == {("aten narrow_intermediates", True)}


@pytest.mark.slow
def test_a_frameworks_overflow_in_float16_does_not_hide_its_rounding_in_bfloat16():
    overflows = case(
        "batch_norm",
        "float16",
        params={"training": True, "eps": 1e-12},
        input=[[[2**-20, -(2**-20)]]],
    )
    rounds = case("batch_norm", "bfloat16", params={"training": True}, input=[[[128, 129]]])
    tiny = training_batch_norm(torch.tensor([[[2**-20, -(2**-20)]]]).half(), eps=1e-12)
    needs_fault(not tiny.isfinite().all(), "batch norm's statistics do not overflow")
    error = off_by(training_batch_norm, bfloat16([[[128, 129]]]))
    needs_fault(error > 0.1, "batch norm's statistics are not rounded")
    causes = {finding.cause.name for finding in findings_of("aten", overflows, rounds)}
    assert causes == {"intermediate_overflow", "narrow_intermediates"}


_TWO_STRIDE_FAULTS = """
import numpy as np

def add(input, other):
    if not input.flags.c_contiguous:
        return np.sin(input + other)
    return input + np.lib.stride_tricks.as_strided(other, strides=(other.itemsize,))
"""


def test_an_unexplained_fault_in_one_tensors_strides_does_not_hide_another_tensors(tmp_path):
    packed, gaps = cycle((4,), [1, 2, 3]), cycle((4,), [1, 2, 3], strides=(2,))
    problems = case("add", input=gaps, other=packed), case("add", input=packed, other=gaps)
    findings = findings_of(kernel_file(tmp_path, _TWO_STRIDE_FAULTS), *problems)
    assert [own.cause and own.cause.name for own in findings] == [None, "ignored_strides"]


_STORED_SUMS = """
def _sum(x):
    return np.cumsum(x.ravel(), dtype=x.dtype)[-1]
def sum(input, dim, keepdim):
    return np.asarray(_sum(input))
def mean(input, dim, keepdim):
    return np.asarray(_sum(input) / input.dtype.type(input.size))
"""


@pytest.mark.slow
def test_a_high_fault_is_never_folded_across_kernels(tmp_path):
    problems = (case(op, input=cycle((3000,), [1], "float16")) for op in ("sum", "mean"))
    groups = map(group, findings_of(kernel_file(tmp_path, _STORED_SUMS), *problems))
    assert list(groups) == ["mine sum narrow_accumulator", "mine mean narrow_accumulator"]


def test_faults_without_a_cause_are_one_group_only_where_their_triggers_agree(tmp_path):
    source = """
import math
def gelu(input, approximate):
    wrong = approximate == "tanh" or input.size > 40
    right = input * (1 + np.vectorize(math.erf, "d")(input / 2**0.5)) / 2
    return np.asarray(right + 3 * wrong, input.dtype)
"""
    tanh = {"approximate": "tanh"}
    findings = findings_of(
        kernel_file(tmp_path, source),
        case("gelu", params=tanh, input=[1.0]),
        case("gelu", input=cycle((50,), [1])),
        case("gelu", params=tanh, input=cycle((9,), [2])),
    )
    assert list(map(group, findings)) == [
        "mine gelu wrong approximate=tanh",
        "mine gelu wrong size",
    ]
