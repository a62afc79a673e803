"""The `jax` backend: wraps a family's formula in conversions, a jit and a VJP."""

import json
from collections.abc import Iterator

from ulpfuzz.strategies.case import Case, case_of
from ulpfuzz.strategies.dtypes import DTYPES, Array, portable
from ulpfuzz.strategies.tensor import Tensor

from ..base import (
    DENSE_FALLBACK,
    SPARSE_KERNEL,
    Backend,
    Contrast,
    Description,
    Program,
    Wording,
    arguments_of,
    by_name,
    forward_inputs,
    from_families,
    function,
    has_sparse,
    listed,
    unless,
)
from ..definition import Definition
from ..derivatives import JVP, REVERSE, outputs_of, parts, transformed
from . import structure
from .formula import Formula, Writers

_FORMULAS: Writers = from_families(__package__)
_SHARING_MEMORY = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_EAGER = {"jax_disable_jit": True}


class Jax(Backend):
    keys = frozenset({"device", "options"})
    imports = "import jax\nimport jax.numpy as jnp\nimport numpy as np"
    variables = "XLA_FLAGS|JAX_DEFAULT_MATMUL_PRECISION|JAX_DISABLE_JIT"
    modules = ("jax", "jax.experimental.sparse", "jax.scipy.special", "jax.image")
    traits = frozenset({"flush_subnormals", "other_conventions"})
    refusals = ("^NotImplementedError", r"^\w+: UNIMPLEMENTED", "does not accept dtype bool")
    sparse_refusals = (r"(?i)sparse|bcoo|bcsr",)
    compiles = fuses = True
    takes_strides = False
    call_forms, tangent_routes = frozenset({"tangents"}), (JVP, REVERSE)
    slowness = 6

    def __init__(self, row: Definition) -> None:
        self.option = device = row.device.lower() or "cpu"
        # An empty list of platforms takes the best one, which the probe checks.
        config: dict[str, object] = {"jax_enable_x64": True}
        config["jax_platforms"] = "" if device == "gpu" else device
        if device != "cpu":
            config["jax_default_matmul_precision"] = "highest"
        config |= row.options
        lines = (f"jax.config.update({json.dumps(k)}, {v!r})" for k, v in config.items())
        super().__init__(row, *lines, **{} if device == "cpu" else _SHARING_MEMORY)
        self.wording = Wording(
            "JAX",
            f"on {device.upper()}",
            ("jax-ml/jax",),
            usual_kernels=("xla:",),
            functions=r"(?:jnp|jax\.(?!config)\w+)\.[\w.]+",
        )
        if device == "cpu" and _EAGER.keys().isdisjoint(row.options):
            self.contrast = Contrast(
                "jit", self.varied("eager", options={**row.options, **_EAGER}), "eager"
            )
        self._on_gpu = device in ("gpu", "cuda", "rocm")
        if self._on_gpu:
            self.traits |= {"fast_conv", "approximate_division", "tensor_cores"}

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        formula, sparse = _formula(case), has_sparse(case)
        # XLA hands them to cuDNN all the same, and then reports an internal error.
        whole = case.spec.family == "conv" and not DTYPES[case.dtype].floating
        unless(not (whole and self._on_gpu), "cuDNN takes no integers from XLA")
        for tensor in case.inputs.values():
            unless(tensor.storage.format in ("dense", "coo", "csr"), "JAX has only BCOO and BCSR")
        if case.tangents:
            yield from (_with_tangents(part, formula, route) for part in parts(case, route))
            return
        if sparse and case.spec.sparse_inputs and not formula.composed:
            yield _program(case, formula, SPARSE_KERNEL, [])
        storage = DENSE_FALLBACK if sparse else ""
        if case.grad_output is not None:
            yield _program(case, formula, storage, case.differentiable)
        yield _program(case, formula, storage, [])


def _formula(case: Case) -> Formula:
    if (graph := case.spec.graph) is None:
        unless(case.op in _FORMULAS, "no JAX formula")
        return _FORMULAS[case.op](case)
    lines = [f'{k} = jnp.array({listed(t)}, "{t.dtype}")' for k, t in graph.constants.items()]
    composed = False
    for step in case.steps:
        if step.op.family == "structure":
            lines.append(f"{step.name} = {structure.expression(step)}")
            continue
        formula, title = _formula(own := case_of(step)), f"op_{step.number}"
        lines += _forward(own, formula, ["output"], title=title).splitlines()
        lines.append(f"{step.name} = {title}({', '.join(step.sources.values())})")
        composed |= formula.composed
    lines += [f"{name} = {source}" for name, source in graph.outputs.items()]
    return Formula(lines, composed, converts=False)


