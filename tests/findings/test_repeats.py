"""What a run spends on failures that are like earlier ones."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from frameworks import bfloat16, needs_fault, off_by
from support import case, cycle, kernel_file

from ulpfuzz.campaign.loop import Loop
from ulpfuzz.campaign.results import Results
from ulpfuzz.checking import check, gravest_of
from ulpfuzz.findings.evidence import as_finding
from ulpfuzz.findings.repeats import Repeats
from ulpfuzz.generation.batch import Batch
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import Storage
from ulpfuzz.workers.runner import Limits
from ulpfuzz.workers.starting import available

ROUNDED_TWICE = {
    "add": ({"alpha": 0.3}, {"input": [0.31054688], "other": [-1]}),
    "sub": ({"alpha": 0.3}, {"input": [0.31054688], "other": [1]}),
    "batch_norm": ({"training": True}, {"input": [[[66.5, 66]]]}),
    "erf": ({}, {"input": [4.23193e-06]}),
}
"""By op, the parameters and the bfloat16 inputs."""


def training_batch_norm(input, eps=1e-5):
    return F.batch_norm(input, None, None, training=True, eps=eps)


@pytest.mark.slow
def test_a_cause_of_precision_is_shown_in_full_twice_and_then_outlined():
    results = Results()
    with available(["aten"], Limits()) as (runner,):
        loop = Loop([runner], results, None, clock=lambda: 0)
        for op, (params, inputs) in ROUNDED_TWICE.items():
            function = partial(getattr(torch, op), **params)
            function = training_batch_norm if op == "batch_norm" else function
            error = off_by(function, *map(bfloat16, inputs.values()))
            needs_fault(error > 2**-7, f"PyTorch rounds {op} once")
            loop.check(Batch([case(op, "bfloat16", params=params, **inputs)]))
    findings = [standing.finding for standing in results.standings.values()]
    assert [finding.shrunk for finding in findings] == [True, True, False, False]
    assert {(f.cause.name, f.reproduced) for f in findings} == {("narrow_intermediates", True)}


def test_a_symptom_that_leads_to_old_findings_is_examined_only_within_its_share(tmp_path):
    with available([kernel_file(tmp_path, "def relu(input): return -input")], Limits()) as (
        runner,
    ):
        ones, gaps = cycle((2, 3), [1]), cycle((2, 3), [1], strides=(6, 2))
        inputs = ones, gaps, cycle((2, 3), [1], storage=Storage("coo")), [np.inf]
        plain, sliced, sparse, other = (
            gravest_of(check(runner, Judge(case("relu", input=own)))) for own in inputs
        )
        known = {"old": as_finding(runner, other, (), shrunk=True)}
        repeats, times = Repeats(runner, None), [0]
        runner.clock = lambda: times[-1]
        for failure in (plain, sliced):
            guess = repeats.guess(failure, known, saved=False)
            assert guess.likely is None
            repeats.resolve(guess, "old", old=True)

        def third():
            guess = repeats.guess(sparse, known, saved=False)
            return guess.likely, guess.due

        assert third() == ("old", True)
        with repeats.spending("other path"):
            times.append(2)
        assert third() == ("old", False)
        assert repeats.guess(sparse, known, saved=True).likely is None
        repeats.explored(100)
        assert third() == ("old", True)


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
    results = Results()
    with available(["aten"], Limits()) as (runner,):
        loop = Loop([runner], results, None)
        for problem in (overflows, rounds):
            loop.check(Batch([problem]))
    causes = {standing.finding.cause.name for standing in results.standings.values()}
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
    results = Results()
    with available([kernel_file(tmp_path, _TWO_STRIDE_FAULTS)], Limits()) as (runner,):
        loop = Loop([runner], results, None, clock=lambda: 0)
        repeats = loop.triage[runner]._repeats
        loop.check(Batch([case("add", input=gaps, other=packed)]))
        repeats.explored(-1e6)  # No time is left for second looks.
        loop.check(Batch([case("add", input=packed, other=gaps)]))
    causes = [standing.finding.cause for standing in results.standings.values()]
    assert [cause and cause.name for cause in causes] == [None, "ignored_strides"]


def test_a_failure_may_repeat_the_finding_of_another_op(tmp_path):
    with available([kernel_file(tmp_path, "def neg(input): return input")], Limits()) as (runner,):
        first, second = (
            gravest_of(check(runner, Judge(case("neg", input=[1] * n)))) for n in (1, 2)
        )
        repeats = Repeats(runner, None)
        repeats.resolve(repeats.guess(first, {}, False), "mine-abs-0000", old=False)
        assert repeats.guess(second, {}, False).likely == "mine-abs-0000"
