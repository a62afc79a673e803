"""Elementwise ops in JAX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from .formula import Formula, Writers, one_call


def _add(case: Case) -> Formula:
    alpha = case.params["alpha"]
    return one_call("input + other" if alpha == 1 else f"input + {alpha!r} * other", alpha != 1)


def _div(case: Case) -> Formula:
    mode = case.params["rounding_mode"]
    if mode != "trunc":
        return one_call("jnp.floor_divide(input, other)" if mode else "input / other")
    if DTYPES[case.dtype].floating:
        return one_call("jnp.trunc(input / other)", composed=True)
    return one_call("jax.lax.div(*jnp.broadcast_arrays(input, other))")


OPS: Writers = {
    "add": _add,
    "mul": lambda case: one_call("input * other"),
    "div": _div,
    "abs": lambda case: one_call("jnp.abs(input)"),
    "exp": lambda case: one_call("jnp.exp(input)"),
    "log": lambda case: one_call("jnp.log(input)"),
    "tanh": lambda case: one_call("jnp.tanh(input)"),
    "sigmoid": lambda case: one_call("jax.nn.sigmoid(input)"),
    "relu": lambda case: one_call("jax.nn.relu(input)"),
    "gelu": lambda case: one_call(
        f"jax.nn.gelu(input, approximate={case.params['approximate'] == 'tanh'})"
    ),
}
