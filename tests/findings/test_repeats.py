"""What a run spends on failures that are like earlier ones."""

import numpy as np
import pytest
from support import case, cycle, kernel_file

from ulpfuzz.campaign.loop import Loop
from ulpfuzz.campaign.results import Results
from ulpfuzz.checking import check, gravest_of
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.findings.evidence import as_finding
from ulpfuzz.findings.repeats import Repeats
from ulpfuzz.generation.batch import Batch
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import Storage
from ulpfuzz.workers.runner import Limits
from ulpfuzz.workers.starting import available


@pytest.mark.slow
def test_a_cause_of_precision_is_shown_in_full_twice_and_then_outlined():
    wanted = "aten", "narrow_intermediates", "output"
    entries = [
        e for e in load_known(["shipped"], 1 << 28) if (e.backend, e.cause, e.output) == wanted
    ]
    results = Results()
    with available(["aten"], Limits()) as (runner,):
        small = {e.op: e.case for e in entries if e.case.size < 100 and not e.case.spec.graph}
        failing = [c for c in small.values() if gravest_of(check(runner, Judge(c))).failed][:4]
        if len(failing) < 4:
            pytest.skip("this PyTorch rounds too few of these")
        loop = Loop([runner], results, None, clock=lambda: 0)
        for problem in failing:
            loop.check(Batch([problem]))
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
    results = Results()
    with available(["aten"], Limits()) as (runner,):
        if not all(gravest_of(check(runner, Judge(c))).failed for c in (overflows, rounds)):
            pytest.skip("this PyTorch keeps batch norm's statistics wide")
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
