"""Tensors one step from a valid case, which the case's own call may or may not take."""

from dataclasses import replace

import numpy as np

from ulpfuzz import CaseError, Tensor
from ulpfuzz.backends.base import Program
from ulpfuzz.strategies import edits


def _zeros(dtype, shape):
    return Tensor(dtype, shape, np.zeros(1))


def near_misses(case):
    """Each as a description, and the inputs that it changes."""
    for dimension in (own for own in edits.dimensions(case) if not own.param):
        shapes = {}
        for name, axis, _ in dimension.places:
            shapes.setdefault(name, list(case.inputs[name].shape))[axis] = 0
        empty = {k: _zeros(case.inputs[k].dtype, shape) for k, shape in shapes.items()}
        name, axis, _ = dimension.places[0]
        yield f"{name} empty in {'the first' if axis == 0 else 'another'} axis", empty
    operands = {name: t for name, t in case.inputs.items() if name in case.operands}
    for name, tensor in list(operands.items())[1:]:
        for dtype in ("float64", "bfloat16", "bool"):
            yield f"{name} in {dtype}", {name: _zeros(dtype, tensor.shape)}
        rest = {k: _zeros("bfloat16", t.shape) for k, t in operands.items() if k != name}
        yield f"only {name} in float32", rest
    for dtype in ("int64", "uint8", "bool"):
        yield f"all in {dtype}", {k: _zeros(dtype, t.shape) for k, t in operands.items()}
    yield "rank 0", {name: _zeros(t.dtype, ()) for name, t in case.inputs.items()}


def refused_but_valid(aten, case):
    """The near-misses that are no case, although PyTorch runs them. A crash counts as running."""
    (run,) = aten.execute(case)
    for label, changes in near_misses(case):
        try:
            case.with_tensors(changes)
            continue
        except CaseError:
            tensors = (case.inputs | changes).items()
        lines = [f"{k} = torch.zeros({list(t.shape)}, dtype=torch.{t.dtype})" for k, t in tensors]
        lines += [aten.backend.call(case, ""), "return {}"]
        program = Program("def run():\n    " + "\n    ".join(lines), {})
        if aten.repeat(case, replace(run, program=program)).verdict != "error":
            yield label
