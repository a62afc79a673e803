"""Runs in a worker: an ONNX file as a `Network`. No custom operator is loaded, so no code runs."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from ulpfuzz.strategies.dtypes import DTYPES, USUAL, Array

from ..base import Unsupported, unless
from ..network import MOST_STEPS, Arrays, Call, Computed, Network, Port, Slot, Watch, step_towards
from .agreement import agrees
from .reading import only_moves, read
from .reading.seen import Seen
from .runtimes import OnnxRuntime

_AFFINE = (None, "gain", "shift")
_ROLES: dict[str, tuple[str | None, ...]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), (None, "matrix", "shift")),
    **dict.fromkeys(
        ("LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization"),
        _AFFINE,
    ),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (None, "matrix", "matrix", "shift")),
    "BatchNormalization": (*_AFFINE, "shift", "variance"),
    "MatMul": ("matrix", "matrix"),
    "Gather": ("matrix",),
    "Add": ("shift", "shift"),
    "Mul": ("gain", "gain"),
}
"""What an initializer is, by its place among a node's inputs. Others are constants, and stay."""
_NOT_TENSORS = (
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceInsert",
    "SplitToSequence",
    "Optional",
)


def _attribute(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _operator(node: Any) -> str:
    return str(node.op_type) if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _computes(node: Any) -> bool:
    reduction = next((_attribute(a) for a in node.attribute if a.name == "reduction"), "none")
    return not only_moves(_operator(node), reduction)


def _computed(node: Seen, output: Any, version: str) -> Computed:
    """Raises `Unsupported`."""
    found = read(node)
    arranged = np.asarray(found.arrange(output))
    unless(agrees(found.case, arranged), f"its output is not that of {found.case.op}")
    return Computed(found.case, {"output": arranged}, version, OnnxRuntime.traits)


def _port(value: Any) -> Port:
    kind = value.type.tensor_type
    shape = tuple(d.dim_value if d.dim_value > 0 else None for d in kind.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return Port(value.name, shape if kind.HasField("shape") else None, dtype)


def _floating(values: object) -> bool:
    return (
        isinstance(values, np.ndarray)
        and values.dtype.name in USUAL
        and DTYPES[values.dtype.name].floating
    )


class OnnxNetwork(Network):
    def __init__(self, path: str) -> None:
        self._model, self.version = (
            onnx.load(path, format="protobuf"),
            f"onnxruntime {ort.__version__}",
        )
        graph = self._model.graph
        self._weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._outputs = [value.name for value in graph.output]
        self.ports = [_port(value) for value in graph.input if value.name not in self._weights]
        tables = (self._weights.get(n.input[0]) for n in graph.node if n.op_type == "Gather")
        self.vocabulary = max(
            (len(t) for t in tables if t is not None and t.ndim == 2), default=None
        )
        self._nodes = {f"{n.name or f'{n.op_type}_{i}'}": n for i, n in enumerate(graph.node)}
        self._loaded: dict[str, Array] = {}

    @cached_property
    def _session(self) -> Any:
        """Every node's outputs are outputs of the graph, and every weight may be fed."""
        model, options = self._model, ort.SessionOptions()
        graph, model.ir_version = model.graph, max(model.ir_version, 4)
        declared = {value.name for value in (*graph.input, *graph.output)}
        for name, values in self._weights.items():
            if name not in declared and name in self._roles:
                kind = helper.np_dtype_to_tensor_dtype(values.dtype)
                graph.input.append(helper.make_tensor_value_info(name, kind, values.shape))
        names = (
            name for node in graph.node if node.op_type not in _NOT_TENSORS for name in node.output
        )
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n and n not in declared)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def _values(self, inputs: Arrays) -> dict[str, Any]:
        names = [value.name for value in self._session.get_outputs()]
        found = zip(names, self._session.run(names, {**inputs, **self._loaded}), strict=True)
        return {**self._weights, **self._loaded, **inputs, **dict(found)}

    def capture(self, inputs: Arrays, sink: Callable[[Call], None]) -> None:
        values = self._values(inputs)
        opsets = {entry.domain or "ai.onnx": entry.version for entry in self._model.opset_import}
        for layer, node in self._nodes.items():
            # Arithmetic on integers here is that of shapes and indices.
            if not _computes(node) or not any(_floating(values.get(key)) for key in node.output):
                continue
            name = _operator(node)
            attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
            seen = Seen(
                name, [values.get(key) for key in node.input], attributes, opsets.get("ai.onnx", 1)
            )
            try:
                computed = _computed(seen, values.get(node.output[0]), self.version)
                sink(Call(layer, name, computed.case, computed=computed))
            except Unsupported as error:
                sink(Call(layer, name, None, str(error)))

    def _weights_of(self, node: Any) -> Iterable[tuple[str, str]]:
        for name, role in zip(node.input, _ROLES.get(node.op_type, ()), strict=False):
            values = self._weights.get(name)
            if (
                role
                and values is not None
                and _floating(values)
                and values.size > (node.op_type in ("Add", "Mul"))
            ):
                yield name, role

    @cached_property
    def _roles(self) -> dict[str, str]:
        return dict(pair for node in self._nodes.values() for pair in self._weights_of(node))

    def slots(self, inputs: Arrays) -> dict[str, Slot]:
        weights = self._weights
        return {
            k: Slot(weights[k].shape, weights[k].dtype.name, role)
            for k, role in self._roles.items()
        }

    def load(self, weights: Arrays) -> None:
        self._loaded = dict(weights)

    def calibrate(self, inputs: Arrays, level: float) -> dict[str, int]:
        powers: dict[str, int] = {}
        values = self._values(inputs)
        for node in self._nodes.values():
            scales = [name for name, role in self._weights_of(node) if role in ("matrix", "gain")]
            if len(scales) != 1 or (name := scales[0]) in powers:
                continue
            powers[name] = 0
            for _ in range(MOST_STEPS):
                if not (step := step_towards(level, values[node.output[0]])):
                    break
                self._loaded[name] = np.ldexp(self._loaded[name], step)
                powers[name] += step
                values = self._values(inputs)
        return powers

    def run(self, inputs: Arrays, watch: Watch) -> dict[str, Array]:
        values = self._values(inputs)
        for layer, node in self._nodes.items():
            if _computes(node) and _floating(found := values.get(node.output[0])):
                watch(layer, np.asarray(found))
        arrays = ((name, values[name]) for name in self._outputs)
        return {f"output.{name}": found for name, found in arrays if isinstance(found, np.ndarray)}
