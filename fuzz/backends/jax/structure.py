"""Views, joins, masks and comparisons of a graph, in JAX."""

from ulpfuzz.strategies.ops.graph import Step

from ..base import literal, unless

_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_TEMPLATES = {
    "reshape": "{input}.reshape({shape})",
    "permute": "jnp.transpose({input}, {dims})",
    "narrow": "jax.lax.slice_in_dim({input}, {start}, {start} + {length}, axis={dim})",
    "update": "jax.lax.dynamic_update_slice_in_dim({input}, {src}, {start}, {dim})",
    "cat": "jnp.concatenate([{input}, {other}], {dim})",
    "where": "jnp.where({condition}, {input}, {other})",
    "masked_fill": "jnp.where({mask}, jnp.array({value}, {input}.dtype), {input})",
    **{name: f"{{input}} {sign} {{other}}" for name, sign in _SIGNS.items()},
}


def expression(step: Step) -> str:
    unless(step.op.name in _TEMPLATES, f"{step.op.name} is only for traced references")
    params = {name: literal(value) for name, value in step.arguments.items()}
    return _TEMPLATES[step.op.name].format(**step.sources, **params)
