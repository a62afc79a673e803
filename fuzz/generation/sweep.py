"""Cases that hold every value of a dtype of 16 bits or fewer."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DECLARED, DTYPES, FLOAT8, portable
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.spec import Params, holds
from ulpfuzz.strategies.tensor import Tensor

SWEPT_DTYPES = tuple(name for name, dtype in DTYPES.items() if dtype.narrow or dtype.byte)
SWEPT_OPS = tuple(name for name, op in OPS.items() if op.inputs == ("input",) and op.broadcasts)
"""The elementwise ops of one input."""


def sweep_cases(op: str, dtype: str, gradients: bool) -> Iterator[Case]:
    """The finite values, then the others: a failure beside an infinity would count as extremal."""
    own = DTYPES[dtype].numpy
    every = (
        np.arange(2 if dtype == "bool" else 256**own.itemsize).astype(f"u{own.itemsize}").view(own)
    )
    finite = np.isfinite(portable(every))
    for params, values in product(_settings(op, dtype), (every[finite], every[~finite])):
        if values.size:
            case = Case(op, {"input": Tensor.of(values, dtype)}, params)
            ones = Tensor(case.outputs["output"].dtype, values.shape, np.ones(1))
            yield replace(case, grad_output=ones) if gradients and case.differentiable else case


def _settings(op: str, dtype: str) -> list[Params]:
    """A cast goes to every dtype, in every way."""
    if op != "to":
        return [{k: v for k, v in OPS[op].large.params.items() if holds(dtype, v)}]
    saturating = [{"dtype": d, "saturate": own} for d in FLOAT8 for own in (True, False)]
    return [*({"dtype": dtype} for dtype in DECLARED), *saturating]
