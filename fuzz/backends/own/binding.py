"""Giving a module's parameters and buffers other values for the length of one call."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import torch

from .state import Held


@contextmanager
def bound(values: Mapping[Held, torch.Tensor], wanted: Collection[Held]) -> Iterator[None]:
    """Each tensor stays the same object, so wrappers, closures and compiled code all see the new
    values. Only those that are `wanted` require a gradient. Afterwards all is as it was.
    """
    before = {own: (own.tensor.data, own.tensor.grad, own.tensor.requires_grad) for own in values}
    try:
        for own, new in values.items():
            own.tensor.grad = None
            own.tensor.requires_grad_(False).data = new
            own.tensor.requires_grad_(own in wanted)
        yield
    finally:
        for own, (data, grad, requires_grad) in before.items():
            own.tensor.grad = None
            own.tensor.requires_grad_(False).data = data
            own.tensor.requires_grad_(requires_grad).grad = grad
            if own.owner is not None:
                setattr(own.owner, own.attribute, own.tensor)


def current(held: Held) -> torch.Tensor:
    """A module may have put another tensor in a buffer's place."""
    found = held.tensor if held.owner is None else getattr(held.owner, held.attribute)
    return held.tensor if found is None else found
