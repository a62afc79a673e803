"""Which outputs a library computed, and which PyTorch computed around it."""

import re
from collections.abc import Collection, Sequence

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.contraction import labels_of

_ADDEND = re.compile(r"post-ops:sum|\bbia[:_](?!undef)")
"""How oneDNN's log shows that a product also added a tensor."""


def _gradients(outputs: Collection[str]) -> list[str]:
    return [name for name in outputs if name.startswith("grad_")]


def _forward(outputs: Collection[str]) -> list[str]:
    return [name for name in outputs if not name.startswith("grad_")]


def on_the_device(outputs: Collection[str], log: Sequence[str]) -> list[str]:
    """The log has the passes in which a device has handed an op back to the CPU."""
    if "CPU forward" in log:
        return []
    return _forward(outputs) if "CPU backward" in log else list(outputs)


def by_onednn(
    case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
) -> list[str]:
    if case.snippet:  # PyTorch's own recurrence may hand its products to oneDNN too.
        kernels = [kernel for kernel in kernels if kernel.startswith("onednn:rnn")]
    products = [kernel for kernel in kernels if kernel.startswith("onednn:matmul")]
    if products:
        # PyTorch's own convolution also hands its matrix products to oneDNN.
        own_op = case.spec.family != "conv"
        return _by_products(case, outputs, len(products), log[0]) if own_op else []
    backward = [kernel for kernel in kernels if "backward" in kernel]
    proven = _forward(outputs) if len(backward) < len(kernels) else []
    return proven + _gradients(outputs) if backward else proven


def _by_products(case: Case, outputs: Collection[str], count: int, first_line: str) -> list[str]:
    """A product's gradients are further products, which the log does not tell from the first.

    So each factor must have one. Otherwise nothing is proven, and the forward pass runs alone.
    """
    addend = "input" if "beta" in case.params else "bias"
    factors = [name for name in case.inputs if name != addend]
    if _sums_first(case) or (_gradients(outputs) and count != 1 + len(factors)):
        return []
    adds = addend in case.inputs and case.params.get("beta", 1) != 0
    proven = ["output"] if not adds or _ADDEND.search(first_line) else []
    if _gradients(outputs) and case.params.get("alpha", 1) == 1:  # PyTorch scales gradients.
        proven += [f"grad_{name}" for name in factors if not _is_broadcast(case, name)]
    return proven


def _sums_first(case: Case) -> bool:
    """Whether an einsum sums an operand over an index of its own, before the product."""
    if "equation" not in case.params:
        return False
    terms, output = labels_of(case.params["equation"], [t.shape for t in case.inputs.values()])
    shared = set(terms[0]) & set(terms[-1])
    return bool(set("".join(terms)) - shared - set(output))


def _is_broadcast(case: Case, factor: str) -> bool:
    """Whether the factor is repeated along the batch, so that PyTorch sums its gradient."""
    shapes = [tensor.shape for tensor in case.inputs.values()]
    if "equation" in case.params or len(shapes) != 2 or min(map(len, shapes)) <= 2:
        return False
    return case.inputs[factor].shape[:-2] != case.outputs["output"].shape[:-2]


def by_gpu_library(
    library: str, case: Case, outputs: Collection[str], operators: Sequence[str]
) -> list[str]:
    """For cuDNN and MIOpen, from the names of the operators that PyTorch's profiler recorded."""
    own = [name for name in operators if library in name and not name.endswith("_acceptable")]
    if not own:
        return []
    if case.spec.family == "conv":
        # The backward pass has no operator of its own, and chooses its library by the same rule.
        # PyTorch adds the bias to the rounded result, and sums the bias's gradient.
        pytorchs = ["output", "grad_bias"] if "bias" in case.inputs else []
        return [name for name in outputs if name not in pytorchs]
    backward = any(name.endswith("_backward") for name in own)
    proven = list(outputs) if backward else _forward(outputs)
    if "use_input_stats" in case.params:
        # An instance norm is a batch norm of each sample, whose other results PyTorch combines.
        return [name for name in proven if name in ("output", "grad_input")]
    return proven
