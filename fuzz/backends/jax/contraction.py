"""Sums over named indices in JAX."""

from .formula import Writers, one_call

OPS: Writers = {
    "einsum": lambda case: one_call(
        f"jnp.einsum({case.params['equation']!r}, {', '.join(case.inputs)})"
    )
}
