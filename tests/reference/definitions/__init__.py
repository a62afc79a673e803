"""Each op's textbook definition, one element at a time, over arrays of mpmath numbers.

A definition returns its output's elements in row-major order, or a dict of outputs. One that has a
parameter called `shape` is given the output's shape.
"""

from . import elementwise, index, linalg, loss, norm, reduce, resample, windows

FAMILIES = elementwise, index, linalg, loss, norm, reduce, resample, windows
DEFINITIONS = {op: own for family in FAMILIES for op, own in family.DEFINITIONS.items()}
DIFFERENTIATED = DEFINITIONS | {"embedding": index.damped_embedding}
"""The function whose derivative is the op's gradient."""
