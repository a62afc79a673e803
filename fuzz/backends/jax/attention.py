"""Attention in JAX, whose axes are batch, position, head and width."""

from ulpfuzz.strategies.case import Case

from ..base import filled, unless
from .formula import Formula, Writers


def _attention(case: Case) -> Formula:
    query, key, value = (case.inputs[name].shape for name in ("query", "key", "value"))
    unless(key == value, "the key and the value must have one shape")
    unless(case.dtype != "float64", "its softmax is documented to run in float32")
    lines = [
        f"{n} = {n}.reshape(-1, *{(1, *s)[-3:]}).swapaxes(1, 2)"
        for n, s in zip(("query", "key", "value"), (query, key, value), strict=True)
    ]
    scores, bias = (*query[:-1], key[-2]), "None"
    if "attn_mask" in case.inputs:
        bias = f"jnp.broadcast_to(attn_mask, {scores}).reshape(-1, *{(1, *scores)[-3:]})"
    options = filled("scale={scale}, is_causal={is_causal}", case)
    result = f"jax.nn.dot_product_attention(query, key, value, {bias}, {options})"
    return Formula([*lines, f"output = {result}.swapaxes(1, 2).reshape({query})"])


OPS: Writers = {"scaled_dot_product_attention": _attention}
