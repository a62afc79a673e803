"""Shorter chains, for shrinking."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.oracle.expected import arithmetic_for, evaluate
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.ops.chain import chain_name
from ulpfuzz.strategies.tensor import Tensor


def _of_steps(case: Case, kept: Sequence[int], start: Tensor | None = None) -> Case:
    """The chain of these steps. `start` stands for what the first of them was fed."""
    inputs: dict[str, Tensor] = {}
    params: dict[str, object] = {}
    links = []
    for position, number in enumerate(kept):
        step, own, suffix = (
            case.spec.steps[number],
            case.steps[number],
            f"_{position + 1}" * bool(position),
        )
        tensors = {name: tensor for name, tensor in own.inputs.items() if name != step.link}
        if step.link and start and not position:
            tensors[step.link] = start
        inputs |= {name + suffix: tensor for name, tensor in tensors.items()}
        params |= {name + suffix: value for name, value in own.params.items()}
        links.append((step.op, step.link if position else None))
    return replace(case, op=chain_name(links), inputs=inputs, params=params)


def _output(case: Case) -> Tensor:
    with np.errstate(all="ignore"):
        result = evaluate(case, arithmetic_for(case, ()))["output"]
        assert isinstance(result, Bounded)
        shape, dtype = case.outputs["output"]
        return Tensor(dtype, shape, result.value)


def shorter(case: Case) -> Iterator[Case]:
    """Each run of its steps, from the shortest; then the chain without each inner step."""
    count = len(case.spec.steps)
    for length in range(1, count):
        for first in range(count - length + 1):
            start = _output(_of_steps(case, range(first))) if first else None
            yield _of_steps(case, range(first, first + length), start)
    for gone in range(1, count - 1):
        with suppress(CaseError):
            yield _of_steps(case, [number for number in range(count) if number != gone])
