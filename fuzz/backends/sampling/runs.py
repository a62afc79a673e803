"""Whole runs of a function, by the numbers of `oracle/runs.py`."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

import torch

from ulpfuzz.arithmetic.traits import OF_FLOAT8
from ulpfuzz.oracle.runs import EAGER, Run
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, FLOAT8, Array

from .mode import Sampling, Watcher
from .shadows import is_rounded

Function = Callable[[AbstractContextManager[None]], Mapping[str, torch.Tensor]]
"""Builds a case's tensors, computes its outputs within this context, and returns them."""


def _array(tensor: torch.Tensor) -> Array:
    return (
        tensor.detach()
        .to("cpu", torch.float64 if is_rounded(tensor) else torch.int64)
        .numpy(force=True)
    )


def sampled(
    function: Function,
    case: Case,
    traits: frozenset[str],
    number: int,
    watcher: Watcher | None = None,
) -> Run:
    narrow = [DTYPES[own.dtype] for own in case.inputs.values() if DTYPES[own.dtype].narrow]
    tile = min(narrow, key=lambda dtype: dtype.precision, default=None) if case.traced else None
    traits |= {OF_FLOAT8 for own in case.inputs.values() if own.dtype in FLOAT8}
    mode = Sampling(number, traits, getattr(torch, tile.name) if tile else None, watcher)
    with warnings.catch_warnings(action="ignore"):
        results = function(mode.running())
    return {name: _array(mode.shadows.of(tensor.detach())) for name, tensor in results.items()}


def run_of(function: Function, case: Case, traits: frozenset[str], number: int) -> Run:
    """A run may raise where the reference does not, as when its noise makes a matrix singular."""
    try:
        if number == EAGER:
            return {name: _array(tensor) for name, tensor in function(nullcontext()).items()}
        return sampled(function, case, traits, number)
    except Exception:
        return {}


def graph_runs(
    source: str,
    arguments: Mapping[str, Array],
    case: Case,
    traits: frozenset[str],
    numbers: list[int],
) -> list[Run]:
    """Of a program of the `aten` backend. A worker calls this."""
    namespace: dict[str, Callable[..., Mapping[str, torch.Tensor]]] = {}
    exec(source, namespace)

    def function(mode: AbstractContextManager[None]) -> Mapping[str, torch.Tensor]:
        with mode:
            return namespace["run"](**arguments)

    return [run_of(function, case, traits, number) for number in numbers]
