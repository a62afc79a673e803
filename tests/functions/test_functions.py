"""Any function of PyTorch is drawn, judged, shrunk, saved and replayed."""

import json
import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from frameworks import needs_fault
from scaled import verdict
from support import DATA, case, cycle, run_without_ulpfuzz, snippet, ulpfuzz

from ulpfuzz import CaseError, check, load_case, save_case, shrink
from ulpfuzz.generation.factorisations import lines_for
from ulpfuzz.generation.samples import Variation
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.edits import with_gradients
from ulpfuzz.strategies.functions import functions
from ulpfuzz.strategies.menu import chosen, select_all, spelt

pytestmark = pytest.mark.slow
MATRIX = np.random.default_rng(0).normal(size=(4, 4))


def verdict_of(case):
    return check(case, ["aten"])[0].verdict


@pytest.mark.parametrize(
    "name", ["linalg.cholesky", "fft.rfft", "special.bessel_j0", "gru_cell", "kthvalue", "where"]
)
def test_a_scale_of_a_thousandth_is_found(aten, name):
    assert verdict(aten, name) == "found"


def test_over_600_functions_can_be_drawn_and_each_other_one_says_why_not():
    assert len(chosen(None, None)) > 600
    assert all(own.why_not or own.dtypes for own in functions().values())


def test_a_function_may_be_named_by_an_alias():
    assert [spelt("special.gammainc"), spelt("Linalg.Cholesky")] == ["igamma", "linalg.cholesky"]


def test_an_op_of_ours_also_stands_for_its_namesake():
    own, theirs = select_all(["pad"], ["int64"])
    assert (list(own), list(theirs)) == (["pad"], ["nn.functional.pad"])


@pytest.mark.parametrize(
    ("op", "changed"),
    [
        ("linalg.qr", ["signs = q[0].sign()", "q = q * signs", "r = r * signs.unsqueeze(1)"]),
        ("linalg.svd", ["u = -u", "vh = -vh"]),
        ("linalg.eigh", ["v = -v"]),
        ("linalg.lu", ["p, lower, upper = torch.linalg.lu(a.flip(0))", "p = p.flip(0)"]),
    ],
)
def test_a_factorisation_may_have_other_signs_and_pivots_but_no_other_product(aten, op, changed):
    first, last = lines_for(op, f"torch.{op}(a)", "a")
    matrix = MATRIX + MATRIX.T

    def passes(*lines):
        return judged_as(aten, [first, last], [*lines, last], a=matrix) == {"pass"}

    assert passes(first, *changed)
    assert not passes(first, f"{first.partition(',')[0]} *= 1.001")


@pytest.mark.parametrize("op", ["pinverse", "linalg.svd"])
def test_a_complex_op_that_conjugates_within_is_no_alarm(aten, op):
    pairs, lines = np.stack([MATRIX, MATRIX.T**2], -1), lines_for(op, f"torch.{op}(a)", "a")
    assert verdict_of(snippet(aten, *lines, a=pairs, complex=("a",))) == "pass"


def test_a_slope_is_not_taken_from_a_decomposition(aten):
    case = snippet(aten, "return torch.special.xlog1py(x, y)", x=[0.0, 1.0], y=[2.0, 2.0])
    assert verdict_of(with_gradients(case)) == "pass"


def test_a_detached_result_has_no_slope(aten):
    case = snippet(aten, "return x.sin(), x.view(x.dtype)", x=[0.5, 1.0])
    assert verdict_of(with_gradients(case)) == "pass"


def test_a_random_function_is_held_to_its_shape_and_dtype(aten):
    judge = Judge(snippet(aten, "return torch.rand_like(x)", x=[1.0, 2.0]))
    results = (np.float32([7, 7]), "float32"), (np.float32([7]), "float32"), (np.ones(2), "float64")
    found = [judge.compare("output", *own, frozenset()).verdict for own in results]
    assert found == ["pass", "wrong", "wrong"]


