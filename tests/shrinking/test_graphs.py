"""Graphs and chains: their files, their budget, and their shrinking."""

import numpy as np
import pytest
import torch
from frameworks import bfloat16, gradient, needs_fault, onnx_runtime
from support import DATA, case, drawn

from ulpfuzz import CaseError, check, load_case, save_case, shrink
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.shrinking.graphs import smaller
from ulpfuzz.strategies import edits

TRANSPOSED = case(
    "neg+transpose+matmul+relu",
    params={"dim0_2": 0, "dim1_2": 1},
    input=[[-1, -2, 5], [-3, -4, 6], [1, 1, 1]],
    other_3=[1, 10, 2],
)


def test_a_drawn_graph_survives_its_file_and_passes_op_by_op(tmp_path):
    many = drawn(250, ["chain"], keep=lambda chain: chain.work < 20_000)
    assert {len(chain.steps) for chain in many} == set(range(2, 9))
    chains = many[:120]
    sources = [[v for step in chain.steps for v in step.sources.values()] for chain in chains]
    assert any(len(set(used)) < len(used) for used in sources)
    assert any("grad_output_2" in chain.inputs for chain in chains)
    for chain in chains:
        save_case(chain, tmp_path / "chain.json")
        assert load_case(tmp_path / "chain.json") == chain
    verdicts = [check(chain, ["naive"])[0].verdict for chain in chains]
    assert set(verdicts) <= {"pass", "undecided"}
    assert verdicts.count("pass") > 100


@pytest.mark.parametrize("backend", ["aten", "jax", "onnxruntime:noopt"])
def test_a_backend_runs_a_chain(backend):
    assert check(TRANSPOSED, [backend])[0].verdict == "pass"


GRAPH = DATA / "graph_format1.json"


def test_a_graph_has_the_values_and_gradients_that_its_formula_gives():
    graph = load_case(GRAPH)
    exact = {
        name: Judge(graph).errors(name, np.zeros(shape), frozenset()).exact.tolist()
        for name, (shape, _) in graph.outputs.items()
    }
    # With y = x * x, the outputs are cat([where(y > 2, y, x)[1:], x]) and y.
    assert exact == {
        "output": [4, 9, 1, -2, 3],
        "output_2": [1, 4, 9],
        "grad_x": [1 + 20, -4 + 1 - 40, 6 + 1 + 60],
    }


@pytest.mark.parametrize("backend", ["aten", "jax", "onnxruntime", "naive"])
def test_a_backend_runs_a_graph(backend):
    assert check(load_case(GRAPH), [backend])[0].verdict == "pass"


def test_a_graph_is_cut_along_an_axis_that_all_its_uses_share():
    graph = load_case(GRAPH)
    (dimension,) = edits.dimensions(graph)
    assert edits.cut(graph, dimension, [0, 1, 2, 0]).outputs["output"].shape == (6,)


def test_a_node_that_is_cut_out_keeps_its_values_and_its_gradient():
    alone = next(iter(smaller(load_case(GRAPH))))
    assert (alone.op, alone.graph, alone.grad_output.array.tolist()) == ("mul", None, [10, 11, 11])


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ('"input": "step_3"', '"input": "step_9"', "unknown value 'step_9'"),
        ('"op": "gt"', '"op": "greater"', "unknown op 'greater'"),
        ('"x"', '"x; import os"', "expected a name"),
        ('"output": "step_5"', '"result": "step_5"', "named output"),
        ('"length_4": 2', '"length_4": 3', "in narrow"),
        ('"op": "squares"', '"op": "../squares"', "expected letters"),
    ],
)
def test_a_damaged_graph_is_refused_by_name(tmp_path, before, after, said):
    (tmp_path / "case.json").write_text(GRAPH.read_text().replace(before, after))
    with pytest.raises(CaseError, match=said):
        load_case(tmp_path / "case.json")


def verdicts(graph):
    return [result.verdict for result in check(graph, ["aten", "inductor"])]


@pytest.mark.long
def test_inductors_gradient_of_a_minimum_is_a_graph():
    compiled = torch.compile(lambda x, y: x.atan2(y).amin(0))
    slopes = gradient(lambda x: compiled(x, bfloat16([1, 1])), bfloat16([1, 3]), bfloat16(1))
    needs_fault(slopes[0] != 0.5, "Inductor finds the minimum again in its backward pass")
    graph = case("atan2+amin", "bfloat16", 1, {"dim_2": 0}, input=[1, 3], other=[1, 1])
    assert verdicts(graph) == ["pass", "wrong"]


@pytest.mark.long
def test_inductors_attention_with_a_permuted_key_is_a_graph():
    def attention(q, k, v):
        return (q @ k.permute(0, 2, 3, 1) * 0.5).softmax(-1) @ v

    inputs = (torch.arange(24.0) % 5).reshape(3, 1, 2, 2, 2).unbind()
    right = torch.compile(attention)(*inputs).allclose(attention(*inputs), atol=1e-3)
    needs_fault(not right, "Inductor heeds the order of the key's axes")
    assert verdicts(load_case(DATA / "graph_attention.json")) == ["pass", "wrong"]


def test_rounding_between_steps_is_allowed_and_carried():
    cancelling = case("add+sub", "bfloat16", input=[256, 1], other=[1, 1], other_2=[192, 1])
    assert {result.verdict for result in check(cancelling, ["aten", "naive"])} == {"pass"}
    lost = case("add+sub", "bfloat16", input=[256, 1], other=[1, 1], other_2=[256, 1])
    assert {result.verdict for result in check(lost, ["aten", "naive"])} == {"undecided"}


def test_a_step_that_does_not_fit_is_named():
    with pytest.raises(CaseError, match="in matmul"):
        case("relu+matmul", input=[[1, 2]], other_2=[1, 2, 3])


def test_a_fusion_fault_shrinks_to_its_two_ops_and_blames_the_optimiser():
    graph = """(float[2,2] a, float[2] b) => (float[2] y)
        { t = Transpose <perm = [1, 0]> (a)  y = MatMul (t, b) }"""
    product = onnx_runtime(graph, a=[[1, 2], [3, 4]], b=[1, 10])
    needs_fault(product[0] != 31, "ONNX Runtime fuses a transpose into a product correctly")
    small = shrink(TRANSPOSED, "onnxruntime")
    assert (small.case.op, small.verdict) == ("transpose+matmul", "wrong")
    assert "optimiser" in small.triggers
    assert small.case.size <= 6
