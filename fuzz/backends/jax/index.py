"""Indexed writes in JAX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.index import indexed_axis

from ..base import unless
from .formula import Formula, Writers, one_call

_METHODS = {
    "scatter": "set",
    "scatter_add": "add",
    "sum": "add",
    "prod": "multiply",
    "amax": "max",
    "amin": "min",
    "mean": "",
}


def _put(case: Case) -> Formula:
    return one_call(f"input.at[indices].{'add' if case.params['accumulate'] else 'set'}(values)")


def _add(case: Case) -> Formula:
    alpha, before = case.params["alpha"], ":, " * indexed_axis(case.inputs, case.params)
    source = "source" if alpha == 1 else f"{alpha!r} * source"
    return one_call(f"input.at[{before}index].add({source})", composed=alpha != 1)


def _scatter(case: Case) -> Formula:
    used = ", ".join(f":{size}" for size in case.inputs["index"].shape)
    method = _METHODS[case.params.get("reduce", case.op)]
    unless(method and case.params.get("include_self", True), "no such scatter")
    return Formula(
        [
            "places = list(jnp.indices(index.shape, sparse=True))",
            f"places[{case.params['dim']}] = index",
            f"output = input.at[tuple(places)].{method}(src[{used}])",
        ]
    )


OPS: Writers = {
    "index_put": _put,
    "index_add": _add,
    **dict.fromkeys(("scatter_add", "scatter", "scatter_reduce"), _scatter),
}