def test_a_wrong_formula_of_a_gradient_is_found_by_finite_differences(aten, tmp_path):
    x = torch.tensor([5.0], requires_grad=True)
    torch.ldexp(x, torch.tensor([-3], dtype=torch.int32)).backward()
    needs_fault(x.grad != 0.125, "the slope of ldexp is right")
    exponent = snippet(aten, "return n", n=[-3, 2], dtype="int32").inputs["n"]
    case = snippet(aten, "return torch.ldexp(x, n)", op="ldexp", x=[5.0, 3.0], n=exponent)
    save_case(with_gradients(case), tmp_path / "case.json")
    done = ulpfuzz("replay", "case.json", "--backends", "aten", cwd=tmp_path)
    (finding,) = done.findings
    assert (finding["op"], finding["output"], finding["reference"]) == (
        "ldexp",
        "grad_x",
        "sampled",
    )
    assert shrink(load_case(tmp_path / "case.json"), "aten").case.inputs["x"].shape in ((), (1,))
    assert "torch.ldexp(" in (done.out / finding["issue"]).read_text()
    assert run_without_ulpfuzz(done.out / finding["repro"]).returncode == 1


def test_a_lost_nan_of_a_special_function_is_found(aten):
    lost = torch.special.gammainc(torch.tensor(math.nan), torch.tensor(0.0))
    needs_fault(not lost.isnan(), "gammainc passes a NaN on")
    case = snippet(aten, "return torch.igamma(a, x)", op="igamma", a=[math.nan, 1], x=[0.0, 1.0])
    assert verdict_of(case) == "extremal"


def test_a_large_integer_is_compared_exactly(aten):
    fill = 2**60 + 3
    padded = torch.nn.functional.pad(torch.tensor([1]), (1, 0), value=fill)
    needs_fault(padded[0] != fill, "pad keeps a large integer")
    padding = case("pad", "int64", params={"pad": [1, 0], "value": fill}, input=[1])
    assert verdict_of(padding) == "wrong"


def test_a_negated_out_is_held_to_the_plain_call(aten):
    a, b = torch.tensor([[1.0, 0.0], [2.0, 1.0]]), torch.tensor([[-3.0], [-4.0]])._neg_view()
    solved = torch.linalg.solve_triangular(a, b, upper=False, out=b)
    needs_fault(solved[0] != 3, "solve_triangular sees that `out` is negated")
    line = "return torch.linalg.solve_triangular(a, b, upper=False)"
    case = snippet(aten, line, op="linalg.solve_triangular", a=a.numpy(), b=[[3.0], [4.0]])
    assert verdict_of(case) == "pass"
    assert shrink(replace(case, params={"out": "negated"}), "aten").triggers == ("out=negated",)


def test_a_stored_snippet_replays(tmp_path):
    done = ulpfuzz("replay", DATA / "snippet_format1.json", "--backends", "aten", cwd=tmp_path)
    assert (done.status, list(done.verdicts.values())) == (0, ["pass"])


@pytest.mark.parametrize(
    "line",
    [
        "return torch.load('x')",
        "return __import__('os')",
        "return x.__class__",
        "return x.numpy().tofile('x')",
        "return [x for x in x]",
        "return (lambda: x)()",
        "return torch.sin(**x)",
        "return x; import os",
    ],
)
def test_a_case_file_can_name_only_pytorchs_operators(tmp_path, line):
    data = json.loads((DATA / "snippet_format1.json").read_text())
    data["graph"]["pytorch"]["lines"] = [line]
    (tmp_path / "case.json").write_text(json.dumps(data))
    with pytest.raises(CaseError, match=r"lines\[0\]"):
        load_case(tmp_path / "case.json")


def test_without_opinfo_a_run_goes_on_unless_it_was_asked_for(tmp_path):
    (tmp_path / "expecttest.py").write_text("raise ImportError('expecttest is broken')")
    options = "--backends", "aten", "--cases", 3000, "--largest", 500, "--workers", 1, "--seed", 1

    def run(ops):
        env = {"PYTHONPATH": str(tmp_path)}
        return ulpfuzz("run", "--ops", ops, *options, "--out", ops, cwd=tmp_path, env=env)

    asked, unasked = run("linalg.det"), run("neg")
    assert (asked.status, unasked.status) == (3, 0)
    for done in (asked, unasked):
        assert (done.stdout + done.stderr).count("OpInfo cannot be imported") == 1


