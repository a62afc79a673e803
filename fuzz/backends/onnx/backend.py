"""The `onnxruntime` backend: builds a model from its text, and runs it."""

from collections.abc import Iterator
from dataclasses import replace

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, FLOAT8, Array
from ulpfuzz.strategies.tensor import Tensor

from ..base import (
    DENSE_FALLBACK,
    MOST_GUARDED,
    SPARSE_KERNEL,
    Backend,
    Description,
    Program,
    arguments_of,
    by_name,
    from_families,
    function,
    has_sparse,
    unless,
)
from .graph import linked
from .node import Node, Writers, has_nan

_NODES: Writers = from_families(__package__)
_WEIGHTS = ("weight", "bias", "running_mean", "running_var", "other", "mat2", "exponent")
_HEADER = '<ir_version: 10, opset_import: ["" : {}{}]>'
_SESSION = "session = ort.InferenceSession(model.SerializeToString(), options, [{!r}]{})"
_CPU = "CPUExecutionProvider"
_SETTINGS = {
    "": [_SESSION.format(_CPU, "")],
    "noopt": [
        "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL",
        _SESSION.format(_CPU, ""),
    ],
    "cuda": [
        'options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")',
        # The Python wrapper would retry on the CPU, and raise an error that hides the cause.
        _SESSION.format(("CUDAExecutionProvider", {"use_tf32": 0}), ", enable_fallback=0"),
    ],
}
"""By variant: the lines that end in a session."""


def _node(case: Case) -> Node:
    if case.spec.graph:
        return linked(case, _node)
    unless(case.op in _NODES, "no such ONNX operator")
    return _NODES[case.op](case)


class OnnxRuntime(Backend):
    prelude = "import numpy as np\nimport onnx\nimport onnxruntime as ort"
    modules = ("onnx", "onnx.reference.ops", "onnxruntime")
    has_threads = fuses = True
    traits = frozenset({"other_conventions"})
    routes = ("inputs", "constants")
    folding_routes = ("constants",)
    refusals = (
        r"^NotImplemented",
        r"^InvalidGraph: .*Type Error: Type 'tensor",
        r"output_padding \(\d+\) may be too large",
        r"CPU execution provider: \w+ data type is not supported",
        r"fallback to CPU EP has been explicitly disabled",
    )

    def __init__(self, variant: str = "") -> None:
        self.name, self.option = f"onnxruntime:{variant}".rstrip(":"), variant
        self.contrast = None if variant else ("optimiser", "onnxruntime:noopt")
        if variant == "cuda":
            self.prelude += "\n\nort.preload_dlls()  # finds the CUDA libraries that pip installed"
            self.traits |= {"fast_conv"}
            self.slowness = 12  # It times cuDNN's algorithms on each new convolution.

    def refuses(self, error: str, case: Case, program: Program) -> bool:
        # It checks an integer divisor even where there is nothing to divide.
        unused = "by zero" in error and 0 in case.outputs["output"].shape
        return unused or super().refuses(error, case, program)

    def shares_programs(self, case: Case) -> bool:
        return not (has_sparse(case) or has_nan(case))

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        node, threads = _node(case), f"options.intra_op_num_threads = {case.threads}"
        session = ["options = ort.SessionOptions()", threads, *_SETTINGS[self.option]]
        # A sparse input is an initializer, which the CPU folds; the one sparse kernel is the CPU's.
        unless(self.option != "cuda" or not has_sparse(case), "CUDA takes no sparse inputs")
        narrow = any(tensor.dtype == "bfloat16" for tensor in case.inputs.values())
        unless(node.has_bfloat16 or not narrow, "no bfloat16 kernel on the CPU")
        taken = {name for each in (*node.earlier, node) for name in each.inputs}
        used = {k: t for k, t in {**case.inputs, **node.fillers}.items() if k in taken}
        weights = [name for name in used if name in _WEIGHTS and name not in node.written]
        weights = list(used)[1:] if node.earlier else weights
        constants = weights if route == "constants" else []
        unless(constants or route == "inputs", "no weights to hold as constants")
        if route == "inputs" and _has_sparse_kernel(case, node):
            yield _sparse_product(case, session)
            return
        for name, tensor in used.items():
            if (storage := tensor.storage).sparse:
                plain = (
                    storage.format == "coo" and not storage.duplicates and not storage.dense_dims
                )
                unless(plain and name not in node.shapes, "ONNX has only plain sparse initializers")
        yield _program(case, node, used, constants, session)


