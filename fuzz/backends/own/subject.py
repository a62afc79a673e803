"""A kernel with its reference: their tensors by name, their options, and one call of either."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from ulpfuzz.arithmetic.traits import TENSOR_CORES
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import CaseError, UsageError, described, unknown
from ulpfuzz.strategies.graph import Extent, Params, output_name
from ulpfuzz.strategies.tensor import Tensor

from . import compiling
from .backward import nodes_behind
from .binding import bound, current
from .calling import Arguments, Function, Returned, Tensors, as_real, flattened, free_name
from .memory import dtype_name
from .options import checked, declared_shapes, inferred_shapes, where_names
from .state import Held, held_by, paired, without_namesake
from .watching import Watching

KERNEL, REFERENCE = 0, 1
SIDES = ("kernel", "reference")


@dataclass(frozen=True)
class Called:
    """One call of the kernel or of the reference. Its modules still hold the case's values."""

    returned: dict[Returned, Any]
    after: dict[str, torch.Tensor]
    """Each input as the call has left it."""
    spare: dict[Held, torch.Tensor]
    """The same for each buffer that is no input of the case."""
    leaves: dict[str, torch.Tensor]
    """The parameters, which get their gradients themselves."""
    replaced: Collection[str]
    """The buffers in whose place the module has put another tensor."""


@dataclass(frozen=True)
class Survey:
    """What one plain run of the reference shows."""

    returned: list[Returned]
    results: list[Any]
    after: dict[str, torch.Tensor]
    written: frozenset[str]
    own_backward: bool
    """Whether it has a `torch.autograd.Function`, whose gradient no trace would show."""
    tf32: bool
    """Whether PyTorch may round the operands of its products to TF32, in a dtype that is tested."""


def _labels(choices: Sequence[Any]) -> dict[object, Any]:
    """The choices of a parameter, under labels that a case file can hold."""

    def label(choice: object) -> object:
        plain = choice is None or type(choice) in (bool, int, str)
        if plain or (type(choice) is float and math.isfinite(choice)):
            return choice
        return getattr(choice, "__name__", None) or re.sub(r" at 0x\w+", "", repr(choice))

    labels = list(map(label, choices))
    return {
        f"{own}#{number}" if own in labels[number:] else own: choice
        for number, (own, choice) in enumerate(zip(labels, choices, strict=True), 1)
    }


