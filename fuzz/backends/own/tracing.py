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
from torch.utils._python_dispatch import TorchDispatchMode

from ulpfuzz.strategies.tensor import Tensor

from . import rewrites
from .building import Builder, Uncovered
from .lowering import Call, Lowering, is_whole, tensors_in
from .memory import Memory, is_dense, storage_of

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_ALIASES = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
"""Views that their schemas do not declare."""
_CUSTOM_FUNCTION = inspect.unwrap(torch.autograd.Function.apply).__code__


def _bound(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    schema = function._schema.arguments
    given = dict(zip((own.name for own in schema), args, strict=False)) | dict(kwargs)
    return {own.name: given.get(own.name, own.default_value) for own in schema}


def _written(function: Any) -> list[str]:
    schema = function._schema.arguments
    return [own.name for own in schema if own.alias_info and own.alias_info.is_write]


class Tracer(TorchDispatchMode):
    def __init__(self, inputs: Mapping[str, Tensor], gradients: Collection[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.builder = Builder(inputs, gradients)
        self._memory = Memory(self.builder)
        self.lowering = Lowering(self.builder, self._memory)
        self._own: dict[object, str] = {}
        """The memory that the reference may write to. That of an input has its name."""
        self._conditions: list[str] = []
        """The values that it has branched on."""
        self.written: set[str] = set()
        """The inputs that it has changed."""
        self.failure: Uncovered | None = None
        """Kept, since PyTorch or the reference may catch it on its way out."""
        self._spelling: set[object] = set()
        """The ops that are being decomposed. A decomposition may end in the op itself."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The wrapper that skips it would import it, which takes seconds.

    @contextmanager
    def watching(self, tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
        """`tensors` are the inputs, contiguous and each in memory of its own."""
        for name, tensor in tensors.items():
            self._own[storage_of(tensor)] = name
            if not is_whole(tensor):
                self._memory.assign(tensor, name)
        with torch.enable_grad(), torch._C._AutoDispatchBelowAutograd(), self:
            yield

    def value_of(self, tensor: torch.Tensor) -> str:
        """Of an output. It is undefined if the reference took a branch that was in doubt."""
        value = self._memory.read(tensor)
        for condition in self._conditions:
            value = self.builder.add("assuming", {"input": value, "source": condition})
        return value

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        try:
            result = self._traced(func, args, kwargs or {})
        except Uncovered as error:
            self.failure = error
            raise
        given = {storage_of(tensor) for tensor in tensors_in([args, kwargs])}
        for key in map(storage_of, tensors_in(result)):
            if key not in given or func.overloadpacket.__name__ == "lift_fresh":
                self._own.setdefault(key, "")
        return result

    def _traced(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, operands = function.overloadpacket.__name__, tensors_in([args, kwargs])
        arguments, run = _bound(function, args, kwargs), partial(function, *args, **kwargs)
        composite = function.has_kernel_for_dispatch_key(_COMPOSITE)
        if torch.Tag.nondeterministic_seeded in function.tags and not composite:
            raise Uncovered(f"draws random numbers in {function}")
        if not composite:
            if function.is_view or name in _ALIASES or torch.Tag.inplace_view in function.tags:
                return self._viewed(name, run(), operands)
            if targets := _written(function):
                return self._changed(function, arguments, targets, run)
        certain = all(is_whole(t) and not self._memory.holds(t) for t in operands)
        if certain and not composite and all(map(is_whole, tensors_in(result := run()))):
            return result
        whole = not _written(function) and function.namespace == "aten"
        attempts: list[Callable[[], Any]] = []
        if whole and name in rewrites.BEFORE:
            attempts.append(partial(self._inside, rewrites.BEFORE[name], **arguments))
        if whole and self.lowering.knows(name):
            attempts.append(partial(self._lowered, name, function, arguments, run))
        if whole and name in rewrites.AFTER:
            attempts.append(partial(self._inside, rewrites.AFTER[name], **arguments))
        if composite:
            attempts.append(partial(self._inside, function.decompose, *args, **kwargs))
        for attempt in attempts:
            if (result := attempt()) is not NotImplemented:
                return result
        return self._unknown(function, args, kwargs)

    def _inside(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function whose own ops are traced."""
        with self:
            return function(*args, **kwargs)

    def _viewed(self, name: str, result: Any, operands: list[torch.Tensor]) -> Any:
        detached = name.startswith("detach") or not torch.is_grad_enabled()
        if detached or any(map(self._memory.is_stopped, operands)):
            for view in tensors_in(result):
                if name == "detach_" or all(view is not operand for operand in operands):
                    self._memory.stop(view)
        return result

    def _settled(self, result: Any, values: Sequence[str]) -> Any:
        """The op's real result, now that its memory holds these values."""
        result = pytree.tree_map_only(
            torch.Tensor, lambda t: t if is_dense(t) else t.contiguous().clone(), result
        )
        for tensor, value in zip(tensors_in(result), values, strict=True):
            if not torch.is_grad_enabled() and value in self.builder.varying:
                if any(frame.f_code is _CUSTOM_FUNCTION for frame, _ in traceback.walk_stack(None)):
                    raise Uncovered("has a torch.autograd.Function with a backward of its own")
                value = self.builder.detached(value)
            self._memory.assign(tensor, value)
        return result

    def _lowered(
        self, name: str, function: Any, arguments: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        # A norm updates its running statistics without saying so.
        copies = {
            k: v.clone() for k, v in arguments.items() if k.startswith("running_") and v is not None
        }
        call = Call(name, function, arguments, ())
        result = call.again(copies) if copies else run()
        results, given = tensors_in(result), tensors_in(arguments)
        if all(map(is_whole, results + given)) and not any(map(self._memory.holds, given)):
            return result
        if {*map(storage_of, results)} & {*map(storage_of, given)}:
            return NotImplemented
        values = self.lowering.values(Call(name, function, arguments, results))
        return NotImplemented if values is None else self._settled(result, values)

    def _changed(
        self, function: Any, arguments: dict[str, Any], targets: list[str], run: Callable[[], Any]
    ) -> Any:
        """An op in place, or with `out=`: its plain form, and then a write."""
        tensors = tensors_in([arguments[name] for name in targets])
        for key in map(storage_of, tensors):
            if key not in self._own:
                raise Uncovered(f"changes a tensor that is not its argument, in {function}")
            self.written |= {self._own[key]} - {""}
        if all(is_whole(t) and not self._memory.holds(t) for t in tensors_in(arguments)):
            return run()
        name, schema = function.overloadpacket.__name__, function._schema.arguments
        plain = getattr(getattr(torch.ops, function.namespace), name.removesuffix("_"), None)
        named = {
            own.name: arguments[own.name] for own in schema if own.kwarg_only and not own.is_out
        }
        if plain is None or not (
            name.endswith("_") or all(own.is_out for own in schema if own.name in targets)
        ):
            raise Uncovered(f"calls {function}")
        positional = [arguments[own.name] for own in schema if not own.kwarg_only]
        results = tensors_in(self._inside(plain, *positional, **named))
        for tensor, result in zip(tensors, results, strict=True):
            if tensor.shape != result.shape:
                run()  # It raises what PyTorch would, or resizes an `out` tensor.
            self._memory.write(tensor, self._memory.read(self._inside(result.to, tensor.dtype)))
            tensor.copy_(result)
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    def _taken_out(self, number: object, operands: list[torch.Tensor]) -> None:
        """Python now computes with this number, or branches on it."""
        for tensor in filter(self._memory.holds, operands):
            value = self.builder.detached(self._memory.read(tensor))
            if type(number) is float:
                self.lowering.numbers[number] = self.builder.reshaped(value, ())
            else:
                self._conditions.append(value)

    def _decomposed(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        from torch._decomp import decomposition_table

        spelt = decomposition_table.get(function) or getattr(function, "prim_impl", None)
        if spelt is None or function in self._spelling:
            return NotImplemented
        self._spelling.add(function)
        earlier = self.failure
        try:
            return self._inside(spelt, *args, **kwargs)
        except Uncovered:  # The op that the user wrote says more than one of its parts.
            self.failure = earlier
            return NotImplemented
        finally:
            self._spelling.remove(function)

    def _unknown(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result, operands = function(*args, **kwargs), tensors_in([args, kwargs])
        results = tensors_in(result)
        if not results or not operands:
            self._taken_out(result, operands)
            return result
        if (spelt := self._decomposed(function, args, kwargs)) is not NotImplemented:
            return spelt
        if not all(map(is_whole, results)):
            raise Uncovered(f"calls {function}")
        constants = map(self._memory.constant, results)
        return self._settled(result, [self.lowering.following(c, operands) for c in constants])
