"""Gradients by finite differences of a backend's forward pass, and how far to trust them."""

from dataclasses import replace

import numpy as np

from ulpfuzz.arithmetic.ulp import spacing
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.workers.runner import Runner

_SIGMAS = 3


class NoForwardPass(Exception):
    pass


def _forward(runner: Runner, case: Case) -> Array:
    for execution in runner.execute(replace(case, grad_output=None)):
        values = execution.outputs.get("output", (None,))[0]
        if values is not None and values.shape == case.outputs["output"].shape:
            return values.astype(np.float64).ravel()
    raise NoForwardPass


def _central(runner: Runner, case: Case, name: str, index: int, step: float) -> tuple[float, float]:
    """The slope over about `step` on each side, and its uncertainty from rounded outputs."""
    assert case.grad_output is not None
    ends, outputs = [], []
    for sign in (1, -1):
        values = edits.numbers(case.inputs[name])
        values[index] += sign * step
        moved = replace(case.inputs[name], data=values, strides=None)
        ends.append(edits.numbers(moved)[index])
        outputs.append(_forward(runner, case.with_tensors({name: moved})))
    grad, width, changed = (
        edits.numbers(case.grad_output),
        ends[0] - ends[1],
        outputs[0] != outputs[1],
    )
    # An output is rounded at the size of the values that went into it, if those are larger.
    sizes = np.maximum(np.abs(outputs[0]), np.abs(outputs[0]).mean())
    noise = (grad * spacing(sizes, DTYPES[case.grad_output.dtype]))[
        changed if changed.any() else ...
    ]
    slope = grad[changed] @ (outputs[0] - outputs[1])[changed] / width
    return float(slope), float(_SIGMAS * np.linalg.norm(noise) / width)


def finite_difference(
    runner: Runner, case: Case, name: str, index: int, step: float | None
) -> tuple[float, float]:
    """One element of an input's gradient, and an estimate of that figure's own error.

    The default step balances truncation against rounding. Raises `NoForwardPass`.
    """
    tensor = case.inputs[name]
    size = max(abs(float(edits.numbers(tensor)[index])), 1)
    step = step or DTYPES[case.dtype].unit ** (1 / 3) * size
    with np.errstate(all="ignore"):
        (slope, noise), (wider, _) = (
            _central(runner, case, name, index, h) for h in (step, 2 * step)
        )
    return slope, noise + abs(slope - wider)
