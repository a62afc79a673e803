"""Tangents, `out=` and in-place calls: their files, their programs, and what they are judged by."""

from dataclasses import replace

import numpy as np
import pytest
from near_misses import refused_but_valid
from support import DATA, case, cycle, drawn

from ulpfuzz import CaseError, Tensor, check, load_case, save_case
from ulpfuzz.checking import check_batch
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.findings.identity import kernel_of
from ulpfuzz.generation.calls import Calls
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

ONES = Tensor.of([1, 1], "float32")
CUBE = case("pow", input=[2, 3], exponent=[3, 3], grad=[1, 1])
DIRECTED = replace(CUBE, tangents={"input": ONES}, second_tangents={"input": ONES})
SUM = case("add", input=[1, 2], other=[10, 20])
SHIPPED = {
    (entry.backend, kernel_of(op))
    for entry in load_known(["shipped"], 1 << 28)
    for op in (entry.op, *entry.ops)
    if entry.kind != "advisory"
}


@pytest.fixture(scope="module")
def aten():
    with available(["aten"], Limits()) as (runner,):
        yield runner


def test_a_file_with_every_form_opens_and_is_saved_whole(tmp_path):
    cases = {path.stem: load_case(path) for path in (DATA / "call_forms").iterdir()}
    assert cases["tangents"] == DIRECTED
    assert cases["out"] == replace(SUM, out=cycle((2,), [7], strides=(2,)))
    assert cases["out_is_an_input"] == replace(SUM, out="other")
    assert cases["in_place"] == replace(SUM, in_place=True)
    for own in cases.values():
        save_case(own, tmp_path / "case.json")
        assert load_case(tmp_path / "case.json") == own


@pytest.mark.parametrize(
    ("base", "changes", "field"),
    [
        (SUM, {"tangents": {"input": Tensor.of([1], "float32")}}, "tangents.input.shape"),
        (SUM, {"tangents": {"inptu": ONES}}, "tangents"),
        (SUM, {"second_tangents": {"input": ONES}}, "second_tangents"),
        (SUM, {"out": Tensor.of([1, 1], "float16")}, "out.dtype"),
        (SUM, {"out": cycle((2,), [1], strides=(0,))}, "out.strides"),
        (SUM, {"out": ONES, "in_place": True}, "in_place"),
        (CUBE, {"out": ONES}, "out"),
        (case("softmax", params={"dim": 0}, input=[1, 2]), {"out": "input"}, "out"),
    ],
)
def test_a_form_that_does_not_fit_is_refused_by_its_field(base, changes, field):
    with pytest.raises(CaseError) as refusal:
        replace(base, **changes)
    assert refusal.value.field == field


@pytest.mark.parametrize("backend", ["aten", "jax"])
def test_each_route_gives_the_derivatives_of_a_cube(backend):
    due = {"tangent_output": [12, 27], "tangent_grad_input": [12, 18]}
    due["tangent_tangent_output"] = [12, 18]
    with available([backend], Limits()) as (runner,):
        runs = runner.execute(DIRECTED)
    assert [run.route for run in runs] == list(runner.backend.tangent_routes)
    assert due.keys() <= runs[0].outputs.keys()
    for run in runs:
        assert "tangent_grad_input" in run.outputs
        for name in due.keys() & run.outputs.keys():
            np.testing.assert_allclose(run.outputs[name][0], due[name], rtol=1e-6)


def test_a_derivative_that_is_slightly_off_is_wrong():
    judge = Judge(DIRECTED)
    for name in ("tangent_grad_input", "tangent_tangent_output"):
        right, off = (np.array([12, last], "float32") for last in (18, 18.01))
        verdicts = [judge.compare(name, x, "float32", frozenset()).verdict for x in (right, off)]
        assert verdicts == ["pass", "wrong"]


def test_a_slope_that_pytorch_bounds_by_design_is_no_fault_in_forward_mode():
    saturated = case(
        "binary_cross_entropy", params={"reduction": "none"}, input=[1, 0.5], target=[0, 0]
    )
    directed = replace(saturated, tangents={"input": ONES})
    assert check(directed, ["aten"])[0].verdict.within_budget
    off = np.array([1e12, 2.01], "float32")
    assert Judge(directed).compare("tangent_output", off, "float32", frozenset()).verdict == "wrong"


def test_a_backend_without_a_form_does_not_run_the_plain_call_in_its_place():
    for problem in (DIRECTED, replace(SUM, out=ONES), replace(SUM, in_place=True)):
        assert check(problem, ["onnxruntime"])[0].verdict == "unsupported"


@pytest.mark.parametrize(("form", "fewest"), [("tangents", 140), ("out", 100), ("in_place", 65)])
@pytest.mark.slow
def test_pytorch_passes_each_form_except_where_it_has_a_shipped_fault(aten, form, fewest):
    calls = Calls(Stream(1, None, ["float32"]), [form])
    passed, failed = set(), set()
    for number in range(len(calls.cells)):
        for batch in calls.batches(number):
            cases = batch.cases[:2] if form in batch.cases[0].call_forms else []
            for outcome in check_batch(aten, list(map(Judge, cases))) if cases else ():
                passed |= {outcome.case.op} if outcome.verdict.within_budget else set()
                failed |= {outcome.case.op} if outcome.verdict.failed else set()
    assert len(passed) >= fewest
    assert {("aten", kernel_of(op)) for op in failed} <= SHIPPED


@pytest.mark.parametrize(
    "problem",
    [
        case(
            "scaled_dot_product_attention",
            query=np.ones((1, 0, 2)),
            key=np.ones((1, 3, 2)),
            value=np.ones((1, 3, 2)),
        ),
        case(
            "rms_norm",
            "bfloat16",
            params={"normalized_shape": 2},
            input=[3, 4],
            weight=Tensor.of([1, 2], "float32"),
        ),
        case("sort", input=3),
    ],
)
def test_an_edge_that_pytorch_takes_is_a_case(problem):
    assert check(problem, ["aten"])[0].verdict == "pass"


@pytest.mark.long
def test_a_shape_that_pytorch_takes_near_a_valid_case_is_valid_too(aten):
    """Those that docs/reference/cases.md names are the exceptions."""

    def plain(own):
        return 0 < own.work < 2000 and not any(t.storage.sparse for t in own.inputs.values())

    refusing = set()
    for op in (op for op in OPS.values() if op.family != "quantised"):
        for valid in drawn(3, [op.name], ["float32"], plain):
            labels = refused_but_valid(aten, replace(valid, grad_output=None))
            refusing |= {op.family for label in labels if "empty" in label or "rank" in label}
    assert refusing <= {"activation", "attention", "conv", "index", "lookup", "pool", "shape"}
