"""Matrix products in JAX."""

from ulpfuzz.strategies.case import Case

from .formula import Formula, Writers, one_call


def _linear(case: Case) -> Formula:
    biased = "bias" in case.inputs
    return one_call("input @ weight.T" + " + bias" * biased, composed=biased)


def _product(case: Case) -> Formula:
    product = " @ ".join(list(case.inputs)[-2:])
    if not case.params:
        return one_call(product)
    beta, alpha = case.params["beta"], case.params["alpha"]
    start = f"{beta!r} * input + " if beta else ""
    return one_call(f"{start}{alpha!r} * ({product})", composed=True)


OPS: Writers = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm"), _product),
    "linear": _linear,
}
