"""The programs that compilers get wrong."""

import os
import shutil
from collections import Counter

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from frameworks import needs_fault
from support import drawn, snippet

from ulpfuzz import Case, Tensor, check, shrink
from ulpfuzz.checking import check as outcomes
from ulpfuzz.generation.functions import Functions
from ulpfuzz.generation.programs import Programs
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.graph import Graph, Node

pytestmark = pytest.mark.slow


def test_drawn_programs_have_every_sort_and_pass_in_eager_mode(aten):
    stream, sorts = Stream(0, None, None, empty=True), Counter()
    source = Programs(stream, ["float32"], lambda: aten.pytorch, Functions(stream, {}, None))
    for case in (batch.cases[0] for number in range(60) for batch in source.batches(number)):
        assert not any(own.verdict.failed for own in outcomes(aten, Judge(case))), case
        sorts.update(case.changed_params.keys() & {"again", "transform"})
        sorts[sum(name.endswith("_after") for name in case.outputs)] += 1
    assert all(sorts[sort] for sort in ("again", "transform", 1, 2))


def test_every_written_input_is_an_output(aten):
    case = snippet(aten, "x[0:] = y[0:]", "y *= 5", "return y + 1", x=[0.0], y=[1.0])
    judge = Judge(case, sampler=aten.sample)
    found = [judge.compare("x_after", np.float32([own]), "float32", frozenset()) for own in (1, 5)]
    assert [own.verdict for own in found] == ["pass", "wrong"]


@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="needs a compiler")
def test_inductor_compiles_a_program_that_writes(aten):
    case = snippet(aten, "x += y.flip(0)", "return x * 2", x=[0.0, 1.0], y=[1.0, 3.0])
    (result,) = check(case, ["inductor"])
    assert (result.verdict, result.kernels) == ("pass", ("inductor",))


def test_graphs_rejoin_and_hold_a_constant_of_one():
    def rejoins(case):
        if not case.graph or not any(own.array == 1 for own in case.graph.constants.values()):
            return False
        return not {*case.graph.nodes[-1].inputs.values()} & {*case.inputs, *case.graph.constants}

    assert drawn(3, ["chain"], ["float32"], keep=rejoins)


def test_the_floor_of_a_returned_value_may_not_contradict_it():
    text = "(float16[1] x) => (float16[1] s, float16[1] n) { s = Cos(x) n = Floor(s) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
    session = onnxruntime.InferenceSession(model.SerializeToString())
    value, floor = session.run(None, {"x": np.float16([0.01])})
    needs_fault(floor != np.floor(value), "ONNX Runtime floors the value that it returns")
    nodes = Node("cos", {"input": "input"}), Node("floor", {"input": "step_1"})

    def shrunk(**further):
        graph = Graph(("input",), nodes, {"output": "step_2", **further})
        case = Case("cos+floor", {"input": Tensor.of([0.01], "float16")}, graph=graph)
        return shrink(case, "onnxruntime")

    assert shrunk(output_2="step_1").cause == "skipped_rounding"
    assert shrunk() is None  # Unseen, a value may stay in float32.
