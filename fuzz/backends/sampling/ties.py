"""Where an op has several right results: ties, kinks, two writes to one place, and wild casts.

Each run decides them in its own way, so that all the right results lie within the runs' spread.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..own.aten import Call, tensors_in
from .noise import Noise
from .shadows import is_rounded, parts
from .steps import OVERWRITING, Kind, in_backward, picks_a_side

Directions = Callable[[torch.Tensor], torch.Tensor]
"""For each element of a tensor, which way a run moves it off a tie, and how far."""

_NUDGE, _LEAST = 2.0**-50, 2.0**-600
_RANDOM_NUDGES = 2**12
_VECTORS = {"_linalg_eigh": 1, "_linalg_svd": 0}
"""Which result has them as its columns."""


def rising(like: torch.Tensor) -> torch.Tensor:
    """Takes the upper side of each kink, and the last of equals."""
    return torch.arange(1, like.numel() + 1, dtype=torch.float64, device="cpu").view(like.shape)


def falling(like: torch.Tensor) -> torch.Tensor:
    return -rising(like)


def at_random(noise: Noise, like: torch.Tensor) -> torch.Tensor:
    return noise.uniform(like) * _RANDOM_NUDGES


def _nudged(values: torch.Tensor, directions: Directions) -> torch.Tensor:
    """By so little that only a tie, or a value exactly on a kink, can tell."""
    return values + values.abs().nan_to_num_(0, 0).mul_(_NUDGE).add_(_LEAST).mul_(
        directions(values)
    )


def _commonest(wide: Call, directions: Directions) -> tuple[torch.Tensor, torch.Tensor]:
    """The least or the greatest of the commonest values, at any of its places."""
    values, dim = wide.arguments["self"], wide.arguments["dim"]
    turned = values.double() * directions(torch.empty(())).sign()
    tied = turned == turned.mode(dim, True).values
    index = directions(values).where(tied, -torch.inf).argmax(dim, keepdim=True)
    index = index.where(tied.any(dim, keepdim=True), values.mode(dim, True).indices)  # At a NaN.
    found = values.gather(dim, index), index
    return found if wide.arguments["keepdim"] else (found[0].squeeze(dim), index.squeeze(dim))


def _chosen(wide: Call, result: Any, directions: Directions) -> Any:
    if wide.name == "mode":
        return _commonest(wide, directions) if result[0].numel() else result
    other = wide.run(changes={"self": _nudged(wide.arguments["self"].double(), directions)})
    if not isinstance(result, tuple):
        return other
    chosen = *result[:-1], other[-1]
    if wide.arguments.get("sorted", True) or not result[0].ndim:
        return chosen
    shift = int(directions(torch.empty(2))[0])  # A `topk` that is not sorted has any order.
    return tuple(own.roll(shift, wide.arguments["dim"]) for own in chosen)


def _writes(wide: Call) -> tuple[torch.Tensor, torch.Tensor]:
    """The flat place of each write, and what is written there."""
    own = wide.arguments
    every = torch.arange(own["self"].numel()).view(own["self"].shape)
    if wide.name == "index_put":
        places = torch.ops.aten.index(every, own["indices"])
        return places, own["values"].expand(places.shape)
    if wide.name == "scatter":
        places, values = every.gather(own["dim"], own["index"]), own["src"]
        return places, values[tuple(map(slice, places.shape))] if values.ndim else values
    if wide.name == "put":
        return every.take(own["index"]), own["source"]
    return every.index_select(own["dim"], own["index"]), own["source"]


def _overwritten(wide: Call, result: torch.Tensor, directions: Directions) -> torch.Tensor:
    """Each place gets the greatest of its writes, or the least."""
    places, values = _writes(wide)
    if not places.numel() or places.flatten().bincount().max() == 1:
        return result
    rows = parts(result).reshape(result.numel(), -1)
    values = parts(values.resolve_conj()).reshape(places.numel(), -1)
    side = "amax" if directions(torch.empty(())) > 0 else "amin"
    index = places.reshape(-1, 1).expand(values.shape)
    rows = rows.scatter_reduce(0, index, values, side, include_self=False)
    return (torch.view_as_complex(rows) if result.is_complex() else rows).view(result.shape)


def _one_of_each(tied: torch.Tensor, wide: Call, directions: Directions) -> torch.Tensor:
    """Of the elements that equal their maximum, one may get all of its gradient."""
    peak = min(wide.operands, key=torch.numel)
    shape = (1,) * (tied.ndim - peak.ndim) + tuple(peak.shape)
    axes = [axis for axis, size in enumerate(shape) if size != tied.shape[axis]]
    if not axes or not tied.any():
        return tied
    ranks = directions(tied).where(tied, -torch.inf)
    return tied & (ranks == ranks.amax(axes, keepdim=True))


def mark_kinks(operand: torch.Tensor, result: torch.Tensor) -> None:
    """ReLU's backward pass sees only its result, so a zero that was exactly 0 becomes -0."""
    result.masked_fill_(operand == 0, -0.0)


def signed_as_usual(call: Call, result: Any) -> Any:
    """Eigenvectors and singular vectors, with the signs that the reference's own dtype gives."""
    if (position := _VECTORS.get(call.name)) is None or not result[position].numel():
        return result
    vectors, usual = result[position], call.run()[position].to(result[position])
    signs = (vectors.conj() * usual).sum(-2, keepdim=True).sgn()
    signs = signs.where(signs != 0, 1)
    if call.name == "_linalg_eigh":
        return result[0], vectors * signs
    rows = result[2].clone()
    shared = result[1].shape[-1]
    rows[..., :shared, :] *= signs[..., :shared].mH
    return vectors * signs, result[1], rows


def decided(wide: Call, kind: Kind, result: Any, directions: Directions) -> Any:
    """The result of a call in float64, with whatever it leaves open decided anew."""
    operand = wide.arguments.get("self")
    if wide.name in OVERWRITING and kind == Kind.MOVE and "value" not in wide.arguments:
        return _overwritten(wide, result, directions)
    if not isinstance(operand, torch.Tensor) or operand.is_complex():
        return result
    if not operand.is_floating_point():
        has_indices = kind == Kind.CHOICE and isinstance(result, tuple)
        return _chosen(wide, result, directions) if has_indices else result
    if kind == Kind.CHOICE and not is_rounded(tensors_in(result)[-1]):
        return _chosen(wide, result, directions)
    if wide.name == "_to_copy" and not is_rounded(result) and result.dtype != torch.bool:
        limits = torch.iinfo(result.dtype)
        anything = torch.where(directions(operand) > 0, limits.max, limits.min).to(result.dtype)
        return result.where((operand > limits.min - 1.0) & (operand < limits.max + 1.0), anything)
    if in_backward() and picks_a_side(wide):
        moved = _nudged(operand, directions)
        if wide.name == "threshold_backward":
            moved = moved.where(operand.signbit() | (operand != 0), operand)
        return wide.run(changes={"self": moved})
    if in_backward() and wide.name == "eq":
        return _one_of_each(result, wide, directions)
    return result
