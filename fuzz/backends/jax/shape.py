"""Ops that only move elements, in JAX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.shape import margins

from ..base import literal
from .formula import Formula, Writers, one_call, spelt

_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _pad(case: Case) -> Formula:
    params = case.arguments
    sides = margins(params["pad"], len(case.inputs["input"].shape))
    if params["mode"] in _MODES:
        return one_call(f"jnp.pad(input, {sides}, {_MODES[params['mode']]!r})")
    fill = f"jnp.array({literal(params['value'])}, input.dtype)"
    return one_call(f"jax.lax.pad(input, {fill}, {[(*pair, 0) for pair in sides]})")


OPS: Writers = {"pad": _pad, "transpose": spelt("jnp.swapaxes(input, {dim0}, {dim1})")}