class Subject:
    def __init__(
        self,
        kernel: Function,
        reference: Function,
        args: Sequence[Any],
        kwargs: Params,
        **options: Any,
    ) -> None:
        """Raises `UsageError` for what is wrong before the kernel has run."""
        self.kernel, self.reference = self.functions = kernel, reference
        for name, function in zip(SIDES, self.functions, strict=True):
            if not callable(function):
                raise UsageError(f"{name}: found {type(function).__name__}; expected a function")
        self.arguments, self.options = (
            Arguments(kernel, reference, args, kwargs),
            checked(**options),
        )
        self.choices = {name: _labels(own) for name, own in self.options.params.items()}
        self.default_params = {name: next(iter(own)) for name, own in self.choices.items()}
        self._differentiates = torch.is_grad_enabled()
        self._held = [held_by(own, self.arguments.leaves) for own in self.functions]
        self.pairing = paired(self._held[KERNEL], self._held[REFERENCE], self.options.names)
        self.freed: set[tuple[torch.device, int]] = set()
        """Where the reference's latest results lay, and their sizes in bytes."""
        self._surveys: dict[object, Survey] = {}
        parameters = [pair for pair in self.pairing.pairs if self._compares(*pair)]
        self._take(parameters)
        if buffers := [pair for pair in self.pairing.pairs if pair[REFERENCE].owner]:
            # A buffer that is only read is a constant, such as a table of angles.
            changed = self._written_anywhere()
            self._take(parameters + [pair for pair in buffers if pair[REFERENCE].name in changed])
        upstream = (
            name for name in self.options.mutates if re.fullmatch(r"grad_output(_\d+)?", name)
        )
        for name in set(self.options.mutates) - {*self.tensors, *upstream}:
            raise UsageError(f"mutates: {unknown('tensor', name, [*self.tensors, 'grad_output'])}")
        self._name_sizes()

    def _compares(self, mine: Held, other: Held) -> bool:
        """What both functions merely refer to is a constant, unless gradients are being tested."""
        if other.owner or dtype_name(as_real(other.tensor).dtype) not in DTYPES:
            return False
        tested = any(tensor.requires_grad for tensor in self.arguments.tensors.values())
        wanted = self._differentiates and tested and other.tensor.requires_grad
        return wanted or not (mine.variable and other.variable)

    def _take(self, pairs: Sequence[tuple[Held, Held]]) -> None:
        """Make these the case's tensors, after the arguments."""
        given, self.state = dict(self.arguments.tensors), dict[str, tuple[Held, Held]]()
        for pair in pairs:
            name = free_name(pair[REFERENCE].path or pair[REFERENCE].variable, given)
            tensor = min((own.tensor for own in pair[::-1]), key=torch.Tensor.element_size)
            wanted = any(own.tensor.requires_grad for own in pair)
            given[name], self.state[name] = tensor.detach().requires_grad_(wanted), pair
        if not given:
            raise UsageError("there is no tensor among the arguments")
        for name, tensor in given.items():
            if tensor.layout != torch.strided or tensor.is_meta:
                raise UsageError(f"{name}: expected a dense tensor that has values")
            if dtype_name(as_real(tensor).dtype) not in DTYPES:
                raise UsageError(f"{name}: {unknown('dtype', dtype_name(tensor.dtype), DTYPES)}")
        self.complex = {name for name, tensor in given.items() if tensor.is_complex()}
        self.tensors = {name: as_real(tensor.detach()) for name, tensor in given.items()}
        self.gradients = tuple(
            k for k, t in given.items() if t.requires_grad and self._differentiates
        )
        self._surveys.clear()

    def require_namesakes(self) -> None:
        """Raises `UsageError` for a gradient or a changed buffer that has no counterpart."""
        for side, alone in enumerate(self.pairing.alone):
            for own in alone:
                changed = side == REFERENCE and own.owner and own.name in self._written_anywhere()
                learnt = own.tensor.requires_grad and self._differentiates and not own.variable
                if changed or learnt:
                    raise UsageError(without_namesake(own, SIDES[side], SIDES[1 - side]))

    def called_with(self, args: Sequence[Any], kwargs: Params) -> "Subject":
        """On other arguments. If they lie outside the declared shapes, those are left out."""
        options = vars(self.options) | {"like_eager": self.options.like_eager is not False}
        options["params"] = {
            name: [value, *(own for own in self.options.params[name] if _differ(own, value))]
            for name, value in kwargs.items()
            if name in self.choices
        }
        own = {name: value for name, value in kwargs.items() if name not in self.choices}
        with suppress(UsageError):
            return Subject(self.kernel, self.reference, args, own, **options)
        options |= {"shapes": None, "dims": None, "where": None}
        return Subject(self.kernel, self.reference, args, own, **options)

    def _name_sizes(self) -> None:
        shapes = {
            k: tuple(t.shape)[: t.ndim - (k in self.complex)] for k, t in self.tensors.items()
        }
        fixed = {name: shapes.pop(name) for name in self.state}
        lengths = {length for shape in fixed.values() for length in shape}
        if self.options.shapes is None:
            self.shapes, self.sizes = inferred_shapes(shapes, lengths)
        else:
            self.shapes, self.sizes = declared_shapes(self.options.shapes, shapes)
        self.shapes |= inferred_shapes(fixed, lengths)[0]
        self.shapes |= {name: (*self.shapes[name], Extent("", 2)) for name in self.complex}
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

    def _as_given(self, name: str, tensor: torch.Tensor, side: int) -> torch.Tensor:
        tensor = torch.view_as_complex(tensor) if name in self.complex else tensor
        own = [held.tensor.dtype for held in self.state.get(name, ())]
        # A twin in another dtype keeps that.
        widened = own and own[side].itemsize > own[1 - side].itemsize
        return tensor.to(own[side]) if widened else tensor

    @contextmanager
    def called(
        self,
        side: int,
        tensors: Tensors,
        params: Params,
        wanted: Collection[str] = (),
        watching: Watching | None = None,
    ) -> Iterator[Called]:
        """The caller has made each argument require a gradient, if it is `wanted`."""
        state = {pair[side]: name for name, pair in self.state.items()}
        buffers = (own for own in self._held[side] if own.owner and own not in state)
        spare = {own: own.tensor.detach().clone() for own in buffers}
        with ExitStack() as stack:
            stack.enter_context(
                compiling.eagerly() if side == REFERENCE else compiling.without_limit()
            )
            if watching:
                by_path = {own.name: tensor for own, tensor in spare.items()}
                stack.enter_context(watching.watching(by_path | dict(tensors)))
            given = {name: self._as_given(name, own, side) for name, own in tensors.items()}
            values = spare | {own: given[name] for own, name in state.items()}
            stack.enter_context(bound(values, [own for own in state if state[own] in wanted]))
            args, kwargs = self.arguments.rebuilt(given)
            result = self.functions[side](*args, **{**kwargs, **self.chosen(params)})
            now = {own: as_real(current(own).detach()) for own in values}
            after = dict(tensors) | {k: now[own].to(tensors[k].dtype) for own, k in state.items()}
            yield Called(
                flattened(result),
                after,
                {own: now[own] for own in spare},
                {name: own.tensor for own, name in state.items()},
                [state.get(own, own.name) for own in values if current(own) is not own.tensor],
            )

    def surveyed(self, tensors: Tensors, params: Params) -> Survey:
        """Raises `CaseError` if the reference refuses these, and `UsageError` if nothing can
        judge it.
        """
        watching, fresh = Watching(), {}
        try:
            with torch.inference_mode(False), torch.enable_grad():
                for name, tensor in tensors.items():
                    own = tensor.clone() if tensor.is_inference() else tensor.detach()
                    own.requires_grad_(name in self.gradients and name not in self.state)
                    fresh[name] = own.clone(memory_format=torch.contiguous_format)
                with self.called(REFERENCE, fresh, params, self.gradients, watching) as called:
                    results = list(called.returned.values())
                    nodes = nodes_behind([*results, *called.after.values()])
        except Exception as error:
            if watching.failure is None:
                raise CaseError("", f"the reference raised {described(error)}") from error
        if watching.failure:
            raise watching.failure
        own_backward = any(isinstance(node, torch.autograd.function.FunctionCtx) for node in nodes)
        written = frozenset({*watching.written, *called.replaced})
        products = set(map(dtype_name, watching.tf32_products))
        tf32 = bool(products) and "float32" in (*products, *(self.options.dtypes or ()))
        return Survey(list(called.returned), results, called.after, written, own_backward, tf32)

    def survey(self, params: Params) -> Survey | None:
        """On the example, without its tensors. None if the reference refuses it."""
        if (key := tuple(params.items())) not in self._surveys:
            with suppress(CaseError):
                self._surveys[key] = replace(
                    self.surveyed(self.tensors, params), results=[], after={}
                )
        return self._surveys.get(key)

    def _surveys_of_each_choice(self) -> Iterator[Survey]:
        choices = ({name: label} for name, own in self.choices.items() for label in own)
        return filter(None, (self.survey(self.default_params | own) for own in ({}, *choices)))

    def _written_anywhere(self) -> set[str]:
        return {name for survey in self._surveys_of_each_choice() for name in survey.written}

    @property
    def traits(self) -> tuple[str, ...]:
        """Those that were declared, and those that the reference itself has on a GPU."""
        found = [*self.options.traits]
        if any(tensor.is_cuda for tensor in self.tensors.values()):
            found.append(TENSOR_CORES)
            found += ["tf32" for survey in self._surveys_of_each_choice() if survey.tf32]
        return tuple(dict.fromkeys(found))

    @cached_property
    def written(self) -> list[str]:
        """The inputs that the reference changes, for any choice of a parameter."""
        names = self._written_anywhere()
        return [name for name in self.tensors if name in names]

    def outputs(self, side: int, results: Sequence[Any], after: Tensors) -> dict[str, torch.Tensor]:
        """A function that returns nothing works in place, so what it writes is its output."""
        for result in (result for result in results if not isinstance(result, torch.Tensor)):
            raise UsageError(
                f"the {SIDES[side]} returned a {type(result).__name__}; expected tensors"
            )
        written = {name: after[name] for name in (self.written if after else ())}
        given = [as_real(result.to_dense()) for result in results] or written.values()
        named = {output_name(number): tensor for number, tensor in enumerate(given, 1)}
        return named | ({f"{name}_after": t for name, t in written.items()} if results else {})


def _differ(a: object, b: object) -> bool:
    return a is not b and not (type(a) in (bool, int, float, str) and repr(a) == repr(b))
