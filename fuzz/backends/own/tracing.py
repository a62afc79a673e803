"""Tracing: running a reference in PyTorch, and writing down each op as a node of a graph.

The trace is taken below autograd, where composite ops such as `layer_norm` are still whole. One
that we have stays whole. Any other is spelt out, by PyTorch's own decompositions, until we do.
"""

import inspect
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ulpfuzz.strategies.tensor import Tensor

from . import rewrites
from .aten import STATISTICS, Call, is_whole, tensors_in
from .building import Builder, Uncovered
from .lowering import Lowering
from .memory import Memory, is_dense, storage_of
from .watching import Watching

_CUSTOM_FUNCTION = inspect.unwrap(torch.autograd.Function.apply).__code__


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if is_dense(tensor) else tensor.clone(memory_format=torch.contiguous_format)


class Tracer(Watching):  # type: ignore[no-untyped-call]
    def __init__(self, inputs: Mapping[str, Tensor], gradients: Collection[str]) -> None:
        super().__init__()
        self.builder = Builder(inputs, gradients)
        self._memory = Memory(self.builder)
        self.lowering = Lowering(self.builder, self._memory)
        self._conditions: list[str] = []
        """The values that it has branched on."""
        self._spelling: set[object] = set()
        """The ops that are being decomposed. A decomposition may end in the op itself."""

    @contextmanager
    def watching(self, tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
        for name, tensor in tensors.items():
            if name in self.builder.types and not is_whole(tensor):
                self._memory.assign(tensor, name)
        with torch._C._AutoDispatchBelowAutograd(), super().watching(tensors):
            yield

    def value_of(self, tensor: torch.Tensor) -> str:
        """Of an output. It is undefined if the reference took a branch that was in doubt."""
        value = self._memory.read(tensor)
        for condition in self._conditions:
            value = self.builder.add("assuming", {"input": value, "source": condition})
        return value

    def _leaving(self, method: str, tensor: torch.Tensor) -> None:
        if self._memory.holds(tensor):
            super()._leaving(method, tensor)
        self._taken_out(None, [tensor])

    def _ran(self, call: Call) -> Any:
        try:
            return self._traced(call)
        except Uncovered as error:
            self.failure = error
            raise

    def _certain(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether these are integers that no float has gone into. PyTorch's are then exact."""
        return all(is_whole(tensor) and not self._memory.holds(tensor) for tensor in tensors)

    def _traced(self, call: Call) -> Any:
        if not call.composite:
            if call.views:
                return self._viewed(call)
            if call.written:
                return self._changed(call)
            if self._certain(call.operands) and self._certain(tensors_in(result := call.run())):
                return result
        for attempt in self._attempts(call):
            if (result := attempt()) is not NotImplemented:
                return result
        return self._unknown(call)

    def _attempts(self, call: Call) -> Iterator[Callable[[], Any]]:
        if call.function.namespace == "aten" and not call.written:
            if call.name in rewrites.BEFORE:
                yield partial(self._inside, rewrites.BEFORE[call.name], **call.arguments)
            if self.lowering.knows(call.name):
                yield partial(self._lowered, call)
            if call.name in rewrites.AFTER:
                yield partial(self._inside, rewrites.AFTER[call.name], **call.arguments)
        if call.composite:
            yield partial(self._inside, call.run, call.function.decompose)

    def _inside(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function whose own ops are traced."""
        with self:
            return function(*args, **kwargs)

    def _viewed(self, call: Call) -> Any:
        result, operands = call.run(), call.operands
        detached = call.name.startswith("detach") or not torch.is_grad_enabled()
        if detached or any(map(self._memory.is_stopped, operands)):
            for view in tensors_in(result):
                if call.name == "detach_" or all(view is not operand for operand in operands):
                    self._memory.stop(view)
        return result

    def _settled(self, result: Any, values: Sequence[str]) -> Any:
        """The op's real result, now that its memory holds these values."""
        result = pytree.tree_map_only(torch.Tensor, _dense, result)
        for tensor, value in zip(tensors_in(result), values, strict=True):
            if not torch.is_grad_enabled() and value in self.builder.varying:
                if any(frame.f_code is _CUSTOM_FUNCTION for frame, _ in traceback.walk_stack(None)):
                    raise Uncovered("has a torch.autograd.Function with a backward of its own")
                value = self.builder.detached(value)
            self._memory.assign(tensor, value)
        return result

    def _lowered(self, call: Call) -> Any:
        running = {name: call.arguments[name].clone() for name in STATISTICS if call.changed}
        result = call.run(changes=running)
        results = tensors_in(result)
        if self._certain(results + call.operands):
            return result
        if {*map(storage_of, results)} & {*map(storage_of, call.operands)}:
            return NotImplemented
        if (values := self.lowering.values(call, [*results, *running.values()])) is None:
            return NotImplemented
        for name, value in zip(running, values[len(results) :], strict=True):
            self._memory.write(call.arguments[name], self.builder.detached(value))
            call.arguments[name].copy_(running[name])
        return self._settled(result, values[: len(results)])

    def _changed(self, call: Call) -> Any:
        """An op in place, or with `out=`: its plain form, and then a write."""
        targets = call.written
        if self._certain(call.operands):
            return call.run()
        if call.out_of_place is None:
            raise Uncovered(f"calls {call.function}")
        results = tensors_in(self._inside(call.run, call.out_of_place, out=False))
        for target, result in zip(targets, results, strict=True):
            if target.shape != result.shape:
                call.run()  # It raises what PyTorch would, or resizes an `out` tensor.
            self._memory.write(target, self._memory.read(self._inside(result.to, target.dtype)))
            target.copy_(result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _taken_out(self, number: object, operands: list[torch.Tensor]) -> None:
        """Python now computes with this number, or branches on it."""
        for tensor in filter(self._memory.holds, operands):
            value = self.builder.detached(self._memory.read(tensor))
            if type(number) is float:
                self.lowering.numbers[number] = self.builder.reshaped(value, ())
            else:
                self._conditions.append(value)

    def _decomposed(self, call: Call) -> Any:
        from torch._decomp import decomposition_table

        function, earlier = call.function, self.failure
        spelt = decomposition_table.get(function) or getattr(function, "prim_impl", None)
        if spelt is None or function in self._spelling:
            return NotImplemented
        self._spelling.add(function)
        try:
            return self._inside(call.run, spelt)
        except Uncovered:  # The op that the user wrote says more than one of its parts.
            self.failure = earlier
            return NotImplemented
        finally:
            self._spelling.remove(function)

    def _unknown(self, call: Call) -> Any:
        result, operands = call.run(), call.operands
        results = tensors_in(result)
        if not results or not operands:
            self._taken_out(result, operands)
            return result
        if call.changed:
            raise Uncovered(f"calls {call.function}")
        if (spelt := self._decomposed(call)) is not NotImplemented:
            return spelt
        if not all(map(is_whole, results)):
            raise Uncovered(f"calls {call.function}")
        constants = map(self._memory.constant, results)
        return self._settled(result, [self.lowering.following(c, operands) for c in constants])
