"""Evaluating a case with no care for accuracy. Runs in the worker."""

import pickle

import numpy as np

from ulpfuzz.arithmetic.bounded import Choice
from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.oracle.expected import arithmetic_for, evaluate, working_dtype
from ulpfuzz.strategies.dtypes import DTYPES, Array


def run(pickled: Array) -> dict[str, Array]:
    """The outputs of a case, which comes from the parent process."""
    case = pickle.loads(pickled.data)
    dtype = working_dtype(case)
    working = np.float64 if "float64" in (dtype.name, case.dtype) else np.float32
    with np.errstate(all="ignore"):
        results = evaluate(
            case, Arithmetic(working) if dtype.floating else arithmetic_for(case, ())
        )
    outputs = {}
    for name, (shape, output_dtype) in case.outputs.items():
        result = results[name]
        value = (result.usual if isinstance(result, Choice) else result).value
        if value.dtype == object:
            value = np.asarray(value % 2**64, np.uint64).view(np.int64)
        outputs[name] = DTYPES[output_dtype].round(value).reshape(shape)
    return outputs
