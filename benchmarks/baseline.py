"""The yardstick: the differential test that a user writes with Hypothesis and `assert_close`."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import hypothesis.extra.numpy as hnp
import ml_dtypes
import numpy as np
import onnxruntime as ort
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from onnx import helper

from .scope import DTYPES, OPS

Arrays = dict[str, Any]
Params = dict[str, Any]
Backend = Callable[[str, Arrays, Params], Any]
"""Returns None for a case that it does not take."""


@st.composite
def cases(draw: st.DrawFn, op: str, dtype: str) -> tuple[Arrays, Params]:
    def size(low: int, high: int) -> int:
        return draw(st.integers(low, high))

    def array(*shape: int) -> Any:
        width: Any = 16 if dtype == "float16" else 32
        values = draw(hnp.arrays(f"float{width}", shape, elements=st.floats(-10, 10, width=width)))
        return values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)

    if op == "conv2d":
        groups, kernel, dilation, channels = size(1, 2), size(1, 3), size(1, 2), size(1, 8)
        least = dilation * (kernel - 1) + 1
        image = array(size(1, 2), groups * channels, size(least, 16), size(least, 16))
        inputs = {
            "input": image,
            "weight": array(groups * size(1, 8), channels, kernel, kernel),
            "bias": None,
        }
        steps = {"stride": size(1, 2), "padding": size(0, 1), "dilation": dilation}
        return inputs, {name: [step] * 2 for name, step in steps.items()} | {"groups": groups}
    if op == "batch_norm":
        channels = size(1, 8)
        image = array(size(2, 4), channels, size(1, 16), size(1, 16))
        inputs = {
            "input": image,
            "running_mean": None,
            "running_var": None,
            "weight": array(channels),
            "bias": array(channels),
        }
        return inputs, {"training": True, "momentum": 0.1, "eps": 1e-5}
    if op == "avg_pool2d":
        kernel = size(1, 4)
        image = array(size(1, 2), size(1, 8), size(kernel, 16), size(kernel, 16))
        steps = {"kernel_size": kernel, "stride": size(1, 3), "padding": size(0, kernel // 2)}
        flags = {name: draw(st.booleans()) for name in ("ceil_mode", "count_include_pad")}
        return {"input": image}, {k: [v] * 2 for k, v in steps.items()} | flags | {
            "divisor_override": None
        }
    if op == "matmul":
        terms = size(1, 128)
        return {"input": array(size(1, 32), terms), "other": array(terms, size(1, 32))}, {}
    matrix, dim = array(size(1, 64), size(1, 128)), size(0, 1)
    return {"input": matrix}, {"dim": [dim], "keepdim": False} if op == "sum" else {"dim": dim}


def tensor(values: Any, like: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float64)).to(getattr(torch, like.dtype.name))


def pytorch(op: str, inputs: Arrays, params: Params, mkldnn: bool = True) -> torch.Tensor:
    torch.backends.mkldnn.enabled = mkldnn
    tensors = {name: None if x is None else tensor(x, x) for name, x in inputs.items()}
    return (getattr(F, op, None) or getattr(torch, op))(**tensors, **params)


def onnxruntime(op: str, inputs: Arrays, params: Params) -> Any:
    x, feeds = inputs["input"], {k: v for k, v in inputs.items() if v is not None}
    if x.dtype.name == "bfloat16":
        return None
    outputs, attributes = ["y"], {}
    if "stride" in params:
        attributes = {"strides": params["stride"], "pads": params["padding"] * 2}
    if op == "conv2d":
        attributes |= {"dilations": params["dilation"], "group": params["groups"]}
    elif op == "avg_pool2d":
        attributes |= {k: int(params[k]) for k in ("ceil_mode", "count_include_pad")}
        attributes["kernel_shape"] = params["kernel_size"]
    elif op == "batch_norm":
        outputs, attributes = ["y", "m", "v"], {"training_mode": 1}
        feeds |= {"mean": np.zeros_like(feeds["bias"]), "var": np.ones_like(feeds["bias"])}
    elif op == "sum":
        attributes, feeds["axes"] = {"keepdims": 0}, np.array(params["dim"])
    elif op == "softmax":
        attributes = {"axis": params["dim"]}
    operators = "Conv", "BatchNormalization", "AveragePool", "MatMul", "ReduceSum", "Softmax"
    kind, declare = helper.np_dtype_to_tensor_dtype, helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node(operators[OPS.index(op)], list(feeds), outputs, **attributes)],
        "graph",
        [declare(name, kind(v.dtype), v.shape) for name, v in feeds.items()],
        [declare(name, kind(x.dtype), None) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options).run(["y"], feeds)[0]


def jitted(op: str, inputs: Arrays, params: Params) -> Any:
    import jax
    from jax import lax

    if params.get("ceil_mode"):
        return None
    sides = [(p, p) for p in params.get("padding", ())]

    def windows(x: Any) -> Any:
        shapes = ((1, 1, *params[name]) for name in ("kernel_size", "stride"))
        return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, *shapes, [(0, 0)] * 2 + sides)

    def forward(x: Any, *rest: Any) -> Any:
        if op == "conv2d":
            return lax.conv_general_dilated(
                x,
                rest[0],
                params["stride"],
                sides,
                None,
                params["dilation"],
                None,
                params["groups"],
            )
        if op == "batch_norm":
            mean, var = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
            return (x - mean) * lax.rsqrt(var + 1e-5) * rest[0][:, None, None] + rest[1][
                :, None, None
            ]
        if op == "avg_pool2d":
            counted = params["count_include_pad"]
            return windows(x) / (params["kernel_size"][0] ** 2 if counted else windows(x * 0 + 1))
        if op == "matmul":
            return x @ rest[0]
        return x.sum(params["dim"][0]) if op == "sum" else jax.nn.softmax(x, params["dim"])

    return jax.jit(forward)(*(x for x in inputs.values() if x is not None))


@dataclass
class Survey:
    seconds: float = 0
    """Of CPU, in all threads."""
    in_backends: float = 0
    sizes: list[int] = field(default_factory=list)
    configs: set[str] = field(default_factory=set)
    compared: dict[str, int] = field(default_factory=dict)
    alarms: dict[str, set[tuple[str, int]]] = field(default_factory=dict)
    """By backend: the op and the number of each case that `assert_close` refused."""


def survey(backends: Mapping[str, Backend], examples: int, number: int = 0) -> Survey:
    """Compare each backend with PyTorch's own kernels, on this many cases of each op and dtype."""
    torch.set_num_threads(1)
    ort.set_default_logger_severity(4)
    found = Survey(compared=dict.fromkeys(backends, 0), alarms={name: set() for name in backends})

    def check(op: str, case: tuple[Arrays, Params]) -> None:
        arrays = [x for x in case[0].values() if x is not None]
        found.sizes.append(sum(x.size for x in arrays))
        found.configs.add(repr((op, [(x.shape, x.dtype.name) for x in arrays], case[1])))
        start = time.process_time()
        wanted = pytorch(op, *case, mkldnn=False)
        results = {name: backend(op, *case) for name, backend in backends.items()}
        found.in_backends += time.process_time() - start
        for name, result in results.items():
            if result is not None:
                found.compared[name] += 1
                try:
                    torch.testing.assert_close(
                        result if torch.is_tensor(result) else tensor(result, arrays[0]), wanted
                    )
                except AssertionError:
                    found.alarms[name].add((op, len(found.sizes)))

    start, quiet = time.process_time(), list(HealthCheck)
    chosen = settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=quiet,
    )
    for op in OPS:
        for dtype in DTYPES:
            seed(number)(chosen(given(st.just(op), cases(op, dtype))(check)))()
    found.seconds = time.process_time() - start
    return found
