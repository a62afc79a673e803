"""Why a reference could not be judged: the step at which its runs come apart."""

import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from ulpfuzz.oracle.runs import EXACT, NOISY
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import described

from ..own.aten import Call
from .runs import Function, sampled
from .shadows import parts
from .steps import in_backward

_WATCHED = 1024
"""Elements of each step."""
_DOUBTFUL = 1 / 4
"""Of the size of a step's values."""
_RUNS = 3


class _Step(NamedTuple):
    name: str
    place: str
    values: torch.Tensor


def _place() -> str:
    """The innermost line of the user's own code."""
    if in_backward():
        return " in the backward pass"
    for frame, line in traceback.walk_stack(None):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("torch", "ulpfuzz", "contextlib"):
            return f" at {Path(frame.f_code.co_filename).name}:{line}"
    return ""


def _record(function: Function, case: Case, number: int, steps: list[_Step]) -> None:
    def note(call: Call, values: torch.Tensor) -> None:
        flat = parts(values.to_dense().resolve_conj()).flatten()
        if call.operands and "empty" not in call.name:
            some = flat[:: len(flat) // _WATCHED | 1].to(torch.float64, copy=True)
            steps.append(_Step(call.name, _place(), some))

    sampled(function, case, frozenset(case.traits), number, note)


def _doubts(exact: list[_Step], noisy: list[_Step]) -> Iterator[float]:
    for position, ours in enumerate(exact):
        theirs = noisy[position] if position < len(noisy) else None
        if theirs is None or (ours.name, ours.values.shape) != (theirs.name, theirs.values.shape):
            yield _DOUBTFUL
            continue
        apart = (ours.values - theirs.values).nan_to_num(torch.inf).where(ours.values.isfinite(), 0)
        size = float(ours.values.nan_to_num(0, 0, 0).norm())
        yield min(float(apart.norm()) / size, _DOUBTFUL) if size else 0


def why_in_doubt(function: Function, case: Case) -> str:
    """Names the first step that rounding moves by much of its size, or else the one moved most."""
    exact: list[_Step] = []
    try:
        _record(function, case, EXACT, exact)
    except Exception as error:
        return f"in float64, the reference raised {described(error)}"
    worst = [0.0] * len(exact)
    for number in NOISY[:_RUNS]:
        noisy: list[_Step] = []
        with suppress(Exception):
            _record(function, case, number, noisy)
        worst = list(map(max, worst, _doubts(exact, noisy)))
    reason = "there, the reference's own rounding could give almost any result"
    if not any(worst):
        return reason
    step = exact[position := worst.index(max(worst))]
    return (
        f"{reason}. The doubt grew at step {position + 1} of {len(exact)}, {step.name}{step.place}"
    )
