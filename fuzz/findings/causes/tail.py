"""A loop over whole blocks that leaves the remainder out."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case

from .cause import Hypothesis
from .trial import Trial

_WHOLE = 256
"""A length that every block up to this size divides."""
_MOST_WORK, _MOST_SLOW_WORK = 1 << 18, 1 << 12
"""The second is for sampled runs and for tangents, whose references take far longer."""
_SWAMPED = 16
_MARKS = (4, -0.25)
"""Beside values near 1, each changes a sum, and one changes a maximum or a minimum."""


def _resized(case: Case, position: int, size: int) -> Case | None:
    growth = size / max(edits.dimensions(case)[position].size, 1)
    most = _MOST_SLOW_WORK if case.snippet or case.tangents else _MOST_WORK
    affordable = growth <= 2 or case.work * growth <= most
    return edits.resized(case, position, size) if affordable else None


def _marked(trial: Trial, case: Case, position: int, tail: int, count: int = 1) -> list[Trial]:
    """Runs of 256 + `tail` elements that differ only in the last `count`."""
    if (long := _resized(case, position, size := _WHOLE + tail)) is None:
        return []
    rng, (name, axis, inner) = np.random.default_rng(0), edits.dimensions(long)[position].places[0]
    values = {k: rng.uniform(0.75, 1.25, t.shape) for k, t in long.operands.items()}
    if name not in values:
        return []
    last = np.arange(long.inputs[name].shape[axis]) // inner % size >= size - count
    last = np.expand_dims(last, tuple(range(1, values[name].ndim - axis)))
    marked = (values | {name: np.where(last, mark, values[name])} for mark in _MARKS)
    return list(filter(None, (trial.run(edits.with_numbers(long, own)) for own in marked)))


def _fails(runs: list[Trial]) -> bool:
    return any(run.fails for run in runs)


def _unread(runs: list[Trial]) -> bool:
    """Whether the marks are passed through as they are, or change nothing where they should."""
    if len(runs) != len(_MARKS):
        return False
    if all((run.actual == mark).all() for run, mark in zip(runs, _MARKS, strict=True)):
        return _fails(runs)  # An average of marks is the mark, and rightly.
    a, b = (run.errors for run in runs)
    # The control: stray values that swamp the result would hide the marks too.
    if np.abs(a.actual).max() > _SWAMPED * max(np.abs(a.exact).max(), np.abs(b.exact).max(), 1):
        return False
    return bool(((a.actual == b.actual) & (np.abs(a.exact - b.exact) > a.budget + b.budget)).any())


def _confirm(trial: Trial, position: int) -> str | None:
    # Where the loop is over all elements, any other axis would move the end of the blocks.
    thin = trial.case
    for other in range(len(edits.dimensions(thin))):
        if other != position and len(edits.dimensions(thin)) == len(edits.dimensions(trial.case)):
            thin = edits.resized(thin, other, 1) or thin
    for case in dict.fromkeys((thin, trial.case)):
        if position >= len(edits.dimensions(case)):
            continue
        runs = partial(_marked, trial, case, position)
        if not _fails(runs(1)) or _fails(runs(_WHOLE)):
            continue
        block = next(2**power for power in range(1, 9) if not _fails(runs(2**power)))
        if (
            _fails(runs(block + 1))
            and not _fails(runs(3 * block))
            and _unread(runs(block - 1, block - 1))
        ):
            what = "terms" if edits.dimensions(case)[position].reduced else "elements"
            return (
                f"The last n mod {block} {what} are left out: it is right where {block} divides n,"
                " and otherwise does not depend on them."
            )
    return None


def dropped_tail(trial: Trial) -> Iterator[Hypothesis]:
    """It is right where a power of two B divides n, and else ignores the last n mod B terms."""
    for position, dimension in enumerate(edits.dimensions(trial.case)):
        whole = -(-dimension.size // _WHOLE) * _WHOLE
        if whole != dimension.size and trial.passes(_resized(trial.case, position, whole)):
            yield Hypothesis(partial(_confirm, trial, position))
