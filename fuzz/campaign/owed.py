"""What a run owes the user's own kernels, and cases for the parts that chance has not reached."""

from collections.abc import Iterator
from dataclasses import replace

from ulpfuzz.generation.batch import Batch, Origin
from ulpfuzz.generation.kernels import Kernels
from ulpfuzz.generation.stream import Stream
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.workers.runner import Runner

from .tally import GRADIENTS, Part

_TRIES = 128
"""A kernel that takes one case in twenty refuses this many in a row once in 700 runs."""


def owed(runner: Runner, stream: Stream, kernels: Kernels) -> set[Part]:
    """The forward and backward passes that the run can draw for, whether or not it has them."""
    name, own = runner.backend.name, runner.description.kernels
    cells = [cell for cell in kernels.cells if cell[0] in own] if own else stream.cells
    backward = {(name, op, GRADIENTS) for op, dtype in cells if DTYPES[dtype].has_gradient}
    return backward | {(name, op, "output") for op, _ in cells}


def batches_for(op: str, part: str, stream: Stream, kernels: Kernels) -> Iterator[Batch]:
    """Cases that ask for this part."""
    if kernels.cells:
        for number in range(_TRIES):
            yield from (replace(own, origin=Origin.OWED) for own in kernels.batches(number))
        return
    backward = part == GRADIENTS or part.startswith("grad_")
    cells = [cell for cell in stream.cells if cell[0] == op]
    cells = [cell for cell in cells if DTYPES[cell[1]].has_gradient or not backward]
    for number in range(_TRIES if cells else 0):
        rng = stream.random(f"{op} {part}", number)
        case = stream.draw(rng, stream.cell(rng, cells))
        case = edits.with_gradients(case) if backward else case
        if part == GRADIENTS or part in case.outputs:
            yield Batch([edits.with_normal_values(case, number) or case], Origin.OWED)