def _declare(name: str, dtype: str, shape: tuple[int, ...] | None) -> str:
    sizes = "[]" if shape is None else str(list(shape)).replace(" ", "") if shape else ""
    return f"{'float' if DTYPES[dtype].foreign else DTYPES[dtype].onnx}{sizes} {name}"


def _cast(source: str, dtype: str, result: str) -> Node:
    exactly = {"saturate": 0} if dtype in FLOAT8 else {}
    return Node("Cast", [source], {"to": DTYPES[dtype].onnx_code, **exactly}, [result])


def _between_casts(case: Case, node: Node) -> list[Node]:
    """The Python API has no arrays of the dtypes that NumPy lacks, so they travel as float32."""
    given = {**case.inputs, **node.fillers}
    foreign = {k: f"{k}_own" for k in node.inputs if k in given and DTYPES[given[k].dtype].foreign}
    casts = [_cast(name, given[name].dtype, own) for name, own in foreign.items()]
    node = replace(node, inputs=[foreign.get(name, name) for name in node.inputs])
    if not DTYPES[case.outputs["output"].dtype].foreign:
        return [*node.earlier, *casts, node]
    return [*casts, replace(node, outputs=["output_own"]), _cast("output_own", "float32", "output")]


def _model(inputs: list[str], outputs: list[str], nodes: list[Node], domain: str = "") -> list[str]:
    header = _HEADER.format(max(node.opset for node in nodes), domain)
    return [
        f"model = onnx.parser.parse_model('''{header}",
        f"    graph ({', '.join(inputs)}) => ({', '.join(outputs)})",
        f"    {{ {'  '.join(each.statement for each in nodes)} }}''')",
    ]


def _program(
    case: Case, node: Node, used: dict[str, Tensor], constants: list[str], session: list[str]
) -> Program:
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
    returned = list(node.results if case.spec.graph else node.outputs)
    dtypes = {
        name: case.outputs[name].dtype if name in case.outputs else parameter_dtype
        for name in returned
    }
    outputs = [_declare(name, dtype, None) for name, dtype in dtypes.items()]
    set_up = [
        *_model(declared, outputs, _between_casts(case, node)),
        *initializers,
        *session,
    ]
    results = ", ".join(f'"{name}": {value}' for name, value in node.results.items())
    if (result := DTYPES[case.outputs["output"].dtype]).foreign:
        results += f".astype(onnx.helper.tensor_dtype_to_np_dtype({result.onnx_code}))"
    body = [
        f"[{', '.join(returned)}] = session.run(None, {{{', '.join(feeds)}}})",
        f"return {{{results}}}",
    ]
    if constants or has_sparse(case):
        source = function("run", arguments, set_up + body)
    else:  # The session then serves every set of values.
        source = "\n".join(set_up) + "\n\n" + function("run", arguments, body)
    fed = [name for name, tensor in used.items() if name not in held and name in arguments]
    guards = [f'{k} = guard_array("{k}", {k})' for k in fed if 0 < used[k].size <= MOST_GUARDED]
    head = function("run", arguments, ())
    guarded = source.replace(head, function("run", arguments, guards))
    return Program(source, arguments, DENSE_FALLBACK if has_sparse(case) else "", guarded=guarded)


def _has_sparse_kernel(case: Case, node: Node) -> bool:
    if node.operator != "MatMul" or node.earlier or case.dtype == "float16":
        return False
    left, right = case.inputs.values()
    stored = left.storage.format in ("coo", "csr") and not left.storage.dense_dims
    return stored and not right.storage.sparse and len(left.shape) == len(right.shape) == 2


def _sparse_product(case: Case, session: list[str]) -> Program:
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
        *_model(inputs, [_declare("output", case.dtype, None)], [node], ', "com.microsoft" : 1'),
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
