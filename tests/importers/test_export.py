"""Cases out to driver lines, and back."""

import json
import math
import tomllib
from functools import cache

import pytest
from support import ROOT, case, cycle, drawn

from ulpfuzz.importers import export, primitives
from ulpfuzz.importers.log import read_log
from ulpfuzz.importers.problems import Unrepresentable
from ulpfuzz.strategies.casefile import from_json
from ulpfuzz.strategies.ops.conv import conv_windows
from ulpfuzz.strategies.ops.pool import pool_windows


@cache
def shipped():
    corpus = ROOT / "corpus"
    texts = [path.read_text() for path in corpus.glob("*/**/*.json")]
    entries = tomllib.loads((corpus / "known.toml").read_text())["known"]
    texts += [entry["case"] for entry in entries if entry.get("case", "").startswith("{")]
    return [from_json(json.loads(text), 1 << 32) for text in texts]


@cache
def others():
    ops = "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d batch_norm"
    ops += " linear matmul mm bmm mv dot addmm baddbmm max_pool1d max_pool2d avg_pool2d avg_pool3d"
    ops += " add sub mul div maximum softmax log_softmax relu gelu sigmoid tanh"
    return drawn(900, ops.split(), ["float32", "bfloat16"])


def ones(*shape, **options):
    return cycle(shape, [1], **options)


def axes(tensor):
    """The sizes and strides, without the axes of one element that a driver needs."""
    return [(size, step) for size, step in zip(tensor.shape, tensor.steps, strict=True) if size > 1]


def problem(case):
    """What a case computes, whichever op spells it."""
    tensors = {name: (t.dtype, axes(t)) for name, t in case.inputs.items()}
    input, params = case.inputs["input"], case.params
    output = [size for size in case.outputs["output"].shape if size > 1]
    if case.op == "linear":
        return input.size, tensors["weight"], tensors.get("bias"), math.prod(output)
    if case.spec.family == "linalg":
        return [*tensors.values()], output, params.get("alpha", 1), params.get("beta", 1)
    if case.spec.family == "conv":
        windows = conv_windows(input.shape, case.inputs["weight"].shape, params)
        moving = [w for w in windows if (w.size, w.kernel, w.before) != (1, 1, 0)]
        return tensors, output, moving, params["groups"], "transpose" in case.op
    if case.spec.family == "pool":
        windows = [
            (w.kernel, w.stride, w.dilation, w.before) for w in pool_windows(input.shape, params)
        ]
        rest = [params.get(k) for k in ("count_include_pad", "divisor_override", "return_indices")]
        return case.op, tensors, output, windows, rest
    if case.op == "batch_norm":
        return tensors["input"], input.shape[:2], params["training"]
    if "dim" in params:
        return case.op, tensors, params["dim"] % max(len(input.shape), 1)
    return case.op, tensors, output, dict(params)


def parameters(case, driver):
    """What else of a batch norm the driver has a place for."""
    if driver == "benchdnn":
        return case.params["eps"], "weight" in case.inputs, "bias" in case.inputs
    _, *rest = case.inputs.values()
    return "running_mean" in case.inputs, rest[0].dtype if rest else "float32"


@pytest.mark.parametrize("cases", [shipped, others])
@pytest.mark.parametrize(
    "exporter", [export.benchdnn_line, export.miopen_line, primitives.benchdnn_line]
)
def test_every_case_gives_a_reason_or_a_line_that_imports_back(exporter, cases):
    exported = 0
    for before in cases():
        try:
            line = exporter(before)
        except Unrepresentable:
            continue
        found = read_log(line, 1 << 32)
        assert (found.refused, found.notes) == ([], {}), line
        (after,) = found.cases
        assert problem(after) == problem(before), line
        assert (after.grad_output is None) == (before.grad_output is None), line
        if before.op == "batch_norm":
            driver = line.split()[0]
            assert parameters(after, driver) == parameters(before, driver), line
        exported += 1
    assert exported > 40


def convolution(op="conv2d", groups=1, **more):
    weight = ones(4, 2, 3, 3, dtype="bfloat16", strides=(18, 1, 6, 2))
    channels = 4 if "transpose" in op else 2 * groups
    input = ones(2, channels, 6, 6, dtype="bfloat16")
    return case(op, params={"groups": groups}, input=input, weight=weight, **more)


@pytest.mark.parametrize(
    ("given", "part"),
    [
        (convolution(), "--wtag=axb --dtag=abx mb2ic2oc4"),
        (convolution(groups=2), "--wtag=abxc --dtag=abx g2mb2ic4oc4"),
        (convolution("conv_transpose2d"), "--wtag=bxa"),
        (convolution(bias=ones(4, dtype="bfloat16")), "--dir=FWD_D --dt=bf16 --bia-dt=bf16"),
        (case("linear", input=ones(3, 5), weight=ones(7, 5), bias=ones(7)), "--bia-dt=f32"),
        (case("mm", input=ones(3, 5), mat2=ones(5, 7, strides=(1, 5))), "--wtag=ba"),
        (case("addmm", input=ones(7), mat1=ones(3, 5), mat2=ones(5, 7)), "--bia_mask=2 3x5:5x7"),
        (case("gelu", params={"approximate": "tanh"}, input=ones(3)), "--alg=gelu_tanh"),
        (case("maximum", input=ones(2, 3), other=ones(3)), "--alg=max --sdt=f32:f32"),
    ],
)
def test_a_line_is_in_benchdnns_own_terms(given, part):
    assert part in primitives.benchdnn_line(given)


def test_float32_parameters_are_miopens_plain_16_bit_batch_norm():
    input = ones(2, 3, 4, 4, dtype="bfloat16")
    given = case("batch_norm", params={"training": True}, input=input, weight=ones(3))
    assert export.miopen_line(given).startswith("MIOpenDriver bnormbfp16 -n 2")


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (case("add", params={"alpha": 2}, input=ones(3), other=ones(3)), "alpha=2"),
        (
            case("addmm", params={"alpha": 0}, input=ones(1), mat1=ones(1, 2), mat2=ones(2, 1)),
            "alpha=0",
        ),
        (case("mv", grad=[1], input=ones(1, 2), vec=ones(2)), "no gradient"),
        (case("atan2", input=ones(3), other=ones(3)), "atan2 is not supported"),
    ],
)
def test_what_a_line_would_drop_is_named(given, reason):
    with pytest.raises(Unrepresentable, match=reason):
        primitives.benchdnn_line(given)
