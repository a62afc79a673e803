"""Running a kernel or its reference on guarded copies, forward and backward."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch

from ulpfuzz.strategies.errors import UsageError, described
from ulpfuzz.strategies.graph import Params

from .. import gpu, guard
from .backward import gradients
from .calling import Returned, Tensors, as_real, copied, same_bytes
from .refusing import is_refusal
from .state import without_namesake
from .subject import KERNEL, REFERENCE, Called, Subject

_PLAINLY = nullcontext()
_MARGINS = {"cpu": 256, "cuda": 256}
"""Where the copy of an input brings its own, the guard need not copy it again."""
_MOST_BLOCKS, _MOST_BYTES = 16, 1 << 30


class InputChanged(Exception):
    """A kernel has written to an input that it may only read."""


class OutOfBounds(Exception):
    """A kernel has written to the gaps or margins around an input."""


class WrongResults(Exception):
    """What a kernel returns is not arranged as its reference's results are."""


def _guarded(name: str, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    copy = copied(tensor, device, margin := _MARGINS.get(device.type, 0))
    found: torch.Tensor = guard.guard_tensor(name, copy, writable=True, margin=margin)
    return found


def _overwrite_freed(blocks: Collection[tuple[torch.device, int]]) -> None:
    """A device's allocator hands the blocks that held the reference's results to the kernel.

    So take several of each of these sizes first, and leave them full of NaN.
    """
    for device, size in (own for own in blocks if own[0].type != "cpu" and own[1]):
        count = max(min(_MOST_BLOCKS, _MOST_BYTES // size), 2)
        with suppress(RuntimeError):  # It is short of memory, or has no bytes.
            [torch.empty(size, dtype=torch.uint8, device=device).fill_(255) for _ in range(count)]


def _in_order(returned: dict[Returned, Any], wanted: list[Returned]) -> list[Any]:
    """The kernel's results in the order of the reference's, by their keys if both have any."""
    by_keys = {own.keys: own for own in returned}
    order = list(returned)
    if by_keys.keys() == {own.keys for own in wanted}:
        order = [by_keys[own.keys] for own in wanted]
    elif len(order) == len(wanted) and all(any(o.in_dict for o in own) for own in (order, wanted)):
        keys = [[".".join(own.keys) for own in side] for side in (order, wanted)]
        raise WrongResults(f"the kernel returns the keys {keys[0]}, and the reference {keys[1]}")
    if any(a.is_complex != b.is_complex for a, b in zip(order, wanted, strict=False)):
        raise WrongResults("only one of the kernel and the reference returns a complex tensor")
    return [returned[own] for own in order]


class Pass:
    """One forward and backward pass of the kernel, or of the reference."""

    def __init__(self, subject: Subject, side: int, params: Params, seeds: Tensors) -> None:
        """`seeds` has the upstream gradient of each output that has one."""
        self._subject, self._side, self._params, self._seeds = subject, side, params, seeds
        self._wanted: Collection[str] = subject.gradients if seeds else ()
        self.detached: list[str] = []
        """The outputs from which no gradient flows."""
        self.unused: list[str] = []
        """The parameters that it does not reach."""
        self.upstream: dict[str, torch.Tensor] = {}

    def _copy(self, name: str, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        return _guarded(name, tensor, device) if self._side == KERNEL else copied(tensor, device)

    def run(
        self, tensors: Tensors, mode: AbstractContextManager[None] = _PLAINLY
    ) -> tuple[dict[str, torch.Tensor], Called]:
        """Its outputs and gradients, and the call that gave them, all within the `mode`."""
        subject, side = self._subject, self._side
        survey = subject.survey(self._params)
        writable = *subject.options.mutates, *subject.written
        with torch.inference_mode(False), torch.enable_grad():
            leaves = {k: self._copy(k, tensors[k], t.device) for k, t in subject.tensors.items()}
            given = dict(leaves)
            for name in (name for name in self._wanted if name not in subject.state):
                leaves[name].requires_grad_()
                if name in writable:  # A leaf may not be written to.
                    given[name] = self._copy(name, leaves[name], leaves[name].device)
                    given[name].copy_(leaves[name])
            if side == KERNEL:
                _overwrite_freed(subject.freed | {(t.device, t.nbytes) for t in leaves.values()})
            with mode, subject.called(side, given, self._params, self._wanted) as called:
                results = _in_order(called.returned, survey.returned if survey else [])
                outputs = subject.outputs(side, results, called.after)
                found = {name: output.detach().clone() for name, output in outputs.items()}
                shapes = {name: output.shape for name, output in outputs.items()}
                if self._seeds and all(shapes.get(k) == t.shape for k, t in self._seeds.items()):
                    found |= self._gradients(outputs, leaves | called.leaves, given)
        return found, called

    def _gradients(self, outputs: Tensors, leaves: Tensors, given: Tensors) -> Tensors:
        """An argument's gradient that does not arrive counts as zero."""
        self.detached = [name for name in self._seeds if not outputs[name].requires_grad]
        live = {name: outputs[name] for name in self._seeds if name not in self.detached}
        for name, output in live.items():
            seed = self._seeds[name].to(output.dtype)
            self.upstream[name] = self._copy(f"grad_{name}", seed, output.device)
        inputs = [leaves[name] for name in self._wanted]
        found = gradients([*live.values()], inputs, [*self.upstream.values()])
        results = {}
        for name, own in zip(self._wanted, found, strict=True):
            if own is None and name in self._subject.state:
                self.unused.append(name)
            own = torch.zeros_like(given[name]) if own is None else as_real(own)
            results[f"grad_{name}"] = own.to(given[name].dtype)
        return results


def _declines(
    subject: Subject, error: Exception, tensors: Tensors, params: Params, seeds: Tensors
) -> bool:
    """A trace runs on contiguous tensors, so it has not asked the reference about others."""
    if gpu.is_device_error(described(error)):  # After it, the reference would fail too.
        return False
    if is_refusal(error, subject.kernel, subject.options.refuses):
        return True
    try:
        Pass(subject, REFERENCE, params, seeds).run(tensors)
    except Exception:
        return True
    return False


def _require_unchanged(
    subject: Subject, tensors: Tensors, called: Called, seeds: Tensors, upstream: Tensors
) -> None:
    allowed = *subject.options.mutates, *subject.written
    pairs = {name: (tensors[name], called.after[name]) for name in subject.tensors}
    pairs |= {f"grad_{name}": (seeds[name].to(own.dtype), own) for name, own in upstream.items()}
    for name, (before, after) in pairs.items():
        if name not in allowed and not same_bytes(before, after):
            kind = "input" if name in subject.tensors else "upstream gradient"
            advice = f"declare mutates=[{name!r}] if it may"
            raise InputChanged(f"the kernel changed its {kind} {name}; {advice}")


def _require_same_buffers(subject: Subject, called: Called) -> None:
    """Of those that the reference leaves as they are."""
    alone = subject.pairing.alone[KERNEL]
    for own in (*alone, *(mine for mine, _ in subject.pairing.pairs)):
        if own not in called.spare or same_bytes(as_real(own.tensor), called.spare[own]):
            continue
        if own in alone:
            raise UsageError(without_namesake(own, "kernel", "reference"))
        raise InputChanged(f"the kernel changed its buffer {own.name}, and the reference does not")


def run_kernel(
    subject: Subject, tensors: Tensors, params: Params, count: int, seeds: Tensors
) -> tuple[dict[str, torch.Tensor], list[str]]:
    """Its `count` outputs and the gradients for `seeds`, and a line for each missing gradient.

    Raises `NotImplementedError` for a refusal, `OutOfBounds` and `InputChanged`.
    """
    guard.guarded.clear()
    one = Pass(subject, KERNEL, params, seeds)
    try:
        results, called = one.run(tensors)
    except (UsageError, WrongResults):
        raise
    except Exception as error:
        if _declines(subject, error, tensors, params, seeds):
            raise NotImplementedError(described(error)) from error
        raise
    if (found := sum(name.startswith("output") for name in results)) != count:
        raise UsageError(f"the kernel gives {found} outputs, and the reference {count}")
    for _, name in guard.damage():
        raise OutOfBounds(f"the kernel wrote beside its input {name}")
    _require_unchanged(subject, tensors, called, seeds, one.upstream)
    _require_same_buffers(subject, called)
    lines = [f"no gradient flows back from the kernel's {name}" for name in one.detached]
    for name in one.unused:
        if all(own.variable for own in subject.state[name]):
            # Both functions merely refer to it, and the kernel takes it as a constant.
            del results[f"grad_{name}"]
        elif name == one.unused[-1]:
            lines.append("some parameters get no gradient; use torch.no_grad() if none should")
    return results, lines
