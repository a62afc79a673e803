"""Programs that build an ONNX model from its text, for any runtime to run."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, FLOAT8, Array
from ulpfuzz.strategies.tensor import Tensor

from ..base import (
    DENSE_FALLBACK,
    MOST_GUARDED,
    Backend,
    Description,
    Program,
    arguments_of,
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


def node_of(case: Case) -> Node:
    if case.spec.graph:
        return linked(case, node_of)
    unless(case.op in _NODES, "no such ONNX operator")
    return _NODES[case.op](case)


class Onnx(Backend):
    imports = "import numpy as np\nimport onnx"
    modules: tuple[str, ...] = ("onnx",)
    has_threads = fuses = True
    takes_strides = False
    traits = frozenset({"other_conventions"})
    routes = ("inputs", "constants")
    route_labels = {"inputs": "weights as inputs", "constants": "weights as initializers"}
    folding_routes = ("constants",)
    refusals: tuple[str, ...] = (
        r"^(NotImplemented|RuntimeImplementationError|ValidationError)",
        r"(?i)unsupported|(not|n't) (yet |currently )?(support|implemented)",
        r"(?i)supports only|only supports",
    )
    takes_sparse = False
    """As an initializer, which the runtime makes dense."""

    @abstractmethod
    def session(self, case: Case) -> list[str]:
        """The lines that make a `session` of a `model`."""

    @abstractmethod
    def call(self, feeds: Mapping[str, str]) -> str:
        """An expression for the session's outputs. `feeds` are in the order of its inputs."""

    def shares_programs(self, case: Case) -> bool:
        return not (has_sparse(case) or has_nan(case))

    def owes(self, family: str, backward: bool) -> bool:
        return False

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        return self.of_node(case, node_of(case), route)

    def of_node(self, case: Case, node: Node, route: str) -> Iterator[Program]:
        unless(self.takes_sparse or not has_sparse(case), "it takes no sparse inputs")
        narrow = any(tensor.dtype == "bfloat16" for tensor in case.inputs.values())
        unless(not (narrow and node.earlier), "bfloat16 goes only into single operators")
        taken = {name for each in (*node.earlier, node) for name in each.inputs}
        used = {k: t for k, t in {**case.inputs, **node.fillers}.items() if k in taken}
        weights = [name for name in used if name in _WEIGHTS and name not in node.written]
        weights = list(used)[1:] if node.earlier else weights
        constants = weights if route == "constants" else []
        unless(constants or route == "inputs", "no weights to hold as constants")
        for name, tensor in used.items():
            if (storage := tensor.storage).sparse:
                plain = (
                    storage.format == "coo" and not storage.duplicates and not storage.dense_dims
                )
                unless(plain and name not in node.shapes, "ONNX has only plain sparse initializers")
        yield _program(self, case, node, used, constants)


def declared(name: str, dtype: str, shape: tuple[int, ...] | None) -> str:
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
    unless(set(node.outputs) <= {"output", "indices"}, "only one result can be cast back")
    own = replace(node, outputs=["output_own", *node.outputs[1:]])
    return [*casts, own, _cast("output_own", "float32", "output")]


def model_lines(
    inputs: list[str], outputs: list[str], nodes: list[Node], domain: str = ""
) -> list[str]:
    header = _HEADER.format(max(node.opset for node in nodes), domain)
    return [
        f"model = onnx.parser.parse_model('''{header}",
        f"    graph ({', '.join(inputs)}) => ({', '.join(outputs)})",
        f"    {{ {'  '.join(each.statement for each in nodes)} }}''')",
    ]


def _program(
    backend: Onnx, case: Case, node: Node, used: dict[str, Tensor], constants: list[str]
) -> Program:
    arguments: dict[str, Array] = {}
    inputs, feeds, held, initializers = [], {}, dict(node.constants), []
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
            inputs.append(declared(name, tensor.dtype, shape))
            feeds[name] = value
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
    outputs = [declared(name, dtype, None) for name, dtype in dtypes.items()]
    set_up = [
        *model_lines(inputs, outputs, _between_casts(case, node)),
        *initializers,
        *backend.session(case),
    ]
    values = dict(node.results)
    if (result := DTYPES[case.outputs["output"].dtype]).foreign:
        values["output"] += f".astype(onnx.helper.tensor_dtype_to_np_dtype({result.onnx_code}))"
    results = ", ".join(f'"{name}": {value}' for name, value in values.items())
    body = [
        f"[{', '.join(returned)}] = {backend.call(feeds)}",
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
