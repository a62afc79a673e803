"""Reductions and the softmax family in JAX."""

from functools import partial

from ulpfuzz.strategies.case import Case

from ..base import unless
from .formula import Formula, Writers, one_call


def _reduce(function: str, case: Case) -> Formula:
    params = case.arguments
    extra = ", keepdims=True" if params["keepdim"] else ""
    extra += f", ddof={params['correction']!r}" if "correction" in params else ""
    return one_call(f"{function}(input, axis={params['dim']}{extra})")


def _softmax(case: Case) -> Formula:
    unless(case.inputs["input"].shape, "JAX's softmax needs an axis")
    return one_call(f"jax.nn.{case.op}(input, axis={case.params['dim']})")


OPS: Writers = {
    "sum": partial(_reduce, "jnp.sum"),
    "mean": partial(_reduce, "jnp.mean"),
    "var": partial(_reduce, "jnp.var"),
    "amax": partial(_reduce, "jnp.max"),
    "logsumexp": partial(_reduce, "jax.nn.logsumexp"),
    "softmax": _softmax,
    "log_softmax": _softmax,
}
