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
    from_families,
    function,
    has_sparse,
    unless,
)
from .formula import Formula, Writers

_FORMULAS: Writers = from_families(__package__)
_PRELUDE = (
    "import jax\nimport jax.numpy as jnp\nimport numpy as np\n\n"
    'jax.config.update("jax_enable_x64", True)\njax.config.update("jax_platforms", "{}")'
)
_SHARING_MEMORY = 'import os\n\nos.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"\n'
_SETTINGS = {
    "eager": '\njax.config.update("jax_disable_jit", True)',
    "gpu": '\njax.config.update("jax_default_matmul_precision", "highest")',
}


class Jax(Backend):
    modules = ("jax", "jax.experimental.sparse", "jax.scipy.special", "jax.image")
    traits = frozenset({"flush_subnormals"})
    refusals = ("^NotImplementedError",)
    sparse_refusals = (r"(?i)sparse|bcoo|bcsr",)
    compiles = fuses = True
    slowness = 6

    def __init__(self, variant: str = "") -> None:
        self.name, self.option = f"jax:{variant}".rstrip(":"), variant
        # An empty list of platforms takes the best one, which the probe checks.
        self.prelude = _PRELUDE.format("" if variant == "gpu" else "cpu") + _SETTINGS.get(
            variant, ""
        )
        self.contrast = None if variant else ("jit", "jax:eager")
        if variant == "gpu":
            self.prelude = _SHARING_MEMORY + self.prelude
            self.traits |= {"fast_conv", "approximate_division"}

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        formula, sparse = _formula(case), has_sparse(case)
        for tensor in case.inputs.values():
            unless(tensor.storage.format in ("dense", "coo", "csr"), "JAX has only BCOO and BCSR")
        if sparse and case.spec.sparse_inputs and not formula.composed:
            yield _program(case, formula, SPARSE_KERNEL, [])
        storage = DENSE_FALLBACK if sparse else ""
        if case.grad_output is not None:
            yield _program(case, formula, storage, case.differentiable)
        yield _program(case, formula, storage, [])


def _formula(case: Case) -> Formula:
    if not case.spec.steps:
        unless(case.op in _FORMULAS, "no JAX formula")
        return _FORMULAS[case.op](case)
    lines, result, composed = [], "", False
    for number, (step, own) in enumerate(zip(case.spec.steps, case.steps, strict=True), 1):
        formula = _formula(own)
        lines += _forward(own, formula, ["output"], f"step_{number}").splitlines()
        passed = (result if name == step.link else name + step.suffix for name in own.inputs)
        result, composed = f"step_{number}({', '.join(passed)})", composed or formula.composed
    return Formula([*lines, f"output = {result}"], composed, converts=False)


def _sparse(name: str, tensor: Tensor) -> str:
    if tensor.storage.format == "coo":
        unique = f"unique_indices={not tensor.storage.duplicates}"
        return f"sparse.BCOO(({name}, {name}_indices.T), shape={tensor.shape}, {unique})"
    return f"sparse.BCSR(({name}, {name}_indices, {name}_starts), shape={tensor.shape})"


def _forward(case: Case, formula: Formula, outputs: list[str], title: str = "forward") -> str:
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
        name if dtype == working else f'{name}.astype("{dtype}")' for name, dtype in results.items()
    ]
    statistics = f", ({', '.join(returned[1:])},)" if returned[1:] else ""
    if not body and len(formula.lines) == 1 and returned == ["output"]:
        return function(title, case.inputs, [formula.lines[0].replace("output =", "return", 1)])
    return function(
        title, case.inputs, [*body, *formula.lines, f"return {returned[0]}{statistics}"]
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
    outputs = [name for name in case.signature.outputs if name != "indices" or formula.indexed]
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
