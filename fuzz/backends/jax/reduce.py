"""Reductions and the softmax family in JAX."""

from dataclasses import replace
from functools import partial

from ulpfuzz.strategies.case import Case

from ..base import literal, unless
from .formula import Formula, Writers, one_call


def _reduce(function: str, case: Case) -> Formula:
    params = case.arguments
    extra = ", keepdims=True" if params["keepdim"] else ""
    extra += f", ddof={params['correction']!r}" if "correction" in params else ""
    extra += f", ord={literal(params['ord'])}" if "ord" in params else ""
    axis = params["dim"] if case.inputs["input"].shape else None
    return one_call(f"{function}(input, axis={axis}{extra})")


def _position(case: Case) -> Formula:
    return replace(_reduce(f"jnp.{case.op}", case), converts=False)


def _along(module: str, case: Case) -> Formula:
    unless(case.inputs["input"].shape, "JAX needs an axis")
    return one_call(f"{module}.{case.op}(input, axis={case.params['dim']})")


def _logcumsumexp(case: Case) -> Formula:
    rank = len(case.inputs["input"].shape)
    unless(rank, "JAX needs an axis")
    return one_call(f"jax.lax.cumlogsumexp(input, {case.params['dim'] % rank})")


OPS: Writers = {
    "logcumsumexp": _logcumsumexp,
    **{op: partial(_reduce, f"jnp.{op}") for op in ("sum", "nansum", "mean", "var", "std", "prod")},
    "amax": partial(_reduce, "jnp.max"),
    "amin": partial(_reduce, "jnp.min"),
    "vector_norm": partial(_reduce, "jnp.linalg.vector_norm"),
    "logsumexp": partial(_reduce, "jax.nn.logsumexp"),
    **dict.fromkeys(("argmax", "argmin"), _position),
    **dict.fromkeys(("softmax", "log_softmax"), partial(_along, "jax.nn")),
    **dict.fromkeys(("cumsum", "cumprod"), partial(_along, "jnp")),
}
