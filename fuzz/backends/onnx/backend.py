"""The `onnxruntime` backend: builds a one-node model from its text, and runs it."""

import json
from collections.abc import Iterator

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.tensor import Tensor

from ..base import (
    DENSE_FALLBACK,
    SPARSE_KERNEL,
    Backend,
    Description,
    Program,
    arguments_of,
    by_name,
    function,
    has_sparse,
    unless,
)
from . import conv, elementwise, index, linalg, norm, pool, reduce
from .node import Node

_NODES = {
    op: write
    for family in (elementwise, reduce, linalg, norm, pool, conv, index)
    for op, write in family.OPS.items()
}
_TYPES = {
    "float32": "float",
    "float64": "double",
    "float16": "float16",
    "bfloat16": "float",
    "int32": "int32",
    "int64": "int64",
}
_WEIGHTS = ("weight", "bias", "running_mean", "running_var", "other", "mat2")
_HEADER = '<ir_version: 10, opset_import: ["" : 22{}]>'
_SESSION = 'ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])'


class OnnxRuntime(Backend):
    name = "onnxruntime"
    prelude = "import numpy as np\nimport onnx\nimport onnxruntime as ort"
    modules = ("onnx", "onnxruntime")
    has_threads = True
    routes = ("inputs", "constants")
    refusals = (
        r"^NotImplemented",
        r"^InvalidGraph: .*Type Error: Type 'tensor",
        r"output_padding \(\d+\) may be too large",
        r"CPU execution provider: \w+ data type is not supported",
    )

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        unless(case.op in _NODES, "no such ONNX operator")
        node = _NODES[case.op](case)
        narrow = any(tensor.dtype == "bfloat16" for tensor in case.inputs.values())
        unless(node.has_bfloat16 or not narrow, "no bfloat16 kernel on the CPU")
        used = {k: t for k, t in {**case.inputs, **node.fillers}.items() if k in node.inputs}
        weights = [name for name in used if name in _WEIGHTS and name not in node.written]
        constants = weights if route == "constants" else []
        unless(constants or route == "inputs", "no weights to hold as constants")
        if route == "inputs" and _has_sparse_kernel(case, node):
            yield _sparse_product(case)
            return
        for name, tensor in used.items():
            if (storage := tensor.storage).sparse:
                plain = (
                    storage.format == "coo" and not storage.duplicates and not storage.dense_dims
                )
                unless(plain and name not in node.shapes, "ONNX has only plain sparse initializers")
        yield _program(case, node, used, constants)


def _declare(name: str, dtype: str, shape: tuple[int, ...] | None) -> str:
    sizes = "[]" if shape is None else str(list(shape)).replace(" ", "") if shape else ""
    return f"{_TYPES[dtype]}{sizes} {name}"


def _model(
    inputs: list[str], outputs: list[str], node: Node, domain: str = "", bfloat16: bool = False
) -> list[str]:
    attributes = ", ".join(f"{key} = {json.dumps(value)}" for key, value in node.attributes.items())
    operator = node.operator + (f" <{attributes}>" if attributes else "")
    body = f"{', '.join(node.outputs)} = {operator} ({', '.join(node.inputs)})"
    if bfloat16:  # The Python API has no such arrays, so they travel as float32.
        casts = [f"{name}16 = Cast <to = 16> ({name})" for name in node.inputs]
        body = f"output16 = {operator} ({', '.join(f'{name}16' for name in node.inputs)})"
        body = "  ".join([*casts, body, "output = Cast <to = 1> (output16)"])
    return [
        f"model = onnx.parser.parse_model('''{_HEADER.format(domain)}",
        f"    graph ({', '.join(inputs)}) => ({', '.join(outputs)})",
        f"    {{ {body} }}''')",
    ]


def _options(case: Case) -> list[str]:
    return ["options = ort.SessionOptions()", f"options.intra_op_num_threads = {case.threads}"]


