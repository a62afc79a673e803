"""Indexed writes in JAX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.index import indexed_axis

from .formula import Formula, Writers, one_call


def _put(case: Case) -> Formula:
    return one_call(f"input.at[indices].{'add' if case.params['accumulate'] else 'set'}(values)")


def _add(case: Case) -> Formula:
    alpha, before = case.params["alpha"], ":, " * indexed_axis(case.inputs, case.params)
    source = "source" if alpha == 1 else f"{alpha!r} * source"
    return one_call(f"input.at[{before}index].add({source})", composed=alpha != 1)


def _scatter(case: Case) -> Formula:
    used = ", ".join(f":{size}" for size in case.inputs["index"].shape)
    return Formula(
        [
            "places = list(jnp.indices(index.shape, sparse=True))",
            f"places[{case.params['dim']}] = index",
            f"output = input.at[tuple(places)].add(src[{used}])",
        ]
    )


OPS: Writers = {"index_put": _put, "index_add": _add, "scatter_add": _scatter}
