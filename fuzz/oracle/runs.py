"""The numbered runs that the sampled judge asks for. docs/internals/budget.md has each."""

from collections.abc import Callable, Mapping, Sequence

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array

EAGER = -1
"""A user's reference as PyTorch runs it."""
EXACT = 0
"""In float64, without noise."""
TIES = (1, 2)
"""The same, with every tie and every exact kink decided one way, and then the other."""
NOISY = range(3, 15)
MORE_NOISY = range(15, 39)
"""These confirm an alarm, since a dozen runs can miss a rare event."""

Run = Mapping[str, Array]
"""Each output by name, in float64 or int64. It is empty if the reference raised."""
Sampler = Callable[[Case, frozenset[str], Sequence[int]], list[Run]]
"""Makes some runs of a case's reference, for a backend with these traits."""
