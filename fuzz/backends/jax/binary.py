"""Functions of two numbers in JAX."""

from functools import partial

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from .formula import Formula, Writers, one_call, spelt

_IN_NUMPY = "floor_divide fmod remainder maximum minimum fmax fmin atan2 hypot copysign logaddexp"


def _scaled(operator: str, case: Case) -> Formula:
    alpha = case.params["alpha"]
    return one_call(f"input {operator} {f'{alpha!r} * ' * (alpha != 1)}other", alpha != 1)


def _div(case: Case) -> Formula:
    mode = case.params["rounding_mode"]
    if mode != "trunc":
        return one_call("jnp.floor_divide(input, other)" if mode else "input / other")
    if DTYPES[case.dtype].floating:
        return one_call("jnp.trunc(input / other)", composed=True)
    return one_call("jax.lax.div(*jnp.broadcast_arrays(input, other))")


OPS: Writers = {
    **{op: spelt(f"jnp.{op}(input, other)") for op in (*_IN_NUMPY.split(), "logaddexp2")},
    "add": partial(_scaled, "+"),
    "sub": partial(_scaled, "-"),
    "mul": spelt("input * other"),
    "div": _div,
    "pow": spelt("jnp.power(input, exponent)"),
    "xlogy": spelt("jax.scipy.special.xlogy(input, other)"),
    "addcmul": spelt("input + {value} * tensor1 * tensor2", composed=True),
    "addcdiv": spelt("input + {value} * tensor1 / tensor2", composed=True),
    "lerp": spelt("input + weight * (end - input)", composed=True),
}
