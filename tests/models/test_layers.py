import runpy

import numpy as np
import onnx
import onnxruntime
import pytest
from support import DATA, kernel_file, ulpfuzz

from ulpfuzz import UsageError, assert_snapshot, load_case
from ulpfuzz.backends.onnx.network import OnnxNetwork
from ulpfuzz.backends.pytorch.network import TorchNetwork
from ulpfuzz.models.inputs import Input, parse
from ulpfuzz.oracle.judge import Judge

MODELS = DATA / "models.py"
GRAPH = """<ir_version: 10, opset_import: ["" : 20]> g (float[N,2,7,7] x) => (float[N,3] y) {
    a = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)
    b = BatchNormalization <epsilon = EPS> (a, v, v, v, v)
    c = MaxPool <kernel_shape = [2, 2], pads = [0, 0, 1, 1]> (b)
    d = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (c)
    e = LayerNormalization <axis = -1> (d, v)
    f = Resize <mode = "linear"> (e, "", s)
    g = HardSigmoid (f)
    h = Softmax <axis = 1> (g)
    i = GlobalMaxPool (h)
    j = Flatten (i)
    y = Gemm <transB = 1> (j, m) }"""
ODD_BIAS = """
def linear(input, weight, bias):
    return input @ weight.T + (0 if bias is None else bias[::-1])

def relu(input):
    return np.maximum(input, 0)
"""


def graph_file(folder, eps="1e-5", seed=0):
    model, rng = onnx.parser.parse_model(GRAPH.replace("EPS", eps)), np.random.default_rng(seed)
    arrays = {
        "w": rng.normal(size=(4, 2, 2, 2)),
        "v": rng.random(4) + 1,
        "m": rng.normal(size=(3, 4)),
        "s": np.array([1, 1, 2, 2]),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(v.astype(np.float32), k) for k, v in arrays.items()
    )
    onnx.save(model, path := folder / "graph.onnx")
    return path


@pytest.mark.slow
def test_a_planted_fault_is_traced_to_its_layer_and_shrunk(tmp_path):
    backends = f"{kernel_file(tmp_path, ODD_BIAS)},aten"
    done = ulpfuzz(
        "model",
        "check",
        f"{MODELS}:Net",
        "--input",
        "2x3x16x16",
        "--backends",
        backends,
        "--out",
        "out",
        cwd=tmp_path,
    )
    assert done.status == 1 and "first layer beyond budget on mine is head (linear)" in done.stdout
    (finding,) = done.findings
    assert (finding["layer"], finding["networks"], finding["reproduced"]) == ("head", ["Net"], True)
    assert finding["elements"] <= 6 and "config of Net" in (done.out / finding["issue"]).read_text()
    assert done.summary["model"]["judged"] == done.summary["model"]["calls"] == 13


def test_an_operator_that_is_no_op_of_ours_is_captured_with_that_reason():
    network, calls = TorchNetwork(runpy.run_path(str(MODELS))["with_an_unknown_op"]), []
    network.capture({"0": np.ones((3, 4), np.float32)}, calls.append)
    assert [(c.name, c.reason) for c in calls if not c.case] == [
        ("special_i1", "ulpfuzz has no such op")
    ]
    assert len(calls) == 3


@pytest.mark.slow
def test_a_run_around_harvested_configs_names_the_network(tmp_path):
    arguments = f"{MODELS}:Transformer", "--input", "2x6:int64", "--out", "configs"
    assert ulpfuzz("model", "harvest", *arguments, cwd=tmp_path).status == 0
    ops = {load_case(path).op for path in (tmp_path / "configs").iterdir()}
    assert ops >= {"embedding", "linear", "scaled_dot_product_attention", "layer_norm", "gelu"}
    done = ulpfuzz(
        "run",
        "--around",
        "configs",
        "--cases",
        1,
        "--ops",
        "linear",
        "--backends",
        kernel_file(tmp_path, ODD_BIAS),
        cwd=tmp_path,
    )
    assert ["Transformer"] in [finding["networks"] for finding in done.findings]


def test_each_onnx_node_is_read_as_what_it_computes(tmp_path):
    network, calls, outputs = OnnxNetwork(str(graph_file(tmp_path))), [], {}
    inputs = {"x": np.random.default_rng(1).normal(size=(2, 2, 7, 7)).astype(np.float32)}
    network.capture(inputs, calls.append)
    network.run(inputs, outputs.__setitem__)
    assert [call.name for call in calls if not call.case] == ["HardSigmoid"] and len(calls) == 10
    for call in (call for call in calls if call.case):
        found = Judge(call.case).compare("output", outputs[call.layer], "float32", frozenset())
        assert found.verdict == "pass", (call.layer, onnxruntime.__version__)


def test_an_onnx_snapshot_ignores_the_files_weights_but_not_its_epsilon(tmp_path):
    arguments = graph_file(tmp_path), "--snapshot", "s.json", "--input", "2x2x7x7"
    assert ulpfuzz("model", "record", *arguments, cwd=tmp_path).status == 0
    assert_snapshot(str(graph_file(tmp_path, seed=1)), tmp_path / "s.json")
    with pytest.raises(AssertionError, match="the first layer that moved is BatchNormalization_1"):
        assert_snapshot(str(graph_file(tmp_path, eps="1e-6")), tmp_path / "s.json")


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (f"{MODELS}:broken", "RuntimeError: no such checkpoint"),
        (f"{MODELS}:crashing", "died of SIGABRT"),
        ("absent.py:model", "absent.py: no such file"),
        ("resnet", "expected file.py:callable"),
        ("text.onnx", "text.onnx failed"),
    ],
)
@pytest.mark.slow
def test_a_model_that_fails_exits_2_with_its_own_error(tmp_path, model, said):
    (tmp_path / "text.onnx").write_text("not a model")
    done = ulpfuzz("model", "record", model, "--input", "3x4", "--snapshot", "s", cwd=tmp_path)
    assert done.status == 2 and said in done.stderr and "Traceback" not in done.stderr


def test_inputs_are_read_as_people_type_them():
    assert (
        parse(" 2X3 x 4:Float16") == parse("2,3,4:torch.float16") == Input("", (2, 3, 4), "float16")
    )
    assert parse("ids=1x16:int64:500") == Input("ids", (1, 16), "int64", 500)
    for text in ("2x", "2x0", "2x3:float33", "-1x3", "99999x99999"):
        with pytest.raises(UsageError, match="--input"):
            parse(text)
