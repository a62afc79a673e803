"""Activation functions in JAX."""

from ulpfuzz.strategies.case import Case

from ..base import filled
from .formula import Formula, Writers, one_call, spelt

_NAMES = {
    **{op: op for op in ("relu", "relu6", "sigmoid", "selu", "silu", "mish")},
    **{op: f"{op[:4]}_{op[4:]}" for op in ("softsign", "hardsigmoid", "hardswish")},
    "logsigmoid": "log_sigmoid",
}


def _softplus(case: Case) -> Formula:
    if not case.changed_params and case.dtype != "float64":  # Above 20, the two round alike.
        return one_call("jax.nn.softplus(input)")
    linear = (
        "jnp.where({beta} * input > {threshold}, input, jax.nn.softplus({beta} * input) / {beta})"
    )
    return one_call(filled(linear, case), composed=True)


def _hardtanh(case: Case) -> Formula:
    clipped = filled("jnp.clip(input, {min_val}, {max_val})", case)
    return one_call(clipped if case.changed_params else "jax.nn.hard_tanh(input)")


def _prelu(case: Case) -> Formula:
    rank = len(case.inputs["input"].shape)
    return one_call(f"jax.nn.leaky_relu(input, weight.reshape({(-1, *(1,) * (rank - 2))[:rank]}))")


OPS: Writers = {
    **{op: spelt(f"jax.nn.{name}(input)") for op, name in _NAMES.items()},
    "gelu": lambda case: one_call(
        f"jax.nn.gelu(input, approximate={case.params['approximate'] == 'tanh'})"
    ),
    "leaky_relu": spelt("jax.nn.leaky_relu(input, {negative_slope})"),
    "elu": spelt("jax.nn.elu(input, {alpha})"),
    "celu": spelt("jax.nn.celu(input, {alpha})"),
    "glu": spelt("jax.nn.glu(input, {dim})"),
    "softplus": _softplus,
    "hardtanh": _hardtanh,
    "prelu": _prelu,
    "tanhshrink": spelt("input - jnp.tanh(input)", composed=True),
    "softshrink": spelt("input - jnp.clip(input, -{lambd}, {lambd})", composed=True),
    "hardshrink": spelt("jnp.where(jnp.abs(input) <= {lambd}, 0, input)", composed=True),
    "threshold": spelt("jnp.where(input <= {threshold}, {value}, input)", composed=True),
}
