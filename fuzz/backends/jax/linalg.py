"""Matrix products in JAX."""

from ulpfuzz.strategies.case import Case

from .formula import Formula, Writers, one_call


def _linear(case: Case) -> Formula:
    biased = "bias" in case.inputs
    return one_call("input @ weight.T" + " + bias" * biased, composed=biased)


def _addmm(case: Case) -> Formula:
    beta, alpha = case.params["beta"], case.params["alpha"]
    start = f"{beta!r} * input + " if beta else ""
    return one_call(f"{start}{alpha!r} * (mat1 @ mat2)", composed=True)


OPS: Writers = {
    "matmul": lambda case: one_call("input @ other"),
    "linear": _linear,
    "addmm": _addmm,
}
