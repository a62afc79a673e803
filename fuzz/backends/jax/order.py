"""Sorting in JAX."""

from ulpfuzz.strategies.case import Case

from ..base import filled, unless
from .formula import Formula, Writers


def _sort(case: Case) -> Formula:
    options = filled("(input, axis={dim}, stable={stable}, descending={descending})", case)
    return Formula([f"output, indices = jnp.sort{options}, jnp.argsort{options}"], indexed=True)


def _top(case: Case) -> Formula:
    unless(case.params["largest"], "top_k takes only the largest")
    unless(case.params["sorted"], "top_k always sorts")
    lines = [
        "found = jax.lax.top_k(jnp.moveaxis(input, {dim}, -1), {k})",
        "output, indices = (jnp.moveaxis(x, -1, {dim}) for x in found)",
        'indices = indices.astype("int64")',
    ]
    return Formula([filled(line, case) for line in lines], indexed=True)


OPS: Writers = {"sort": _sort, "topk": _top}
