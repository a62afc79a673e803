"""Chains of ops: their files, their budget, and their shrinking."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import case, drawn

from ulpfuzz import CaseError, check, load_case, save_case, shrink

TRANSPOSED = case(
    "neg+transpose+matmul+relu",
    params={"dim0_2": 0, "dim1_2": 1},
    input=[[-1, -2, 5], [-3, -4, 6], [1, 1, 1]],
    other_3=[1, 10, 2],
)


def test_a_drawn_chain_survives_its_file_and_passes_op_by_op(tmp_path):
    chains = drawn(80, ["chain"], keep=lambda chain: chain.work < 20_000)
    assert {len(chain.steps) for chain in chains} == {2, 3, 4}
    for chain in chains:
        save_case(chain, tmp_path / "chain.json")
        assert load_case(tmp_path / "chain.json") == chain
    verdicts = [check(chain, ["naive"])[0].verdict for chain in chains]
    assert set(verdicts) <= {"pass", "undecided"}
    assert verdicts.count("pass") > 65


@pytest.mark.parametrize("backend", ["aten", "jax", "onnxruntime:noopt"])
def test_a_backend_runs_a_chain(backend):
    assert check(TRANSPOSED, [backend])[0].verdict == "pass"


def test_rounding_between_steps_is_allowed_and_carried():
    cancelling = case("add+sub", "bfloat16", input=[256, 1], other=[1, 1], other_2=[256, 1])
    assert {result.verdict for result in check(cancelling, ["aten", "naive"])} == {"pass"}


def test_a_step_that_does_not_fit_is_named():
    with pytest.raises(CaseError, match="in matmul"):
        case("relu+matmul", input=[[1, 2]], other_2=[1, 2, 3])


def optimiser_transposes_wrongly():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 22]>
        graph (float[2,2] a, float[2] b) => (float[2] y)
        { t = Transpose <perm = [1, 0]> (a)  y = MatMul (t, b) }""")
    feeds = {"a": np.float32([[1, 2], [3, 4]]), "b": np.float32([1, 10])}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0][0] != 31


def test_a_fusion_fault_shrinks_to_its_two_ops_and_blames_the_optimiser():
    if not optimiser_transposes_wrongly():
        pytest.skip("this ONNX Runtime does not have the fault")
    small = shrink(TRANSPOSED, "onnxruntime")
    assert (small.case.op, small.verdict) == ("transpose+matmul", "wrong")
    assert "optimiser" in small.triggers
    assert small.case.size <= 6
