"""Samples that OpInfo lacks: recurrent cells and layers, and a CTC loss that cuDNN takes."""

from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

import torch
from torch.testing._internal.common_dtype import floating_types_and
from torch.testing._internal.opinfo.core import OpInfo, SampleInput

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
_SIZES = (1, 2, 3, 5, 8, 17)


def _rng() -> Random:
    return Random(int(torch.randint(1 << 30, ())))


def _recurrent(op: Any, device: str, dtype: torch.dtype, requires_grad: bool) -> Iterator[Any]:
    def new(*shape: int) -> torch.Tensor:
        return (torch.randn(shape) / 2).to(dtype).requires_grad_(requires_grad)

    rng, kind = _rng(), op.name.removesuffix("_cell")
    steps, batch, width, hidden = (rng.choice(own) for own in (_SIZES[:4], *[_SIZES] * 3))
    layers, directions, biased = rng.choice((1, 1, 2)), rng.choice((1, 1, 2)), rng.random() < 0.7

    def weights(width: int) -> list[torch.Tensor]:
        rows = _GATES[kind] * hidden
        return [new(rows, width), new(rows, hidden), *(new(rows) for _ in range(2 * biased))]

    def state(*shape: int) -> Any:
        return [new(*shape), new(*shape)] if kind == "lstm" else new(*shape)

    if kind != op.name:
        yield SampleInput(new(batch, width), state(batch, hidden), *weights(width))
        return
    widths = [width] * directions + [hidden * directions] * directions * (layers - 1)
    flat = [tensor for own in widths for tensor in weights(own)]
    first = rng.random() < 0.5
    input = new(batch, steps, width) if first else new(steps, batch, width)
    flags = biased, layers, 0.0, True, directions == 2, first
    yield SampleInput(input, state(layers * directions, batch, hidden), flat, *flags)


def _ctc(op: Any, device: str, dtype: torch.dtype, requires_grad: bool) -> Iterator[Any]:
    """cuDNN needs the targets in one row of int32, and every sequence at its full length."""
    rng, whole = _rng(), partial(torch.tensor, dtype=torch.int32)
    steps, batch, classes = rng.randint(6, 20), rng.randint(1, 4), rng.randint(2, 9)
    lengths = [rng.randint(1, steps // 2) for _ in range(batch)]
    targets = [rng.randrange(1, classes) for _ in range(sum(lengths))]
    scores = torch.randn(steps, batch, classes, dtype=dtype).log_softmax(-1)
    given = whole(targets), whole([steps] * batch), whole(lengths)
    yield SampleInput(scores.requires_grad_(requires_grad), *given)


def further_ops(ctc: Any) -> list[Any]:
    """`ctc` is OpInfo's own entry for that loss."""
    dtypes = floating_types_and(torch.float16, torch.bfloat16)
    names = [name + suffix for name in _GATES for suffix in ("", "_cell")]
    ops = [
        OpInfo(k, dtypes=dtypes, sample_inputs_func=_recurrent, supports_out=False) for k in names
    ]
    same = {"dtypes": ctc.dtypes, "gradcheck_wrapper": ctc.gradcheck_wrapper, "supports_out": False}
    return [*ops, OpInfo(ctc.name, sample_inputs_func=_ctc, **same)]
