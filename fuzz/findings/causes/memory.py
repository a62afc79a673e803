"""The cause by which a result holds whatever its memory held before."""

from collections.abc import Iterator

import numpy as np

from .cause import Hypothesis
from .trial import Trial


def unwritten_output(trial: Trial) -> Iterator[Hypothesis]:
    """The result follows what new memory is filled with."""

    def unchanged(own: Trial | None, other: Trial | None) -> bool:
        if own is None or other is None:
            return True
        first, second = (run.errors.actual[trial.failing] for run in (own, other))
        return np.array_equal(first, second, equal_nan=True)

    def confirm() -> str | None:
        assert zeroed is not None
        if not (
            unchanged(trial, trial.on_memory("junk")) and unchanged(zeroed, trial.on_memory("zero"))
        ):
            return None
        if zeroed.errors.actual[trial.failing].any():
            return "It reads memory that it has not written: the result follows what that held."
        return "Part of the result is never written: it follows what its memory held before."

    zeroed = trial.on_memory("zero") if trial.runner.backend.fills else None
    if not unchanged(trial, zeroed):
        yield Hypothesis(confirm)