def _sparse(name: str, tensor: Tensor) -> str:
    if tensor.storage.format == "coo":
        unique = f"unique_indices={not tensor.storage.duplicates}"
        return f"sparse.BCOO(({name}, {name}_indices.T), shape={tensor.shape}, {unique})"
    return f"sparse.BCSR(({name}, {name}_indices, {name}_starts), shape={tensor.shape})"


def _grouped(main: list[str], others: list[str]) -> str:
    """As `jax.vjp` takes a function's results: those with a cotangent, and then the rest."""
    first = main[0] if len(main) == 1 else f"({', '.join(main)})"
    return first + (f", ({', '.join(others)},)" if others else "")


def _forward(
    case: Case, formula: Formula, outputs: list[str], seeded: int = 1, title: str = "forward"
) -> str:
    """A composition runs in float32 at least, so that its roundings are not blamed on JAX."""
    body, result = [], DTYPES[case.outputs["output"].dtype]
    working = "float32" if formula.composed and result.narrow else result.name
    cast = [name for name, t in case.operands.items() if t.dtype != working and name in case.inputs]
    if not formula.converts:
        working = result.name
    elif cast:
        body.append(f'[{", ".join(cast)}] = [x.astype("{working}") for x in [{", ".join(cast)}]]')
    results = {name: case.outputs[name].dtype for name in outputs}
    returned = [
        name if dtype == working or case.spec.graph else f'{name}.astype("{dtype}")'
        for name, dtype in results.items()
    ]
    inputs = forward_inputs(case)
    one_call = len(formula.lines) == 1 and formula.lines[0].startswith("output =")
    if one_call and not body and returned == ["output"]:
        return function(title, inputs, [formula.lines[0].replace("output =", "return", 1)])
    last = f"return {_grouped(returned[:seeded], returned[seeded:])}"
    return function(title, inputs, [*body, *formula.lines, last])


def _with_tangents(case: Case, formula: Formula, route: str) -> Program:
    arguments = {name: portable(tensor.array) for name, tensor in case.tensors.items()}
    passed = [
        f"{k}.astype(jnp.{t.dtype})" if DTYPES[t.dtype].foreign else k
        for k, t in case.tensors.items()
    ]
    body = transformed(case, route, "jax", f"forward({', '.join(case.inputs)})")
    texts = (
        _forward(case, formula, ["output"]),
        "@jax.jit\n"
        + function("compiled", arguments, [*body, f"return {by_name(outputs_of(case, route))}"]),
        function("run", arguments, [f"return compiled({', '.join(passed)})"]),
    )
    return Program("\n".join(texts), arguments, composed=formula.composed)


def _program(case: Case, formula: Formula, storage: str, wanted: list[str]) -> Program:
    arguments: dict[str, Array] = {}
    passed, parameters, body = [], [], []
    for name, tensor in (case.tensors if wanted else case.inputs).items():
        arrays = arguments_of(name, tensor)
        arguments |= arrays
        for key in arrays:
            holds_values = key in (name, f"{name}_values")
            parameters.append(name if holds_values else key)
            passed.append(
                f"{key}.astype(jnp.{tensor.dtype})"
                if holds_values and DTYPES[tensor.dtype].foreign
                else key
            )
        if tensor.storage.sparse:
            body.append(
                f"{name} = {_sparse(name, tensor)}{'.todense()' * (storage == DENSE_FALLBACK)}"
            )
    outputs = [name for name in case.signature.outputs if name != "indices" or formula.indexed]
    seeded = list(case.cotangents) if wanted else ["output"]
    others = [name for name in outputs if name not in seeded]
    targets, inputs = _grouped(seeded, others), ", ".join(forward_inputs(case))
    if wanted:
        gradients = [f"grad_{name}" for name in wanted]
        varying = ", ".join(wanted)
        forward = "forward" if varying == inputs else f"lambda {varying}: forward({inputs})"
        extra = ", has_aux=True" if others else ""
        targets = _grouped([f"{_grouped(seeded, [])}, backward"], others)
        body.append(f"{targets} = jax.vjp({forward}, {varying}{extra})")
        body.append(
            f"[{', '.join(gradients)}] = backward({_grouped([*case.cotangents.values()], [])})"
        )
        outputs += gradients
    elif storage == SPARSE_KERNEL:
        body.append(f"output = sparse.todense(sparse.sparsify(forward)({inputs}))")
    else:
        body.append(f"{targets} = forward({inputs})")
    texts = (
        "from jax.experimental import sparse\n" if storage else "",
        _forward(case, formula, seeded + others, len(seeded)),
        "@jax.jit\n" + function("compiled", parameters, [*body, f"return {by_name(outputs)}"]),
        function("run", arguments, [f"return compiled({', '.join(passed)})"]),
    )
    return Program("\n".join(filter(None, texts)), arguments, storage, formula.composed)
