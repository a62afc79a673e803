"""The families of fused kernel, each with its reference and its planted bugs.

Every bug passes a friendly unit test: the float32 example, the first choice of each of `params`,
a contiguous normal upstream gradient, and `atol = rtol = 1e-3`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from fused import (
    add_rms_norm,
    attention,
    cross_entropy,
    geglu,
    layer_norm,
    masked_softmax,
    rotary,
    router,
    swiglu,
)


@dataclass(frozen=True)
class Family:
    factory: Callable
    reference: Callable
    example: Callable
    options: dict
    bugs: dict

    def kernel(self, bug=None):
        # A misspelt bug would otherwise give the correct kernel, and count as a miss.
        if bug is not None and bug not in self.bugs:
            raise ValueError(f"unknown bug {bug!r}: expected one of {', '.join(self.bugs)}")
        return self.factory(bug)


def family(module):
    return Family(module.kernel, module.reference, module.example, module.OPTIONS, module.BUGS)


FAMILIES = {
    "add_rms_norm": family(add_rms_norm),
    "layer_norm": family(layer_norm),
    "swiglu": family(swiglu),
    "geglu": family(geglu),
    "rotary": family(rotary),
    "masked_softmax": family(masked_softmax),
    "cross_entropy": family(cross_entropy),
    "attention": family(attention),
    "router": family(router),
}
