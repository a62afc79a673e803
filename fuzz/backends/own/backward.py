"""Autograd's graph behind some outputs, and the gradients that it gives."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch


def nodes_behind(results: Iterable[object]) -> set[Any]:
    tensors = (own for own in results if isinstance(own, torch.Tensor) and own.requires_grad)
    waiting: list[Any] = [torch.autograd.graph.get_gradient_edge(tensor).node for tensor in tensors]
    found = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
    return found


def gradients(
    outputs: Sequence[torch.Tensor], leaves: Sequence[torch.Tensor], seeds: Sequence[torch.Tensor]
) -> list[torch.Tensor | None]:
    """Dense, and zero where a backward pass gives nothing. None for a leaf that is not used."""
    nodes = nodes_behind(outputs)
    used = [node.variable for node in nodes if hasattr(node, "variable")]
    found: Sequence[torch.Tensor | None] = [None] * len(leaves)
    if any("CheckpointFunction" in node.name() for node in nodes):
        found = _by_accumulating(outputs, leaves, seeds, used)
    elif outputs:
        found = torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)
    reached = set(map(id, used))
    return [
        own.to_dense()
        if own is not None
        else torch.zeros_like(leaf)
        if id(leaf) in reached
        else None
        for leaf, own in zip(leaves, found, strict=True)
    ]


def _by_accumulating(
    outputs: Sequence[torch.Tensor],
    leaves: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor],
    used: Sequence[torch.Tensor],
) -> list[torch.Tensor | None]:
    """Reentrant checkpointing works only in a backward pass that writes each `.grad`."""
    before = [(leaf, leaf.grad) for leaf in used]
    try:
        for leaf in used:
            leaf.grad = None
        torch.autograd.backward(outputs, seeds)
        return [leaf.grad for leaf in leaves]
    finally:
        for leaf, grad in before:
            leaf.grad = grad
