"""Indexed reads in JAX."""

from ulpfuzz.strategies.case import Case

from ..base import unless
from .formula import Formula, Writers, one_call, spelt


def _gather(case: Case) -> Formula:
    shape, dim = case.inputs["index"].shape, case.params["dim"]
    used = ", ".join(":" if axis == dim % len(shape) else f":{n}" for axis, n in enumerate(shape))
    return one_call(f"jnp.take_along_axis(input[{used}], index, {dim})")


def _embedding(case: Case) -> Formula:
    unless(
        not case.changed_params or case.grad_output is None, "a gather has only the plain gradient"
    )
    return one_call("weight[input]")


def _bag(case: Case) -> Formula:
    unless(
        "offsets" not in case.inputs and case.params["padding_idx"] is None, "only bags of one size"
    )
    weighted = " * per_sample_weights[..., None]" * ("per_sample_weights" in case.inputs)
    return one_call(f"(weight[input]{weighted}).{case.params['mode']}(1)", composed=True)


OPS: Writers = {
    "gather": _gather,
    "index_select": spelt("jnp.take(input, index, {dim})"),
    "embedding": _embedding,
    "embedding_bag": _bag,
}
