"""Equivalent forms of one problem. Each is judged against the reference, never against another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ulpfuzz.checking import Outcome, gravest, judged
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.ops.spec import Dimension
from ulpfuzz.strategies.storage import DENSE, Storage
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.runner import Runner

_MOST_PIECES = 64


@dataclass(frozen=True)
class Form:
    name: str
    pieces: Sequence[Case]
    """Their outputs, side by side, are the whole's."""


def forms(case: Case) -> Iterator[Form]:
    """The case as it is, then each other form that its op has."""
    yield Form("as given", [case])
    for name, other in (("flattened", _flattened(case)), *_other_storage(case)):
        if other is not None:
            yield Form(name, [other])
    dimensions = edits.dimensions(case)
    groups = [d for d in dimensions if d.param and d.entry is None]
    batch = [d for d in dimensions if d.places[0].axis == 0 and case.spec.batched][:1]
    for dimension in dict.fromkeys(groups + batch):
        if dimension.size > 1 and not dimension.reduced and (pieces := _split(case, dimension)):
            yield Form("split by group" if dimension in groups else "one by one", pieces)


def _flattened(case: Case) -> Case | None:
    """Depth and height as one axis, for an op that has no notion of neighbours."""
    spatial = [d for d in edits.dimensions(case) if d.places[0].axis in (2, 3) and not d.param]
    if not case.spec.flattens or len(next(iter(case.inputs.values())).shape) != 5:
        return None
    merged = edits.merged(case, *spatial)
    single = [d for d in edits.dimensions(merged) if d.places[0].axis == 3] if merged else []
    return merged and edits.without_axis(merged, single[0])


def _other_storage(case: Case) -> Iterator[tuple[str, Case | None]]:
    if sparse := {name: t for name, t in case.inputs.items() if t.storage.sparse}:
        yield "dense", case.with_tensors({k: replace(t, storage=DENSE) for k, t in sparse.items()})
    elif case.spec.sparse_inputs:
        yield "sparse", edits.with_tensor(case, case.spec.sparse_inputs[0], storage=Storage("coo"))


def _differing_axis(piece: Sequence[int], whole: Sequence[int]) -> int | None:
    return next((axis for axis, size in enumerate(piece) if size != whole[axis]), None)


def _split(case: Case, dimension: Dimension) -> list[Case]:
    pieces, start = [], 0
    for kept in np.array_split(np.arange(dimension.size), min(dimension.size, _MOST_PIECES)):
        if (piece := edits.cut(case, dimension, kept.tolist())) is None:
            return []
        shape = piece.outputs["output"].shape
        if (axis := _differing_axis(shape, case.outputs["output"].shape)) is None:
            return []
        if (grad := case.grad_output) is not None:
            part = grad.array.take(range(start, start + shape[axis]), axis)
            piece = replace(piece, grad_output=grad.with_values(part))
        pieces.append(piece)
        start += shape[axis]
    return pieces


def _assembled(case: Case, form: Form, runs: list[Execution]) -> Execution:
    """A gradient to which every piece contributes is left out: adding them up would be ours."""
    outputs: dict[str, tuple[Array, str]] = {}
    for name, (shape, _) in case.outputs.items():
        if not all(name in run.outputs for run in runs):
            continue
        arrays, dtype = [run.outputs[name][0] for run in runs], runs[0].outputs[name][1]
        expected = [piece.outputs[name].shape for piece in form.pieces]
        if misshapen := [a for a, own in zip(arrays, expected, strict=True) if a.shape != own]:
            outputs[name] = misshapen[0], dtype
        elif len(arrays) == 1:
            outputs[name] = arrays[0].reshape(shape), dtype
        elif (axis := _differing_axis(expected[0], shape)) is not None:
            outputs[name] = np.concatenate(arrays, axis), dtype
    return replace(runs[0], outputs=outputs)


def check_form(runner: Runner, judge: Judge, form: Form) -> Outcome:
    """The gravest outcome over the backend's routes."""
    outcomes = []
    for runs in zip(*map(runner.execute, form.pieces), strict=True):
        stopped = [run for run in runs if run.verdict is not None]
        if stopped:
            execution = min(stopped, key=lambda run: (run.verdict or Verdict.PASS).rank)
        else:
            execution = _assembled(judge.case, form, list(runs))
        outcomes.append(judged(runner, judge, execution))
    return gravest(outcomes)
