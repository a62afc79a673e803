"""What a failing kernel's own test prints: where it is wrong, why, and a test to paste."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ulpfuzz.backends.base import forward_inputs
from ulpfuzz.checking import Failure, Outcome
from ulpfuzz.findings.causes.cause import Cause
from ulpfuzz.findings.literals import cycle_of, listed
from ulpfuzz.shrinking.edges import Edge, sizes_of
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.strategies.tensorfile import short_numbers

from . import words

MOST_LISTED = 1200
"""A test that would list more numbers reads them from its saved case."""
_CHANCE = 1e-3
_MOST_NAMED = 4


def _confined(failing: Array, axis: int) -> str:
    """Where along an axis the failures lie, if so many would not lie there by chance."""
    length = failing.shape[axis]
    hit = np.flatnonzero(failing.any(tuple(a for a in range(failing.ndim) if a != axis)))
    first, last = int(hit[0]), int(hit[-1])
    if ((last - first + 1) / length) ** int(failing.sum()) > _CHANCE:
        return ""
    nouns = {failing.ndim - 1: "column", failing.ndim - 2: "row"} if failing.ndim > 1 else {}
    noun, of = (
        (nouns[axis], "") if axis in nouns else ("position", f" of axis {axis}" * bool(nouns))
    )
    if first == last:
        return f"{noun} {first}{of}"
    return f"{noun}s {first} {'and up' if last == length - 1 else f'to {last}'}{of}"


def _apart(actual: float, exact: float) -> str:
    """Two numbers, with digits enough to show how far apart they are."""
    if isinstance(exact, int):
        return f"got {actual}, expected {exact}"
    gap, size = abs(actual - exact), max(abs(actual), abs(exact))
    digits = 2 + max(math.floor(math.log10(size / gap)), 0) if 0 < gap < math.inf else 4
    form = ".0f" if 10**digits <= size < 1e7 else f"#.{digits}g"
    return f"got {actual:{form}}, expected {exact:{form}}"


def failure_lines(failure: Failure, failing: Array | None) -> list[str]:
    """`failing` says which elements are beyond their budget, if it is a failure of values."""
    comparison, name = failure.comparison, failure.output
    if comparison.worst is None or failing is None:
        problem = words.printable(comparison.problem)
        return [problem if failure.outcome.execution.verdict else f"{name}: {problem}"]
    worst, verb = comparison.worst, "is" if comparison.failures == 1 else "are"
    places = " and ".join(filter(None, (_confined(failing, a) for a in range(failing.ndim))))
    count = f"{comparison.failures:,} of {words.count(failing.size, 'element')}"
    position = words.position(worst.index, failing.shape)
    return [
        f"{name}: {count} {verb} beyond the budget{f', all in {places}' * bool(places)}",
        f"worst at {position}: {_apart(worst.actual, worst.exact)}, budget ±{worst.budget:.2g}",
    ]


def eager_lines(failure: Failure) -> list[str]:
    excess = failure.comparison.eager_excess
    if not excess:
        return []
    far = f"{excess:.3g} times the budget off" if excess < math.inf else "beyond the budget"
    return [f"{failure.output}: in eager PyTorch, the reference is itself {far}"]


def unjudged_text(outcome: Outcome, reason: str) -> str:
    """Why a call that did not fail is no pass either."""
    shares = [(name, own.unjudged) for name, own in outcome.comparisons.items() if own.unjudged]
    named = [f"{share:.{0 if share >= 0.1 else 1}%} of {name}" for name, share in shares]
    named[_MOST_NAMED:] = [f"parts of {len(named) - _MOST_NAMED} more"] * (len(named) > _MOST_NAMED)
    most = math.ceil(max(share for _, share in shares) * 20) / 20
    return (
        f"{', '.join(named)} could not be judged: {reason}. Use a wider dtype, fewer steps or"
        f" milder values, or allow that share by Kernel(..., undecided={most:g})"
    )


def with_cause(lines: list[str], cause: Cause | None) -> list[str]:
    if cause is None:
        return lines
    evidence = cause.evidence[:1].lower() + cause.evidence[1:]
    return [*lines[:-1], f"{lines[-1]}. Cause: {evidence} ({cause.name})"]


def case_lines(case: Case, edges: Sequence[Edge], needs: Sequence[str]) -> list[str]:
    named = [f"{name}={dimension.size}" for name, dimension in sizes_of(case).items()]
    named += [f"{name}={value!r}" for name, value in case.params.items()]
    return [
        f"shrunk to {', '.join([*named, case.dtype])}",
        *(f"  {name}: {words.tensor(tensor)}" for name, tensor in case.tensors.items()),
        *map(str, edges),
        *([f"it needs: {', '.join(needs)}"] if needs else []),
    ]


def numbers_in(case: Case) -> int:
    return sum(cycle_of(tensor.array).size for tensor in case.tensors.values())


def _values(tensor: Tensor, on: str) -> str:
    cycle, shape = cycle_of(tensor.array), list(tensor.shape)
    numbers = listed(short_numbers(cycle), "torch")
    values = f"torch.tensor({numbers}, dtype=torch.{tensor.dtype}{on})"
    if cycle.size < tensor.size:
        values += f".repeat({-(-tensor.size // cycle.size)})"
        values += f"[:{tensor.size}]" * bool(tensor.size % cycle.size)
    return values if len(shape) == 1 else f"{values}.reshape({shape})"


def _built(name: str, tensor: Tensor, device: str, saved: bool) -> list[str]:
    on = f', device="{device}"' * (device != "cpu")
    held = "case.grad_output" if name == "grad_output" else f'case.inputs["{name}"]'
    wide = ".astype(float)" * DTYPES[tensor.dtype].floating
    read = f"torch.tensor({held}.array{wide}, dtype=torch.{tensor.dtype}{on})"
    lines = [f"{name} = {read if saved else _values(tensor, on)}"]
    if tensor.layout == "contiguous":
        return lines
    distinct, strides = list(tensor.distinct_shape), list(tensor.steps)
    memory = f"{name}.new_full([{max(tensor.span, tensor.offset + tensor.size)}], {JUNK})"
    view = f"{memory}.as_strided({distinct}, {strides}, {tensor.offset})"
    if tensor.layout != "broadcast":
        return [*lines, f"{name} = {view}.copy_({name})"]
    first = ", ".join(":1" if stride == 0 else ":" for stride in strides)
    return [*lines, f"{name} = {view}.copy_({name}[{first}]).expand({list(tensor.shape)})"]


def pasted_test(
    case: Case, devices: Mapping[str, str], last_lines: Sequence[str], path: str
) -> str:
    """With the `path` of the saved case, the test reads its values from there."""
    body = [f"case = ulpfuzz.load_case({path!r})"] * bool(path)
    for name in (*forward_inputs(case), *case.cotangents.values()):
        body += _built(name, case.tensors[name], devices.get(name, "cpu"), bool(path))
        if case.cotangents and name in case.differentiable:
            body.append(f"{name}.requires_grad_()")
    lines = [
        f"def test_{case.op.lower()}_regression():",
        *(f"    {line}" for line in (*body, *last_lines)),
    ]
    return "\n".join(lines)
