"""Runs in a worker: tells whether a case is what a node really computed."""

from typing import Any

import numpy as np

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array

from .. import BUILT_IN
from ..base import Description

_BACKEND = BUILT_IN["onnxruntime:noopt"]
_BEYOND_ROUNDING = (Verdict.WRONG, Verdict.EXTREMAL)


def _run_alone(case: Case) -> Array | None:
    """ONNX Runtime's output for the case, if it gives one."""
    namespace: dict[str, Any] = {}
    try:
        program = next(_BACKEND.programs(case, "inputs", Description()))
        exec(f"{_BACKEND.prelude}\n{program.source}", namespace)
        return np.asarray(namespace["run"](**program.arguments)["output"])
    except Exception:  # Judging the case will tell a refusal from a fault.
        return None


def agrees(case: Case, output: Array) -> bool:
    """False if the node's output plainly differs from the case's, and the case cannot show why.

    Where ONNX Runtime gets the case wrong as well, the fault is its own and must become a finding.
    Running the case comes first because it is far cheaper than the reference.
    """
    alone = _run_alone(case)
    if alone is not None and np.array_equal(alone, output, equal_nan=True):
        return True
    judge = Judge(case)

    def differs(values: Array) -> bool:
        found = judge.compare("output", values, values.dtype.name, frozenset())
        return found.verdict in _BEYOND_ROUNDING

    return not differs(output) or (alone is not None and differs(alone))