def test_a_sparse_result_of_complex_numbers_is_read_as_pairs(aten):
    line = "return input.detach().to_sparse()"
    own = snippet(aten, line, complex=("input",), input=[[1, 2], [0, 0]])
    assert own.outputs["output"].shape == (2, 2)
    assert verdict_of(own) == "pass"


def judged_as(aten, reference, other, **inputs):
    """The verdicts on what other lines give, as another device might."""
    judge = Judge(snippet(aten, *reference, **inputs), sampler=aten.sample)
    (run,) = aten.execute(snippet(aten, *other, **inputs))
    return {judge.compare(name, *own, frozenset()).verdict for name, own in run.outputs.items()}


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize(
    ("call", "equals"), [("kthvalue(a, 1)", [0, 1]), ("mode(a)", [0, 1, 2, 3])]
)
def test_a_choice_may_take_any_of_equals(aten, dtype, call, equals):
    def fails(values, place):
        chosen = ["i = torch.arange(5)", f"return (a[{place}], i[{place}])"]
        a = cycle((5,), values, dtype=dtype)
        return "wrong" in judged_as(aten, [f"return torch.{call}"], chosen, a=a)

    assert not any(fails([10, 10, 11, 11, 40], place) for place in equals)
    assert fails([10, 10, 11, 12, 40], 2)


@pytest.mark.parametrize(
    "call",
    ["scatter(a, 0, i, a)", "put(a, i, a)", "index_put(a, (i,), a)", "index_copy(a, 0, i, a)"],
)
@pytest.mark.parametrize(("dtype", "paired"), [("int64", ()), ("float32", ()), ("float32", ("a",))])
def test_either_of_two_writes_to_one_place_may_stay(aten, call, dtype, paired):
    a = cycle((3, *[2] * len(paired)), np.repeat([50, 51, 900], 1 + len(paired)), dtype=dtype)
    inputs = {"a": a, "i": cycle((3,), [1, 1, 0], dtype="int64"), "complex": paired}

    def verdicts(sources):
        other = [f"return torch.stack([a[{sources[0]}], a[{sources[1]}], a[i[2] + 2]])"]
        return judged_as(aten, [f"return torch.{call}"], other, **inputs)

    assert verdicts((2, 0)) | verdicts((2, 1)) <= {"pass", "undecided"}
    # Integers that differ between the runs are not judged.
    assert verdicts((1, 1)) == {"undecided" if dtype == "int64" else "wrong"}


def test_a_gradient_that_is_scaled_by_frequency_is_not_taken_from_the_cpu(aten):
    bags, weight = torch.tensor([[2, 1], [1, 1]]), torch.ones(3, 2, requires_grad=True)
    torch.nn.functional.embedding_bag(bags, weight, scale_grad_by_freq=True).sum().backward()
    # The last row is half of one bag, and is used once.
    needs_fault(weight.grad[2, 0] != 0.5, "each row is divided by its own count")
    line = "return torch.nn.functional.embedding_bag(i, w, scale_grad_by_freq=True)"
    problem = snippet(aten, line, i=cycle((2, 2), [2, 1, 1, 1], dtype="int64"), w=np.ones((3, 2)))
    assert verdict_of(with_gradients(problem)) == "wrong"


def test_a_last_offset_is_included_only_where_the_sample_has_one(aten):
    (sample,) = aten.pytorch.samples("nn.functional.embedding_bag", "float32", 0, 1)
    variations = [Variation(sample, True, Random(seed)) for seed in range(100)]
    for own in variations:
        own.arguments()
    changed = {k for own in variations for k, v in own.params.items() if v != sample.params[k]}
    assert "scale_grad_by_freq" in changed and "include_last_offset" not in changed
