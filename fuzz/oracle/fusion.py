"""Where a fused kernel rounds to 16 bits although its reference stays in float32."""

from collections.abc import Mapping, Sequence

from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.ops.graph import Step

_PRODUCTS = ("linalg", "contraction")


def attention_products(steps: Sequence[Step]) -> dict[str, bool]:
    """The matrix products on either side of an exponential, and whether each takes the weights.

    Matrix hardware takes its operands in 16 bits, so a kernel rounds the weights and their slope.
    """
    scores: dict[str, set[str]] = {}
    """For each value, the products that it comes from with no other product in between."""
    weights: dict[str, set[str]] = {}
    """Those of them that reach it through an exponential."""
    found: dict[str, bool] = {}
    for step in steps:
        before, through = (
            {name for source in step.sources.values() for name in table.get(source, ())}
            for table in (scores, weights)
        )
        if step.op.family in _PRODUCTS:
            scores[step.name] = {step.name}
            found = dict.fromkeys(through, False) | found | ({step.name: True} if through else {})
        else:
            scores[step.name], weights[step.name] = before, before if step.op.weighs else through
    return found


def returned_narrow(steps: Sequence[Step], outputs: Mapping[str, str]) -> dict[str, str]:
    """The values that are returned in a 16-bit dtype, each with that dtype.

    A kernel has stored them, and may read them back, as a softmax does for its gradient.
    """
    by_name, found = {step.name: step for step in steps}, {}
    for step in filter(None, map(by_name.get, outputs.values())):
        dtype, own = step.output.dtype, step
        while own.op.name in ("to", "reshape", "permute") and own.sources["input"] in by_name:
            own = by_name[own.sources["input"]]
        if DTYPES[dtype].narrow and own.output.dtype == "float32":
            found[own.name] = dtype
    return found
