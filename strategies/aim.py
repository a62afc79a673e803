"""What a library takes, so that some draws can be aimed inside it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .case import Case

CHANNELS = (1, 2, 3, 4, 7, 8, 8, 9, 15, 16, 16, 17, 24, 31, 32, 32, 33, 48, 64)
"""Around the widths of vectors and blocks, by which a library chooses its kernel."""


def _as_it_is(case: "Case") -> "Case":
    return case


@dataclass(frozen=True)
class Aim:
    ops: Collection[str]
    dtypes: Collection[str]
    turns: int = 1
    """Of the aimed draws, beside those of other libraries."""
    batches: tuple[int, ...] = (1, 2, 2, 3)
    gradients: int = 70
    """The percentage of its cases that have them."""
    plain_windows: bool = False
    """Whether it takes a convolution only without dilation, and with padding inside the kernel."""
    fit: "Callable[[Case], Case | None]" = field(default=_as_it_is)
    """Brings a drawn case inside what it takes, or gives None."""
