"""Cases that hold every value of a 16-bit dtype."""

from collections.abc import Iterator

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, portable
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.spec import each_axis
from ulpfuzz.strategies.tensor import Tensor

SWEPT_DTYPES = tuple(name for name, dtype in DTYPES.items() if dtype.narrow)
SWEPT_OPS = tuple(
    name
    for name, op in OPS.items()
    if op.inputs == ("input",) and op.dimensions is each_axis and op.promotes
)
"""The elementwise ops of one input."""


def sweep_cases(op: str, dtype: str, gradients: bool) -> Iterator[Case]:
    """The finite values, then the others: a failure beside an infinity would count as extremal."""
    every = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[dtype].numpy)
    finite = np.isfinite(portable(every))
    for values in (every[finite], every[~finite]):
        ones = Tensor(dtype, values.shape, np.ones(1)) if gradients else None
        yield Case(op, {"input": Tensor.of(values, dtype)}, OPS[op].large.params, ones)
