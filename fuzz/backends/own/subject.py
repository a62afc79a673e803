"""A kernel with its reference: tracing the one and running the other, on tensors by name."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ulpfuzz.strategies.dtypes import DTYPES, Array, portable
from ulpfuzz.strategies.errors import CaseError, UsageError, unknown
from ulpfuzz.strategies.graph import Graph, Inputs, Params, output_name
from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.tensor import Tensor

from .. import guard
from .calling import Arguments, Function, Tensors, copied, same_bytes
from .memory import dtype_name
from .options import Options, checked, declared_shapes, inferred_shapes, where_names
from .tracing import Tracer

_REFUSALS = NotImplementedError, ValueError, AssertionError


class InputChanged(Exception):
    """A kernel has written to an input that it may only read."""


class OutOfBounds(Exception):
    """A kernel has written to the gaps or margins around an input."""


@dataclass(frozen=True)
class Trace:
    graph: Graph
    indexed: Collection[int]
    """The lengths of the axes that the reference has indexed."""
    finite: bool
    """Whether all of its own results were."""


def _label(choice: object) -> object:
    """A choice of a parameter, as a case file can hold it."""
    plain = choice is None or type(choice) in (bool, int, str)
    if plain or (type(choice) is float and math.isfinite(choice)):
        return choice
    return getattr(choice, "__name__", None) or repr(choice)


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def as_torch(tensor: Tensor, laid_out: bool = False) -> torch.Tensor:
    """On the CPU. It is contiguous unless it is to be `laid_out`."""
    values = torch.tensor(portable(tensor.array), dtype=getattr(torch, tensor.dtype))
    if not laid_out or tensor.layout == "contiguous":
        return values
    view = values.new_full([tensor.span], JUNK).as_strided(
        tensor.distinct_shape, tensor.steps, tensor.offset
    )
    return view.copy_(values[tuple(map(slice, tensor.distinct_shape))]).expand(tensor.shape)


def exported(value: torch.Tensor) -> tuple[Array, str]:
    dtype, value = dtype_name(value.dtype), value.detach().cpu()
    wide = value.float() if dtype.startswith(("bfloat", "float8")) else value
    return np.asarray(wide.numpy(force=True), order="C"), dtype


def _guarded(name: str, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    found: torch.Tensor = guard.guard_tensor(name, copied(tensor, device), writable=True)
    return found


class Subject:
    def __init__(
        self,
        kernel: Function,
        reference: Function,
        args: Sequence[Any],
        kwargs: Params,
        **options: Any,
    ) -> None:
        """Raises `UsageError` for what is wrong before anything has run."""
        for name, function in (("kernel", kernel), ("reference", reference)):
            if not callable(function):
                raise UsageError(f"{name}: found {type(function).__name__}; expected a function")
        self.kernel, self.reference = kernel, reference
        self.arguments = Arguments(kernel, reference, args, kwargs)
        self.tensors = self.arguments.tensors
        for name, tensor in self.tensors.items():
            if dtype_name(tensor.dtype) not in DTYPES:
                raise UsageError(f"{name}: {unknown('dtype', dtype_name(tensor.dtype), DTYPES)}")
            if tensor.layout != torch.strided or tensor.is_meta:
                raise UsageError(f"{name}: expected a dense tensor that has values")
        self.options: Options = checked(self.tensors, **options)
        self.choices = {k: {_label(c): c for c in own} for k, own in self.options.params.items()}
        wanted = (name for name, tensor in self.tensors.items() if tensor.requires_grad)
        self.gradients = tuple(wanted) if torch.is_grad_enabled() else ()
        self.written: set[str] = set()
        """The inputs that the reference was seen to change."""
        self.detached: list[str] = []
        """The outputs from which no gradient flowed in the last run."""
        self._name_sizes()

    def called_with(self, args: Sequence[Any], kwargs: Params) -> "Subject":
        """On other arguments. If they lie outside the declared shapes, those are left out."""
        options = dict(vars(self.options))
        options["params"] = {k: [v] for k, v in kwargs.items() if k in self.choices}
        for name in options["params"]:
            options["params"][name] += [c for c in self.options.params[name] if c != kwargs[name]]
        own = {name: value for name, value in kwargs.items() if name not in self.choices}
        with suppress(UsageError):
            return Subject(self.kernel, self.reference, args, own, **options)
        options |= {"shapes": None, "dims": None, "where": None}
        return Subject(self.kernel, self.reference, args, own, **options)

    def _name_sizes(self) -> None:
        shapes = {name: tuple(tensor.shape) for name, tensor in self.tensors.items()}
        fixed = {name: shapes.pop(name) for name in self.arguments.parameters}
        lengths = {length for shape in fixed.values() for length in shape}
        if self.options.shapes is None:
            self.shapes, self.sizes = inferred_shapes(shapes, lengths)
        else:
            self.shapes, self.sizes = declared_shapes(self.options.shapes, shapes)
        self.shapes |= inferred_shapes(fixed, lengths)[0]
        named = self.sizes if self.options.shapes else ()
        for name in (name for name in self.options.dims if name not in named):
            raise UsageError(f"dims: {unknown('size', name, named)}; `shapes` names the sizes")
        where, offered = self.options.where, [*named, *self.choices, "dtype"]
        self._where_names = where_names(where, offered) if where else []

    @cached_property
    def example(self) -> dict[str, Tensor]:
        """Contiguous, since only their values matter to the reference."""
        return {name: Tensor.of(tensor.contiguous()) for name, tensor in self.tensors.items()}

    def chosen(self, params: Params) -> dict[str, Any]:
        """The objects that some labels stand for."""
        for name, label in params.items():
            if label not in self.choices.get(name, ()):
                raise CaseError(f"params.{name}", f"the kernel does not take {label!r}")
        return {name: self.choices[name][label] for name, label in params.items()}

    def first_admitted(self, candidates: Sequence[Params]) -> int | None:
        """Each has sizes, labels of parameters and "dtype" by name."""
        for position, candidate in enumerate(candidates):
            values = {**candidate, **self.chosen({k: candidate[k] for k in self.choices})}
            try:
                if not (where := self.options.where) or where(
                    **{k: values[k] for k in self._where_names}
                ):
                    return position
            except Exception as error:
                raise UsageError(f"where: raised {described(error)} for {candidate}") from error
        return None

    def _outputs(self, who: str, results: list[Any], tensors: Tensors) -> dict[str, torch.Tensor]:
        """A function that returns nothing works in place, so what it writes is its output."""
        for result in (result for result in results if not isinstance(result, torch.Tensor)):
            raise UsageError(f"the {who} returned a {type(result).__name__}; expected tensors")
        written = {name: tensors[name] for name in tensors if name in self.written}
        named = {output_name(n): t for n, t in enumerate(results or written.values(), 1)}
        return named | ({f"{name}_after": t for name, t in written.items()} if results else {})

    def trace(self, inputs: Inputs, params: Params) -> Trace:
        """Raises `CaseError` if the reference refuses these, or else `UsageError`."""
        tensors = {k: as_torch(inputs[k]).to(t.device) for k, t in self.tensors.items()}
        tracer, chosen = (
            Tracer({k: inputs[k] for k in tensors}, self.gradients),
            self.chosen(params),
        )
        try:
            with tracer.watching(tensors):
                results = self.arguments.call(self.reference, tensors, chosen)
        except Exception as error:
            if tracer.failure is None:
                raise CaseError("", f"the reference raised {described(error)}") from error
        if tracer.failure:
            raise tracer.failure
        self.written |= tracer.written
        if not (outputs := self._outputs("reference", results, tensors)):
            raise UsageError("the reference returned no tensor, and changed none")
        if all(map(torch.numel, tensors.values())) and not any(map(torch.numel, outputs.values())):
            raise CaseError("", "every output of the reference is empty")
        graph = tracer.builder.graph({k: tracer.value_of(t) for k, t in outputs.items()})
        finite = all(np.isfinite(exported(tensor)[0]).all() for tensor in outputs.values())
        return Trace(graph, tracer.lowering.indexed, finite)

    def _copies(self, tensors: Tensors, wanted: Collection[str]) -> tuple[Tensors, Tensors]:
        """The leaves that get the gradients, and what the kernel is given."""
        guard.guarded.clear()
        leaves = {k: _guarded(k, tensors[k], t.device) for k, t in self.tensors.items()}
        given = dict(leaves)
        for name in wanted:
            leaves[name].requires_grad_()
            if name in (*self.options.mutates, *self.written):  # A leaf may not be written to.
                given[name] = _guarded(name, leaves[name], leaves[name].device).copy_(leaves[name])
        return leaves, given

    def _declines(self, error: Exception, tensors: Tensors, params: Params) -> bool:
        """A trace runs on contiguous tensors, so it has not asked the reference about others."""
        if isinstance(error, _REFUSALS):
            return True
        try:
            with torch.no_grad():
                self.arguments.call(self.reference, self._copies(tensors, ())[1], params)
        except Exception:
            return True
        return False

    def _called(
        self, given: Tensors, leaves: Tensors, params: Params, count: int, seeds: Tensors
    ) -> dict[str, torch.Tensor]:
        outputs = self._outputs("kernel", self.arguments.call(self.kernel, given, params), given)
        if (found := sum(name.startswith("output") for name in outputs)) != count:
            raise UsageError(f"the kernel gives {found} outputs, and the reference {count}")
        results = {name: output.detach().clone() for name, output in outputs.items()}
        if not seeds or any(outputs[name].shape != seed.shape for name, seed in seeds.items()):
            return results
        return results | self._gradients(outputs, leaves, seeds)

    def _gradients(
        self, outputs: Tensors, leaves: Tensors, seeds: Tensors
    ) -> dict[str, torch.Tensor]:
        """One that the kernel does not give counts as zero."""
        self.detached = [name for name in seeds if not outputs[name].requires_grad]
        live = {name: outputs[name] for name in seeds if name not in self.detached}
        inputs = [leaves[name] for name in self.gradients]
        upstream = [copied(seeds[name], out.device).to(out.dtype) for name, out in live.items()]
        found = (
            torch.autograd.grad(list(live.values()), inputs, upstream, materialize_grads=True)
            if live
            else map(torch.zeros_like, inputs)
        )
        return {f"grad_{name}": own for name, own in zip(self.gradients, found, strict=True)}

    def run(
        self, tensors: Tensors, params: Params, count: int, seeds: Tensors
    ) -> dict[str, torch.Tensor]:
        """The kernel's `count` outputs on copies of these tensors, and the gradients for `seeds`.

        Raises `NotImplementedError` for a refusal, `OutOfBounds` and `InputChanged`.
        """
        chosen = self.chosen(params)
        with torch.enable_grad():
            leaves, given = self._copies(tensors, self.gradients if seeds else ())
            try:
                results = self._called(given, leaves, chosen, count, seeds)
            except UsageError:
                raise
            except Exception as error:
                if self._declines(error, tensors, chosen):
                    raise NotImplementedError(described(error)) from error
                raise
        for _, name in guard.damage():
            raise OutOfBounds(f"the kernel wrote beside its input {name}")
        for name in (name for name in given if name not in self.options.mutates):
            if same_bytes(tensors[name], given[name]):
                results.pop(f"{name}_after", None)  # Only the reference works in place.
            elif name not in self.written:
                advice = f"declare mutates=[{name!r}] if it may"
                raise InputChanged(f"the kernel changed its input {name}; {advice}")
        return results
