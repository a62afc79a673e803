"""ONNX Runtime's one sparse kernel, which is a matrix product."""

from ulpfuzz.strategies.case import Case

from ..base import SPARSE_KERNEL, Program, arguments_of, by_name, function
from .backend import declared, model_lines
from .node import Node


def has_sparse_kernel(case: Case, node: Node) -> bool:
    if node.operator != "MatMul" or node.earlier or case.dtype == "float16":
        return False
    left, right = case.inputs.values()
    stored = left.storage.format in ("coo", "csr") and not left.storage.dense_dims
    return stored and not right.storage.sparse and len(left.shape) == len(right.shape) == 2


def sparse_product(case: Case, session: list[str]) -> Program:
    left, right = case.inputs.values()
    arguments = arguments_of("input", left) | arguments_of("other", right)
    coo = left.storage.format == "coo"
    indices = "np.ascontiguousarray(input_indices.T)" if coo else "input_indices, input_starts"
    if not coo and not arguments["input_values"].size:
        indices = "input_indices, input_starts[:0]"  # Its form of a matrix with no entries.
    node = Node("com.microsoft.SparseToDenseMatMul", ["input", "other"])
    inputs = [
        f"sparse_tensor({declared(')', left.dtype, left.shape)} input",
        declared("other", right.dtype, right.shape),
    ]
    body = [
        *model_lines(
            inputs, [declared("output", case.dtype, None)], [node], ', "com.microsoft" : 1'
        ),
        *session,
        f"indices = [{indices}]",
        f"matrix = ort.SparseTensor.sparse_{left.storage.format}_from_numpy("
        f'{list(left.shape)}, input_values, *indices, ort.OrtDevice.make("cpu", 0))',
        "input = ort.OrtValue.ort_value_from_sparse_tensor(matrix)",
        "other = ort.OrtValue.ortvalue_from_numpy(other)",
        f"[output] = session.run_with_ort_values(None, {by_name(node.inputs)})",
        'return {"output": output.numpy().copy()}',
    ]
    return Program(function("run", arguments, body), arguments, SPARSE_KERNEL)
