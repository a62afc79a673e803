"""A graph's file is data: its names never become code, and its constants have a size limit."""

import ast
import builtins
import json

import pytest
from support import drawn

from ulpfuzz import CaseError, load_case
from ulpfuzz.backends import BUILT_IN
from ulpfuzz.backends.base import Description, Unsupported
from ulpfuzz.strategies.graph import Graph
from ulpfuzz.strategies.graphnames import check_variables


def loaded(tmp_path, *names, outputs=None, **constants):
    def tensor(*shape):
        return {"dtype": "float32", "shape": shape, "cycle": [1]}

    nodes = [{"op": "gelu", "inputs": {"input": names[0]}}]
    graph = {"nodes": nodes, "outputs": {"output": "step_1", **(outputs or {})}}
    graph["constants"] = {name: tensor(*shape) for name, shape in constants.items()}
    data = {"format": 1, "op": "g", "inputs": dict.fromkeys(names, tensor(1)), "graph": graph}
    (tmp_path / "graph.json").write_text(json.dumps(data))
    return load_case(tmp_path / "graph.json")


@pytest.mark.parametrize(
    "name", ["F", "lambda", "None", "torch", "step_1", "output", "grad_x", "\N{SCRIPT CAPITAL F}"]
)
def test_a_name_that_a_program_uses_is_refused(tmp_path, name):
    with pytest.raises(CaseError, match="means something else in a program"):
        loaded(tmp_path, name, "x")
    with pytest.raises(CaseError, match="means something else in a program"):
        loaded(tmp_path, "x", **{name: [1]})


def test_an_outputs_name_is_checked_too(tmp_path):
    assert "mean" in loaded(tmp_path, "x", "größe", outputs={"mean": "step_1"}).outputs
    with pytest.raises(CaseError, match="'import' means something else"):
        loaded(tmp_path, "x", outputs={"import": "step_1"})


def variables(source):
    """Those in reach of a graph's inputs. JAX's functions of single steps have their own."""
    kept = (n for n in ast.walk(ast.parse(source)) if not getattr(n, "name", "").startswith("op_"))
    outer = [n for n in kept if isinstance(n, ast.FunctionDef)]
    for function in outer:
        steps = (n for n in ast.walk(function) if getattr(n, "name", "").startswith("op_"))
        own = {node for step in steps for node in ast.walk(step)}
        yield function.name
        yield from (n.id for n in ast.walk(function) if isinstance(n, ast.Name) and n not in own)


def test_every_variable_of_the_backends_programs_is_such_a_name():
    for case in drawn(60, ["chain"]):
        graph = case.spec.graph
        own = {*graph.inputs, *graph.constants, *graph.outputs}
        for backend in map(BUILT_IN.get, ("aten", "inductor", "jax", "onnxruntime")):
            try:
                programs = list(backend.programs(case, backend.routes[-1], Description()))
            except Unsupported:
                continue
            used = {name for p in programs for name in variables(p.guarded or p.source)}
            for name in used - own:
                assert not hasattr(builtins, name)
                with pytest.raises(CaseError):
                    check_variables(Graph((*own, name), (), {}))


def test_a_constant_is_held_to_the_size_limit(tmp_path):
    with pytest.raises(CaseError, match=r"graph\.constants\.c: needs 100000000000 elements"):
        loaded(tmp_path, "x", c=[10**11])
    with pytest.raises(CaseError, match=r"graph: needs \d+ elements in all"):
        loaded(tmp_path, "x", **{f"c{number}": [2**28] for number in range(9)})
