"""Where a dense tensor's elements lie in memory."""

from collections.abc import Sequence

from .choices import Choices
from .dtypes import Shape

JUNK = 113
"""What the gaps between strided elements hold. Exact in every dtype, and easy to spot."""

KINDS = ("contiguous", "sliced", "channels_last", "permuted", "offset", "broadcast", "irregular")
"""From the plainest."""

Layout = tuple[Shape, int]
"""Strides and an offset."""


def in_order(shape: Shape, order: Sequence[int], step: int = 1, gap: int = 0) -> Shape:
    """Strides for axes laid out in `order`, outermost first.

    Neighbours in the innermost axis are `step` apart, and `gap` elements follow each run of it.
    """
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = step
        step, gap = step * max(shape[axis], 1) + gap, 0
    return tuple(strides)


def contiguous(shape: Shape, step: int = 1) -> Shape:
    return in_order(shape, range(len(shape)), step)


def channels_last(shape: Shape) -> Shape:
    return in_order(shape, (0, *range(2, len(shape)), 1))


def memory_order(shape: Shape, strides: Shape) -> list[int]:
    """The axes from outermost to innermost."""
    return sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] <= 1))


def span(shape: Shape, strides: Shape) -> int:
    """How many elements of memory lie from the first element to the last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def distinct_shape(shape: Shape, strides: Shape) -> Shape:
    """The shape with each broadcast axis cut to one element."""
    return tuple(min(n, 1) if s == 0 else n for n, s in zip(shape, strides, strict=True))


def overlaps(shape: Shape, strides: Shape) -> bool:
    """Whether axes interleave, which may put two elements at one address. Broadcasts do not."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride:
            if stride <= reach:
                return 0 not in shape
            reach += (size - 1) * stride
    return False


def kind(shape: Shape, strides: Shape, offset: int) -> str:
    if distinct_shape(shape, strides) != shape:
        return "broadcast"
    if strides == contiguous(shape):
        return "offset" if offset else "contiguous"
    if len(shape) >= 3 and strides == channels_last(shape):
        return "channels_last"
    order = memory_order(shape, strides)
    if strides == in_order(shape, order):
        return "permuted"
    gapped = span(shape, strides) > span(shape, contiguous(shape))
    return "sliced" if gapped and list(strides) == sorted(strides, reverse=True) else "irregular"


def refit(shape: Shape, strides: Shape, new_shape: Shape) -> Shape:
    """Strides for `new_shape` with the same order of axes, gaps and broadcasts."""
    result = list(strides)
    packed = new_packed = 1
    for axis in reversed(memory_order(shape, strides)):
        if strides[axis] == 0 or (shape[axis] <= 1 >= new_shape[axis] and strides[axis] != packed):
            continue
        result[axis] = new_packed + max(strides[axis] - packed, 0)
        packed = strides[axis] * max(shape[axis], 1)
        new_packed = result[axis] * max(new_shape[axis], 1)
    return tuple(result)


def draw_layout(draw: Choices, shape: Shape, unusual: bool = False) -> Layout:
    """Unless `unusual` is asked for, about half are contiguous."""
    rank, plain = len(shape), contiguous(shape)
    idle = ("contiguous", *(("channels_last", "permuted") if rank < 2 else ())) if unusual else ()
    choice = draw.weighted({kind: w for kind, w in _WEIGHTS.items() if kind not in idle})
    if choice == "channels_last" and rank >= 3:
        return channels_last(shape), 0
    if choice in ("channels_last", "permuted") and rank >= 2:
        return in_order(shape, draw.permutation(rank)), 0
    if choice == "sliced":
        order = draw.permutation(rank) if draw.chance(25) else range(rank)
        step, gap = draw.pick(((2, 0), (1, 1), (3, 0), (1, 5)))
        return in_order(shape, order, 2 if rank == 1 and gap else step, gap), draw.integer(0, 1)
    if choice == "offset":
        return plain, draw.integer(1, 7)
    if choice == "broadcast" and rank:
        axis = draw.integer(0, rank - 1)
        strides = contiguous((*shape[:axis], 1, *shape[axis + 1 :]))
        return (*strides[:axis], 0, *strides[axis + 1 :]), 0
    if choice == "irregular":
        base = channels_last(shape) if rank >= 3 and draw.chance(50) else plain
        pairs = zip(shape, base, strict=True)
        return tuple(draw.pick((1, 7, 1000)) if n == 1 else s for n, s in pairs), 0
    return plain, 0


_WEIGHTS = {
    "contiguous": 44,
    "channels_last": 22,
    "permuted": 8,
    "sliced": 13,
    "offset": 4,
    "broadcast": 5,
    "irregular": 4,
}
