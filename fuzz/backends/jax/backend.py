"""The `jax` backend: wraps a family's formula in conversions, a jit and a VJP."""

from collections.abc import Iterator

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array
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
from .formula import Formula

_FORMULAS = {
    op: write
    for family in (elementwise, reduce, linalg, norm, pool, conv, index)
    for op, write in family.OPS.items()
}


class Jax(Backend):
    name = "jax"
    prelude = (
        "import jax\nimport jax.numpy as jnp\nimport numpy as np\n\n"
        'jax.config.update("jax_enable_x64", True)\njax.config.update("jax_platforms", "cpu")'
    )
    modules = ("jax", "jax.experimental.sparse", "jax.scipy.special")
    traits = frozenset({"flush_subnormals"})
    refusals = ("^NotImplementedError",)
    sparse_refusals = (r"(?i)sparse|bcoo|bcsr",)
    compiles = True

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        unless(case.op in _FORMULAS, "no JAX formula")
        formula, sparse = _FORMULAS[case.op](case), has_sparse(case)
        for tensor in case.inputs.values():
            unless(tensor.storage.format in ("dense", "coo", "csr"), "JAX has only BCOO and BCSR")
        if sparse and case.spec.sparse_inputs and not formula.composed:
            yield _program(case, formula, SPARSE_KERNEL, [])
        storage = DENSE_FALLBACK if sparse else ""
        if case.grad_output is not None:
            yield _program(case, formula, storage, case.differentiable)
        yield _program(case, formula, storage, [])


def _sparse(name: str, tensor: Tensor) -> str:
    if tensor.storage.format == "coo":
        unique = f"unique_indices={not tensor.storage.duplicates}"
        return f"sparse.BCOO(({name}, {name}_indices.T), shape={tensor.shape}, {unique})"
    return f"sparse.BCSR(({name}, {name}_indices, {name}_starts), shape={tensor.shape})"


def _forward(case: Case, formula: Formula, outputs: list[str]) -> str:
    """A composition runs in float32 at least, so that its roundings are not blamed on JAX."""
    body, result = [], DTYPES[case.outputs["output"].dtype]
    working = "float32" if formula.composed and result.narrow else result.name
    if cast := [
        name for name, t in case.inputs.items() if t.dtype != working and name in case.operands
    ]:
        body.append(f'[{", ".join(cast)}] = [x.astype("{working}") for x in [{", ".join(cast)}]]')
    results = {name: case.outputs[name].dtype for name in outputs}
    returned = [
        name if dtype == working else f'{name}.astype("{dtype}")' for name, dtype in results.items()
    ]
    statistics = f", ({', '.join(returned[1:])},)" if returned[1:] else ""
    return function(
        "forward", case.inputs, [*body, *formula.lines, f"return {returned[0]}{statistics}"]
    )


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
                f"{key}.astype(jnp.bfloat16)"
                if holds_values and tensor.dtype == "bfloat16"
                else key
            )
        if tensor.storage.sparse:
            body.append(
                f"{name} = {_sparse(name, tensor)}{'.todense()' * (storage == DENSE_FALLBACK)}"
            )
    outputs = [name for name in case.signature.outputs if name != "indices"]
    targets = "output" + (f", ({', '.join(outputs[1:])},)" if outputs[1:] else "")
    inputs = ", ".join(case.inputs)
    if wanted:
        gradients = [f"grad_{name}" for name in wanted]
        varying = ", ".join(wanted)
        forward = "forward" if varying == inputs else f"lambda {varying}: forward({inputs})"
        extra = ", has_aux=True" if outputs[1:] else ""
        targets = targets.replace("output", "output, backward", 1)
        body.append(f"{targets} = jax.vjp({forward}, {varying}{extra})")
        body.append(f"[{', '.join(gradients)}] = backward(grad_output)")
        outputs += gradients
    elif storage == SPARSE_KERNEL:
        body.append(f"output = sparse.todense(sparse.sparsify(forward)({inputs}))")
    else:
        body.append(f"{targets} = forward({inputs})")
    parts = (
        "from jax.experimental import sparse\n" if storage else "",
        _forward(case, formula, [name for name in outputs if not name.startswith("grad_")]),
        "@jax.jit\n" + function("compiled", parameters, [*body, f"return {by_name(outputs)}"]),
        function("run", arguments, [f"return compiled({', '.join(passed)})"]),
    )
    return Program("\n".join(filter(None, parts)), arguments, storage, formula.composed)
