"""Each ONNX node is read as what it computes, or declined with a reason."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from frameworks import needs_one_pass_group_norm

from ulpfuzz import check
from ulpfuzz.backends.onnx import reading
from ulpfuzz.backends.onnx.network import OnnxNetwork
from ulpfuzz.backends.onnx.reading.seen import reading as reading_of
from ulpfuzz.oracle.judge import Judge

IMAGE, CUBE, HEADS = (1, 2, 4, 4), (1, 3, 3), (2, 4, 3, 8)
ALIGNED = 'coordinate_transformation_mode = "align_corners"'
PYTORCHS = 'coordinate_transformation_mode = "pytorch_half_pixel"'
FLOORED = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
ATEN_FAULTS = {
    "test_logsoftmax_small_log_probability_float16_axis_-1",
    "test_reduce_log_sum_exp_float16_large_sum",
}
"""PyTorch holds the sum in float16, and gives 0 for -9.1e-5 and infinity for 11.09."""


def captured(folder, model, inputs):
    onnx.save(model, path := folder / "node.onnx")
    network, calls = OnnxNetwork(str(path)), []
    network.capture(dict(zip([p.name for p in network.ports], inputs, strict=True)), calls.append)
    return calls


def calls_of(folder, node, *given):
    """Each input is an array, None, or the shape of some normal values."""
    rng, names, arrays, declared = np.random.default_rng(0), [], [], []
    for position, own in enumerate(given):
        names.append('""' if own is None else f"x{position}")
        if own is not None:
            arrays.append(np.float32(rng.normal(size=own)) if isinstance(own, tuple) else own)
            declared.append(f"{arrays[-1].dtype.name.replace('float32', 'float')}[] {names[-1]}")
    outputs = {"TopK": "y, i"}.get(node.split()[0], "y, k, v" if len(given) == 6 else "y")
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 24]> g ({", ".join(declared)}) => (float[] y)'
        f" {{ {outputs} = {node} ({', '.join(names)}) }}"
    )
    return captured(folder, model, map(np.asarray, arrays))


def sizes(*values):
    return IMAGE, None, None, np.array(values)


def scales(*values):
    return IMAGE, None, np.float32(values)


def node_name(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("node", "inputs", "op"),
    [
        ("Selu", [CUBE], "selu"),
        ("Selu <alpha = 1.67326324, gamma = 1.05070098>", [CUBE], "selu"),
        ("Shrink <lambd = 0.3, bias = 0.3>", [CUBE], "softshrink"),
        ("ThresholdedRelu <alpha = 0.3>", [CUBE], "threshold"),
        ("Swish", [CUBE], "silu"),
        ("Mod <fmod = 1>", [CUBE, (3,)], "fmod"),
        ("Max", [CUBE, (3,), (3, 1)], "amax"),
        ("Mean", [CUBE, (3,)], "mean"),
        ("Clip", [CUBE, np.float32(0), np.finfo(np.float32).max], "clamp"),
        ("PRelu", [CUBE, (3, 1)], "prelu"),
        ("PRelu", [CUBE, (1,)], "prelu"),
        ("PRelu", [(2, 3), (3,)], "prelu"),
        ('Resize <mode = "cubic">', sizes(1, 2, 8, 6), "interpolate"),
        ('Resize <mode = "linear", axes = [3, 2]>', scales(2, 1.5), "interpolate"),
        (f'Resize <mode = "linear", {ALIGNED}>', sizes(1, 2, 3, 7), "interpolate"),
        (f'Resize <mode = "linear", {PYTORCHS}>', sizes(1, 2, 2, 7), "interpolate"),
        (f"Resize <{FLOORED}>", scales(1, 1, 2, 3), "interpolate"),
        (
            'Resize <mode = "cubic", antialias = 1, exclude_outside = 1, cubic_coeff_a = -0.5>',
            sizes(1, 2, 3, 2),
            "interpolate",
        ),
        ('GridSample <mode = "cubic">', [IMAGE, (1, 3, 2, 2)], "grid_sample"),
        ("MaxPool <kernel_shape = [3, 3], pads = [2, 2, 2, 2]>", [IMAGE], "max_pool2d"),
        ("ReduceProd", [IMAGE, np.array([3, 1])], "prod"),
        ("ReduceSumSquare", [IMAGE, np.array([-2])], "einsum"),
        ("CumSum <exclusive = 1, reverse = 1>", [IMAGE, np.int64(2)], "cumsum"),
        ("TopK <largest = 0>", [IMAGE, np.array([2])], "topk"),
        ('ScatterElements <reduction = "mul">', [(3,), np.array([-1, 2]), (2,)], "scatter_reduce"),
        ('ScatterND <reduction = "add">', [(3, 2), np.array([[1], [1]]), (2, 2)], "index_put"),
        ("NegativeLogLikelihoodLoss", [(2, 3), np.array([2, 0]), (3,)], "nll_loss"),
        ("SoftmaxCrossEntropyLoss <ignore_index = 7>", [(2, 3), np.array([7, 1])], "cross_entropy"),
        (
            "Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1>",
            [(2, 3, 32), (2, 5, 16), (2, 5, 16)],
            "scaled_dot_product_attention",
        ),
        (
            "Attention <is_causal = 1>",
            [*[HEADS] * 3, np.arange(18).reshape(3, 6) % 4 > 0, HEADS, HEADS],
            "scaled_dot_product_attention",
        ),
    ],
    ids=node_name,
)
def test_a_node_is_read_as_its_op(tmp_path, node, inputs, op):
    (call,) = calls_of(tmp_path, node, *inputs)
    assert (call.reason, call.case and call.case.op) == ("", op)
    assert check(call.case, ["naive"])[0].verdict == "pass"


@pytest.mark.parametrize(
    ("node", "inputs", "reason"),
    [
        ("Selu <alpha = 2.0>", [CUBE], "its alpha is not 1.6733"),
        ("Selu <gamma = 3.0>", [CUBE], "its gamma is not 1.0507"),
        ("PRelu", [CUBE, (3,)], "its slope is not along the channels"),
        (
            'Resize <mode = "cubic", cubic_coeff_a = -0.5>',
            sizes(1, 2, 8, 6),
            "its cubic_coeff_a is not -0.75",
        ),
        (
            'Resize <mode = "cubic", exclude_outside = 1>',
            sizes(1, 2, 8, 6),
            "its exclude_outside is not 0",
        ),
        (
            'Resize <mode = "linear", antialias = 1>',
            sizes(1, 2, 2, 2),
            "its exclude_outside is not 1",
        ),
        (
            'Resize <mode = "linear", axes = [2, 3], keep_aspect_ratio_policy = "not_larger">',
            sizes(8, 6),
            "it keeps the aspect ratio",
        ),
        (
            f'Resize <mode = "linear", {PYTORCHS}>',
            sizes(1, 2, 3, 1),
            "it reads the first pixel for a size of 1",
        ),
        (f"Resize <{FLOORED}>", scales(1, 2, 2, 2), "it is not over the spatial axes"),
        ("AveragePool <kernel_shape = [2, 2], dilations = [2, 2]>", [IMAGE], "it is dilated"),
        ("Attention <softcap = 2.0>", [HEADS] * 3, "it caps its scores"),
        (
            "LayerNormalization <axis = 2>",
            [IMAGE, (4,)],
            "ulpfuzz's layer_norm does not take this shape of weight",
        ),
        ("Clip", [np.float32([np.inf, 1]), np.float32(0)], "its output is not that of clamp"),
    ],
    ids=node_name,
)
def test_a_node_that_computes_something_else_is_declined(tmp_path, node, inputs, reason):
    (call,) = calls_of(tmp_path, node, *inputs)
    assert (call.case, call.reason) == (None, reason)


def test_a_scatter_without_a_reduction_is_not_counted(tmp_path):
    assert calls_of(tmp_path, "ScatterElements", (3,), np.array([0, 2]), (2,)) == []


@pytest.mark.parametrize("op", ["selu", "relu6", "tanhshrink"])
def test_a_misread_node_is_declined_whether_or_not_onnx_runtime_has_the_op(
    tmp_path, monkeypatch, op
):
    monkeypatch.setitem(reading._READERS, "Selu", lambda node: reading_of(op, node.inputs))
    (call,) = calls_of(tmp_path, "Selu <alpha = 2.0, gamma = 3.0>", CUBE)
    assert (call.case, call.reason) == (None, f"its output is not that of {op}")


def test_a_node_that_onnx_runtime_gets_wrong_is_still_judged(tmp_path):
    needs_one_pass_group_norm()
    inputs = np.float32([[[11777, 11775]]]), np.float32([1]), np.float32([0])
    (call,) = calls_of(tmp_path, "GroupNormalization <num_groups = 1>", *inputs)
    assert check(call.case, ["onnxruntime"])[0].failed


def node_tests():
    """ONNX's own, without those that repeat a test as its operator's function body."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [test for test in collect_testcases() if "_expanded" not in test.name]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def runs(folder, model, inputs):
    """Whether ONNX Runtime has the opset and the kernel, and its Python API has the dtypes."""
    onnx.save(model, path := folder / "node.onnx")
    try:
        network = OnnxNetwork(str(path))
        network.run(
            dict(zip([p.name for p in network.ports], inputs, strict=True)), lambda *_: None
        )
    except Exception:
        return False
    return True


@pytest.mark.long
def test_70_percent_of_onnxs_node_tests_are_judged_with_no_false_alarm(tmp_path):
    counts, failures = Counter(), {"onnxruntime": set(), "aten": set()}
    for test in node_tests():
        inputs, expected = ([as_array(value) for value in side] for side in test.data_sets[0])
        inputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
        if not runs(tmp_path, test.model, inputs):
            continue
        for call in captured(tmp_path, test.model, inputs):
            counts["calls"] += 1
            assert "is not that of" not in call.reason and "unusual" not in call.reason, test.name
            results = check(call.case, list(failures)) if call.case else []
            counts["judged"] += any(r.failed or r.verdict == "pass" for r in results)
            for result in (r for r in results if r.failed):
                failures[result.backend].add(test.name)
                # The alarm is true if ONNX's own answer is within the budget that this one misses.
                answer = expected[0]
                found = Judge(call.case).compare("output", answer, answer.dtype.name, frozenset())
                assert found.verdict == "pass", test.name
    print(f"judged {counts['judged']} of {counts['calls']} arithmetic calls; alarms: {failures}")
    assert counts["judged"] >= 0.7 * counts["calls"] > 400
    assert not failures["onnxruntime"] and failures["aten"] <= ATEN_FAULTS
