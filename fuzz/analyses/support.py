"""Measuring which backends run an op, in which dtypes and storages."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ulpfuzz.backends.base import SPARSE_KERNEL, Program
from ulpfuzz.generation.stream import Stream
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import with_values
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.storage import FORMATS, Storage
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.workers.runner import Runner

_DRAWS = 120
_TRIED = 40
_LARGEST = 600


def _samples(op: str, dtype: str) -> list[Case]:
    """Small, dense, contiguous cases, from the plainest."""
    stream, found = Stream(0, [op], [dtype]), []
    for case in (stream.config(number, 1)[0] for number in range(_DRAWS)):
        if case.size <= _LARGEST and all(tensor.size for tensor in case.inputs.values()):
            plain = {name: Tensor(t.dtype, t.shape, t.data) for name, t in case.inputs.items()}
            found.append(with_values(Case(op, plain, case.params), "positive", 0))
    found.sort(key=lambda case: (len(case.changed_params), len(case.inputs)))
    if found and "bias" in found[0].inputs:  # Adding it may be all that a backend composes.
        bare = {name: tensor for name, tensor in found[0].inputs.items() if name != "bias"}
        found.insert(0, Case(op, bare, found[0].params))
    return found


def _programs(runner: Runner, cases: Iterator[Case | None]) -> Iterator[Program]:
    for case in itertools.islice(filter(None, cases), _TRIED):
        yield from (run.program for run in runner.execute(case) if run.outputs and run.program)


def _sparse(cases: Sequence[Case], format: str) -> Iterator[Case | None]:
    for case in [case for case in cases if min(len(t.shape) for t in case.inputs.values()) < 3][:8]:
        for name in case.spec.sparse_inputs:
            yield edits.with_tensor(case, name, storage=Storage(format))


def support(op: str, runners: Sequence[Runner]) -> dict[str, dict[str, Any]]:
    """By backend, for those that run any of some drawn cases."""
    samples, result = {dtype: _samples(op, dtype) for dtype in OPS[op].dtypes}, {}
    cases = samples.get("float32", [])
    for runner in runners:
        ran = {dtype: next(_programs(runner, iter(own)), None) for dtype, own in samples.items()}
        if any(ran.values()):
            result[runner.backend.name] = {
                "dtypes": [dtype for dtype, program in ran.items() if program],
                "sparse": [
                    format
                    for format in FORMATS[1:]
                    if any(
                        p.storage == SPARSE_KERNEL
                        for p in itertools.islice(_programs(runner, _sparse(cases, format)), 4)
                    )
                ],
                "composed": all(program.composed for program in ran.values() if program),
            }
    return result
