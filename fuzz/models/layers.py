"""The calls that a model makes: with their real values to judge, or as configs to keep."""

import math
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from ulpfuzz.backends.network import Call, Network
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, portable
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.strategies.values import Recipe

from .inputs import Input, arrays, bind
from .loading import in_worker

_KEPT_VALUES = 4
"""A tensor this small is a constant, such as an exponent, and a harvested case keeps it."""


def _record(build: Callable[[], Network], inputs: Sequence[Input], path: str) -> None:
    network = build()
    with open(path, "wb") as file:
        network.capture(arrays(bind(inputs, network)), partial(pickle.dump, file=file, protocol=5))


def _read(file: IO[bytes], network: str, max_elements: int) -> Iterator[Call]:
    while True:
        try:
            call: Call = pickle.load(file)
        except EOFError:
            return
        try:
            if call.case:
                call.case.check_size(max_elements)
            yield replace(call, case=call.case and replace(call.case, network=network))
        except CaseError as error:
            yield replace(call, case=None, reason=str(error), computed=None)


@contextmanager
def captured(
    model: str, network: str, inputs: Sequence[Input], max_elements: int, memory_gib: float
) -> Iterator[Iterator[Call]]:
    """The calls wait on disk, so that only one is in memory at a time."""
    with tempfile.TemporaryDirectory() as folder:
        in_worker(_record, model, inputs, str(path := Path(folder, "calls")), memory_gib=memory_gib)
        with path.open("rb") as file:
            yield _read(file, network, max_elements)


def _recipe(case: Case, name: str, seed: int) -> Tensor:
    tensor = case.inputs[name]
    if name in case.indexes:
        return replace(tensor, data=Recipe("uniform", seed, case.indexes[name] - 0.51))
    if tensor.size <= _KEPT_VALUES:
        return replace(tensor, data=tensor.array)
    values = portable(tensor.array).astype(np.float64)
    with np.errstate(over="ignore"):
        size = math.sqrt(np.square(values[np.abs(values) < 1e15]).sum() / tensor.size)
    scale = float(f"{size:.2g}") if size and DTYPES[tensor.dtype].floating else 1.0
    positive = bool((values > 0).all())
    absolute = not positive and (name in case.spec.non_negative or bool((values >= 0).all()))
    return replace(
        tensor, data=Recipe("positive" if positive else "normal", seed, scale, absolute=absolute)
    )


def without_values(case: Case) -> Case:
    """The config, on recipes of the same scale and sign. None of the model's weights remain."""
    recipes = {name: _recipe(case, name, seed) for seed, name in enumerate(case.inputs)}
    return case.with_tensors(recipes).with_valid_values()
