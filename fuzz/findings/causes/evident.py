"""Causes that need no further experiment, since the check that failed is one."""

from ulpfuzz.oracle.verdict import Comparison

from .cause import Cause

_CAUSES = (
    Cause(
        "cancellation",
        "The formula cancels in the tail: the result is right to a few roundoffs of the function's"
        " scale, but has lost most of its own bits.",
        "tail",
    ),
    Cause("sign_of_zero", "A zero has the other sign than IEEE 754 or the op gives it."),
    Cause("later_tie", "Of tied elements it names a later one, where PyTorch documents the first."),
    Cause(
        "biased_rounding",
        "The rounding is not to nearest: errors below one ULP point one way, on other values too.",
    ),
    Cause("overwritten_input", "It writes to an input: the bytes differ after the call."),
    Cause(
        "out_of_bounds",
        "It writes outside a tensor: the memory between or around its elements has changed.",
    ),
    Cause("batch_dependent", "The bits of a row depend on how many rows are in its batch."),
)
EVIDENT = {cause.name: cause for cause in _CAUSES}


def evident(comparison: Comparison) -> Cause | None:
    return EVIDENT.get(comparison.cause)