def _program(case: Case, node: Node, used: dict[str, Tensor], constants: list[str]) -> Program:
    arguments: dict[str, Array] = {}
    declared, feeds, held, initializers = [], [], dict(node.constants), []
    for name, tensor in used.items():
        arguments |= arguments_of(name, tensor)
        shape = node.shapes.get(name, tensor.shape)
        value = f"{name}.reshape({list(shape)})" if name in node.shapes else name
        if tensor.storage.sparse:
            parts = f'array({name}_values, "{name}"), array({name}_indices.T), {list(shape)}'
            initializers.append(
                f"model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor({parts}))"
            )
        elif name in constants:
            held[name] = value
        else:
            declared.append(_declare(name, tensor.dtype, shape))
            feeds.append(f'"{name}": {value}')
    if held:
        tensors = ", ".join(f'array({value}, "{name}")' for name, value in held.items())
        initializers.append(f"model.graph.initializer.extend([{tensors}])")
    if initializers:
        initializers.insert(0, "array = onnx.numpy_helper.from_array")
    parameter_dtype = list(case.inputs.values())[-1].dtype
    dtypes = {
        name: case.outputs[name].dtype if name in case.outputs else parameter_dtype
        for name in node.outputs
    }
    outputs = [_declare(name, dtype, None) for name, dtype in dtypes.items()]
    set_up = [
        *_model(declared, outputs, node, bfloat16=case.dtype == "bfloat16"),
        *initializers,
        *_options(case),
        f"session = {_SESSION}",
    ]
    results = ", ".join(f'"{name}": {value}' for name, value in node.results.items())
    if case.dtype == "bfloat16":
        results += ".astype(onnx.helper.tensor_dtype_to_np_dtype(16))"
    body = [
        f"[{', '.join(node.outputs)}] = session.run(None, {{{', '.join(feeds)}}})",
        f"return {{{results}}}",
    ]
    if constants or has_sparse(case):
        source = function("run", arguments, set_up + body)
    else:  # The session then serves every set of values.
        source = "\n".join(set_up) + "\n\n" + function("run", arguments, body)
    return Program(source, arguments, DENSE_FALLBACK if has_sparse(case) else "")


def _has_sparse_kernel(case: Case, node: Node) -> bool:
    if node.operator != "MatMul" or case.dtype == "float16":
        return False
    left, right = case.inputs.values()
    stored = left.storage.format in ("coo", "csr") and not left.storage.dense_dims
    return stored and not right.storage.sparse and len(left.shape) == len(right.shape) == 2


def _sparse_product(case: Case) -> Program:
    left, right = case.inputs.values()
    arguments = arguments_of("input", left) | arguments_of("other", right)
    coo = left.storage.format == "coo"
    indices = "np.ascontiguousarray(input_indices.T)" if coo else "input_indices, input_starts"
    if not coo and not arguments["input_values"].size:
        indices = "input_indices, input_starts[:0]"  # Its form of a matrix with no entries.
    node = Node("com.microsoft.SparseToDenseMatMul", ["input", "other"])
    inputs = [
        f"sparse_tensor({_declare(')', left.dtype, left.shape)} input",
        _declare("other", right.dtype, right.shape),
    ]
    body = [
        *_model(inputs, [_declare("output", case.dtype, None)], node, ', "com.microsoft" : 1'),
        *_options(case),
        f"session = {_SESSION}",
        f"indices = [{indices}]",
        f"matrix = ort.SparseTensor.sparse_{left.storage.format}_from_numpy("
        f'{list(left.shape)}, input_values, *indices, ort.OrtDevice.make("cpu", 0))',
        "input = ort.OrtValue.ort_value_from_sparse_tensor(matrix)",
        "other = ort.OrtValue.ortvalue_from_numpy(other)",
        f"[output] = session.run_with_ort_values(None, {by_name(case.inputs)})",
        'return {"output": output.numpy().copy()}',
    ]
    return Program(function("run", arguments, body), arguments, SPARSE_KERNEL)
