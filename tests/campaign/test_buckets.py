"""A fault that has been examined must not hide another one from being examined."""

import pytest
from support import case, cycle, kernel_file

from ulpfuzz.campaign.buckets import Buckets, Stake
from ulpfuzz.campaign.jobs import Sighting
from ulpfuzz.campaign.results import Hits, Present, Results
from ulpfuzz.checking import Failure, check
from ulpfuzz.findings.evidence import as_it_stands
from ulpfuzz.findings.examining import Prior, examine
from ulpfuzz.findings.identity import is_trait, signature
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import edits
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

KERNELS = """
def neg(input):
    return input * input + 5

def relu(input):
    return np.fmax(input, input.dtype.type(0))

def hypot(input, other):
    return np.sqrt(input * input + other * other)

def sum(input, dim, keepdim):
    return np.cumsum(input)[-1]

def silu(input):
    return input / (1 + np.exp(-input))

def silu_backward(grad_output, input):
    share = 1 / (1 + np.exp(-input))
    return grad_output * (share * (1 + input * (1 - share)))
"""


class Run:
    def __init__(self, runner):
        self.runner, self.results = runner, Results()
        self.results.introduce({"mine": Present.of(runner)})
        self.buckets = Buckets(self.results)

    def sees(self, own, output="output"):
        failure = Failure(check(self.runner, Judge(own))[0], output)
        assert failure.failed
        sort = signature("mine", failure, self.runner.traits)
        self.buckets.add(Sighting(sort, Hits.of(failure), as_it_stands(self.runner, failure)), "")
        return self.buckets.waiting[-1], failure

    def examines(self, own):
        waiting, failure = self.sees(own)
        finding = examine(self.runner, failure, Prior(), None).finding
        self.buckets.resolve(waiting, self.results.file(finding))
        return finding


@pytest.fixture
def run(tmp_path):
    with available([kernel_file(tmp_path, KERNELS)], Limits()) as (runner,):
        yield Run(runner)


def test_a_fault_without_a_cause_or_a_trigger_predicts_no_other_sort_of_failure(run):
    finding = run.examines(case("neg", input=cycle((3,), [1, 2, 3], strides=(2,))))
    assert not (finding.cause or finding.triggers)
    assert run.sees(case("neg", input=[1, 2, 3]))[0].stake == Stake.GRAVE


def test_a_new_trait_does_not_predict_another_output_of_its_op(run):
    values = edits.with_normal_values(case("silu", input=cycle((999,), [0], "float16")), 0)
    assert is_trait(run.examines(values))
    assert run.sees(edits.with_gradients(values), "grad_input")[0].stake == Stake.MILD


def test_a_lost_nan_is_not_taken_for_another_ops_overflow(run):
    finding = run.examines(case("hypot", input=[3e25], other=[4e25]))
    assert is_trait(finding) and finding.kind == "extremal"
    waiting, _ = run.sees(case("relu", input=[float("nan"), 1]))
    assert run.buckets.unknown("") == [waiting]


@pytest.mark.parametrize("dtype, stake", [("float32", Stake.MILD), ("float16", Stake.GRAVE)])
def test_a_long_sum_that_only_drifts_waits_for_one_that_stalls(run, dtype, stake):
    waiting, failure = run.sees(case("sum", input=cycle((1 << 18,), [0.1], dtype)))
    assert (failure.kind, waiting.stake) == ("imprecise", stake)
