"""Functions of one number in JAX."""

from ulpfuzz.strategies.case import Case

from ..base import unless
from .formula import Formula, Writers, spelt

_IN_NUMPY = (
    "abs sign square sqrt exp exp2 expm1 log log2 log10 log1p reciprocal sin cos tan asin acos atan"
    " sinh cosh tanh asinh acosh atanh sinc floor ceil round trunc"
)
_SPECIAL = {"erf": "erf", "erfc": "erfc", "erfinv": "erfinv", "lgamma": "gammaln", "logit": "logit"}


def _cast(case: Case) -> Formula:
    unless(not case.params["saturate"], "JAX does not saturate")
    return Formula([f'output = input.astype("{case.params["dtype"]}")'], converts=False)


OPS: Writers = {
    **{op: spelt(f"jnp.{op}(input)") for op in _IN_NUMPY.split()},
    **{op: spelt(f"jax.scipy.special.{name}(input)") for op, name in _SPECIAL.items()},
    "digamma": spelt("jax.scipy.special.digamma(input)"),
    "i0": spelt("jnp.i0(input)"),
    "neg": spelt("-input"),
    "rsqrt": spelt("jax.lax.rsqrt(input)"),
    "frac": spelt("input - jnp.trunc(input)", composed=True),
    "clamp": spelt("jnp.clip(input, {min}, {max})"),
    "to": _cast,
}
