"""A fault that has been examined must not hide another one from being examined."""

import io
import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from support import case, cycle, kernel_file

from ulpfuzz.campaign.allowance import Allowance
from ulpfuzz.campaign.buckets import Buckets
from ulpfuzz.campaign.jobs import Sighting
from ulpfuzz.campaign.night import Night
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.results import Hits, Observer, Present, Results
from ulpfuzz.campaign.store import Store
from ulpfuzz.campaign.waiting import Stake
from ulpfuzz.checking import Failure, check
from ulpfuzz.files.runfolder import RunFolder
from ulpfuzz.findings.evidence import as_it_stands, repro_writer
from ulpfuzz.findings.examining import Prior, examine, reported, with_diagnosis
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

def asinh(input):
    return np.log(input + np.sqrt(input * input + 1))

def sum(input, dim, keepdim):
    return np.cumsum(input)[-1]

def silu(input):
    return input / (1 + np.exp(-input))

def silu_backward(grad_output, input):
    share = 1 / (1 + np.exp(-input))
    return grad_output * (share * (1 + input * (1 - share)))
"""


class Run(Observer):
    def __init__(self, runner, path, timed):
        self.runner, self.results = runner, Results(self)
        self.results.introduce({"mine": Present.of(runner)})
        self.buckets = Buckets(self.results, timed)
        self.out, self.corpus = path / "out", path / "corpus"
        self.out.mkdir()
        self.folder = RunFolder(self.out, self.results, ["wrong"], self.corpus)

    def recorded(self, id, row, news):
        self.folder.save(id, row)

    def withdrawn(self, id):
        self.folder.remove(id)

    @property
    def findings(self):
        self.folder.write_reports(complete=False)
        return json.loads((self.out / "summary.json").read_text())["findings"]

    def sees(self, own, output="output"):
        failure = Failure(check(self.runner, Judge(own))[0], output)
        assert failure.failed
        sort = signature("mine", failure, self.runner.traits)
        seen = as_it_stands(self.runner, failure), repro_writer(self.runner, failure)
        self.buckets.add(Sighting(sort, Hits.of(failure), *seen), "")
        return self.buckets.waiting[-1], failure

    def diagnoses(self, own):
        waiting, failure = self.sees(own)
        assert waiting.quick
        self.buckets.diagnosed(waiting, with_diagnosis(self.runner, waiting.exemplar, failure))
        return waiting, failure

    def finishes(self, waiting, failure, **changes):
        found = examine(self.runner, failure, Prior(), None, seen=waiting.exemplar)
        finding = replace(reported(found, Prior(), [self.runner]), **changes)
        self.buckets.resolve(waiting, self.results.file(finding))
        return finding

    def examines(self, own):
        return self.finishes(*self.sees(own))


@pytest.fixture
def run(tmp_path, request):
    with available([kernel_file(tmp_path, KERNELS)], Limits()) as (runner,):
        yield (own := Run(runner, tmp_path, timed=hasattr(request, "param")))
    own.folder.close()


timed = pytest.mark.parametrize("run", ["timed"], indirect=True)
STALLING = case("sum", input=cycle((5000,), [1], "float16"))


def test_a_fault_without_a_cause_or_a_trigger_predicts_no_other_sort_of_failure(run):
    finding = run.examines(case("neg", input=cycle((3,), [1, 2, 3], strides=(2,))))
    assert not (finding.cause or finding.triggers)
    assert run.sees(case("neg", input=[1, 2, 3]))[0].stake == Stake.GRAVE


def test_a_new_trait_does_not_predict_another_output_of_its_op(run):
    values = edits.with_normal_values(case("silu", input=cycle((999,), [0], "float16")), 0)
    assert is_trait(run.examines(values))
    assert run.sees(edits.with_gradients(values), "grad_input")[0].stake == Stake.MILD


def test_a_failure_on_one_pair_of_dtypes_hides_none_on_another(run):
    huge = cycle((2,), [1e200], "float64")
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        run.sees(case("hypot", input=cycle((2,), [1], dtype), other=huge))
    widths = [own.signature.width for own in run.buckets.waiting]
    assert widths == ["16-bit float64", "float32 float64", "float64"]


def test_a_waiting_failure_keeps_no_expanded_values_and_its_repro_has_them(run):
    own = edits.with_normal_values(case("neg", input=cycle((300_000,), [0])), 0)
    sent = pickle.dumps(run.sees(own)[0].write_repro)
    assert len(sent) < 20_000
    saved = np.load(io.BytesIO(pickle.loads(sent)()["input.npy"]))
    np.testing.assert_array_equal(saved, own.inputs["input"].array)


def test_a_lost_nan_is_not_taken_for_another_ops_overflow(run):
    finding = run.examines(case("hypot", input=[3e25], other=[4e25]))
    assert is_trait(finding) and finding.kind == "extremal"
    waiting, _ = run.sees(case("relu", input=[float("nan"), 1]))
    assert run.buckets.unknown("") == [waiting]


@pytest.mark.parametrize("dtype, stake", [("float32", Stake.MILD), ("float16", Stake.GRAVE)])
def test_a_long_sum_that_only_drifts_waits_for_one_that_stalls(run, dtype, stake):
    waiting, failure = run.sees(case("sum", input=cycle((1 << 18,), [0.1], dtype)))
    assert (failure.kind, waiting.stake) == ("imprecise", stake)


@timed
def test_a_failure_too_slow_to_diagnose_waits_behind_the_others_and_is_still_reported(run):
    slow, _ = run.sees(case("neg", input=[1, 2, 3]))
    other, _ = run.sees(STALLING)
    assert slow.stake == other.stake == Stake.GRAVE
    run.buckets.diagnosed(slow, None)
    assert slow.stake == Stake.MILD
    assert run.buckets.in_order("", bool) == [other, slow]
    run.buckets.close()
    assert {own["op"]: own["severity"] for own in run.findings} == {"neg": "high", "sum": "high"}


@timed
def test_a_slow_op_gets_no_time_that_is_borrowed_from_the_rest_of_the_run(run):
    first, _ = run.sees(case("neg", input=[1, 2, 3]))
    earlier, _ = run.sees(case("neg", input=cycle((3,), [1, 2, 3], "float16")))
    run.buckets.diagnosed(first, None)
    later, _ = run.sees(case("neg", input=cycle((3,), [1, 2, 3], strides=(2,))))
    other, _ = run.sees(STALLING)
    early, late = (Allowance.at(elapsed, 300, 1, spent=8, owed=0) for elapsed in (10, 40))
    assert run.buckets.in_order("", early.covers) == [other]
    assert set(run.buckets.in_order("", late.covers)) == {first, earlier, later, other}


@timed
def test_a_mild_failure_like_one_that_was_diagnosed_shares_the_time_of_grave_ones(run):
    first, _ = run.sees(case("relu", input=[math.nan, 2, 3]))
    run.buckets.diagnosed(first, first.exemplar)
    second, _ = run.sees(case("relu", input=cycle((3,), [math.nan, 2, 3], "float16")))
    within, beyond = (Allowance.at(600, 1800, 1, spent, owed=30) for spent in (160, 180))
    assert (within.examining, beyond.examining) == (Stake.GRAVE, None)
    assert second in run.buckets.in_order("", within.covers)
    assert second not in run.buckets.in_order("", beyond.covers)


@timed
def test_a_large_case_that_is_too_slow_to_diagnose_holds_up_no_small_one(run):
    large, _ = run.sees(case("neg", input=cycle((1 << 16,), [1, 2, 3], "float16")))
    small, _ = run.sees(case("neg", input=[1, 2, 3]))
    run.buckets.diagnosed(large, None)
    assert (large.stake, small.stake) == (Stake.MILD, Stake.GRAVE)


@timed
def test_a_fault_is_reported_once_its_cause_is_known_and_shrunk_later(run):
    waiting, failure = run.diagnoses(STALLING)
    (early,) = run.findings
    assert (early["cause"], early["severity"]) == ("narrow_accumulator", "high")
    assert (run.out / early["repro"]).exists() and not (early["examined"] or run.corpus.exists())
    assert waiting.stake == Stake.GRAVE
    run.finishes(waiting, failure)
    (late,) = run.findings
    assert (late["id"], late["found_after"]) == (early["id"], early["found_after"])
    assert late["shrunk"] and late["reproduced"] and late["hits"] == 1
    assert (run.corpus / f"{late['id']}.json").exists()


@timed
def test_a_second_failure_with_that_cause_is_only_a_hit(run):
    run.diagnoses(STALLING)
    second, _ = run.diagnoses(case("sum", input=cycle((3000,), [1.5], "float16", strides=(2,))))
    assert second.stake == Stake.ROUTINE
    run.buckets.close()
    assert [own["hits"] for own in run.findings] == [2]


@timed
def test_a_row_goes_if_examining_finds_another_cause(run):
    waiting, failure = run.diagnoses(STALLING)
    (early,) = run.findings
    (notes := run.out / "findings" / early["id"] / "notes.txt").write_text("mine")
    run.finishes(waiting, failure, cause=None)
    (late,) = run.findings
    assert late["id"] != early["id"] and late["hits"] == 1
    assert list(notes.parent.iterdir()) == [notes]


@timed
def test_a_milder_example_that_takes_its_row_does_not_hide_a_grave_failure(run):
    pair = {"input": cycle((9,), [300], "float16"), "other": cycle((9,), [400], "float16")}
    run.diagnoses(case("hypot", **pair))
    run.finishes(*run.diagnoses(case("hypot", input=[3e25], other=[4e25])))
    assert [own["severity"] for own in run.findings] == ["medium"]
    run.buckets.close()
    assert [own["severity"] for own in run.findings] == ["high"]


@timed
def test_the_history_is_saved_when_a_trait_has_lost_its_only_examined_row(run):
    store = Store(None)
    night = Night(store, Plan(1, None), run.results)
    run.finishes(*run.diagnoses(case("hypot", input=[3e25], other=[4e25])))
    night.note(id := run.findings[0]["id"])
    run.diagnoses(case("asinh", input=[3e25]))
    pair = {"input": cycle((9,), [300], "float16"), "other": cycle((9,), [400], "float16")}
    run.finishes(*run.diagnoses(case("hypot", **pair)))
    night.note(id)
    assert [own["covers"] for own in run.findings] == ["kernel", "trait"]
    night.close(run.buckets.waiting)
    assert list(store.read("faults")) == ["mine hypot intermediate_overflow"]


@timed
def test_a_trait_gets_a_row_for_each_op_and_only_one_example(run):
    pair = {name: cycle((999,), [0], "float16") for name in ("input", "other")}
    run.finishes(*run.diagnoses(edits.with_normal_values(case("hypot", **pair), 0)))
    waiting, _ = run.diagnoses(edits.with_normal_values(case("silu", input=pair["input"]), 0))
    assert waiting.stake == Stake.ROUTINE
    first, second = run.findings
    assert first["group"] == second["group"] and (first["op"], second["op"]) == ("hypot", "silu")
