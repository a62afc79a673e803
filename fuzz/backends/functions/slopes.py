"""Holding PyTorch's float64 gradient to its own finite differences.

Sampled runs use PyTorch's formula for a gradient, so they would share any mistake in it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import torch

from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.graph import output_name

from ..own.calling import Tensors

_STEP, _LARGEST = 2.0**-18, 2.0**12
_SMOOTH, _AMISS = 1e-3, 1e-2
"""Shares of a slope: by which its four estimates may differ, and by which a formula is wrong."""
_MOST_ELEMENTS = 64
"""Of an input whose gradient is amiss as a whole. Each takes four calls."""

Loss = Callable[[Tensors], torch.Tensor]


def _slope(loss: Loss, inputs: Tensors, name: str, direction: torch.Tensor) -> float | None:
    """None at a kink or a jump, and where float64 has too few digits to tell."""
    middle = float(loss(inputs))
    slopes = [
        (float(loss({**inputs, name: inputs[name] + step * direction})) - middle) / step
        for step in (_STEP, -_STEP, 4 * _STEP, -4 * _STEP)
    ]
    estimate = (slopes[0] + slopes[1]) / 2
    clear = abs(estimate) * _STEP > abs(middle) * 2.0**-36
    smooth = all(abs(own - estimate) < _SMOOTH * abs(estimate) for own in slopes)
    return estimate if clear and smooth else None


def _shift(loss: Loss, inputs: Tensors, name: str, gradient: torch.Tensor) -> Array | None:
    def error(direction: torch.Tensor) -> float:
        slope, claimed = _slope(loss, inputs, name, direction), float((gradient * direction).sum())
        return slope - claimed if slope and abs(slope - claimed) > _AMISS * abs(slope) else 0

    sizes = inputs[name].abs()  # A zero does not move, since many a convention sits there.
    weights = torch.rand(sizes.shape, generator=torch.Generator().manual_seed(0), dtype=sizes.dtype)
    if not error(sizes * weights):
        return None
    shift = torch.zeros(sizes.numel(), dtype=sizes.dtype)
    for position in sizes.flatten().nonzero().flatten()[:_MOST_ELEMENTS].tolist():
        direction = torch.zeros_like(shift)
        direction[position] = size = sizes.flatten()[position]
        shift[position] = error(direction.view(sizes.shape)) / size
    return shift.view(sizes.shape).numpy()


def corrections(
    compute: Callable[..., Sequence[torch.Tensor]],
    tensors: Tensors,
    seeds: Tensors,
    names: Sequence[str],
) -> dict[str, Array]:
    """What must be added to the gradients of these inputs, where the differences plainly say so."""
    inputs = {k: t.double() if t.is_floating_point() else t for k, t in tensors.items()}

    def loss(given: Tensors) -> torch.Tensor:
        results = compute(*(own.clone() for own in given.values()))
        outputs = {output_name(number): own for number, own in enumerate(results, 1)}
        if any(outputs[name].dtype != torch.float64 for name in seeds):
            raise TypeError("a narrow result is a staircase")
        if any((outputs[name].abs() > _LARGEST).any() for name in seeds):
            raise ValueError("a staircase of large results looks like a slope")
        return torch.stack([(outputs[name] * own).sum() for name, own in seeds.items()]).sum()

    found = {}
    for name in names if seeds else ():
        with suppress(Exception):  # PyTorch may refuse a moved input.
            leaf = inputs[name].clone().requires_grad_()
            (gradient,) = torch.autograd.grad(loss({**inputs, name: leaf}), leaf)
            if (shift := _shift(loss, inputs, name, gradient.to_dense())) is not None:
                found[f"grad_{name}"] = shift
    return found
