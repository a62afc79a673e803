"""A case: one op, its parameters and its input tensors. An invalid one cannot be built."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from .calls import DIRECTIONS, check_call_forms
from .dtypes import DTYPES, Array
from .errors import CaseError, require, shown, unknown
from .functions import COMPLEX
from .graph import SAMPLED, Graph, Inputs, Interface, Node, Params, Retrace, digest, value_name
from .layouts import Layout
from .ops.chain import op_named
from .ops.graph import Step, cotangent_names, graph_op, resolve
from .ops.spec import Op, Output, Signature
from .snippet import IN_PLACE, OUT, Snippet
from .tensor import Tensor
from .values import Recipe

ROUTES = ("dense", "to_mkldnn", "forced", "inputs", "constants", "jvp", "dual", "reverse")
MAX_THREADS = 256
MAX_REPEATS = 1000
MAX_ELEMENTS = 1 << 28
WORK_PER_ELEMENT = 1 << 14
"""The size limit admits this many multiply-adds for each element that it admits.

By default, that is enough for any product of two matrices whose tensors are within the limit.
"""
_TENSORS_OF_A_GRAPH = 8
"""Its reference holds all of its values at once."""


@dataclass(frozen=True, eq=False)
class Case:
    """Immutable. After construction, `params` holds every parameter, with defaults filled in."""

    op: str
    inputs: Mapping[str, Tensor]
    params: Mapping[str, Any] = field(default_factory=dict)
    grad_output: Tensor | None = None
    threads: int = 1
    route: str | None = None
    deterministic: bool = False
    """Whether to run in the framework's deterministic mode."""
    repeats: int = 1
    """How many times to run it, comparing the bits."""
    network: str = ""
    """The model that uses this config, if it was harvested from one. It is no part of equality."""
    after: tuple["Case", ...] = ()
    """The calls that a fresh process makes first, each `repeats` times. They are not judged."""
    graph: Graph | None = None
    """How its ops feed each other, where `op` does not say."""
    tangents: Mapping[str, Tensor] = field(default_factory=dict)
    """A direction in some inputs, for forward mode."""
    second_tangents: Mapping[str, Tensor] = field(default_factory=dict)
    out: Tensor | str | None = None
    """The tensor that the op writes to, or the name of the input that is that tensor."""
    in_place: bool = False

    def __post_init__(self) -> None:
        self._check_types()
        object.__setattr__(self, "inputs", MappingProxyType(self.spec.read_inputs(self.inputs)))
        object.__setattr__(self, "params", MappingProxyType(self.spec.read_params(self.params)))
        if self.graph:
            self._follow_graph(self.graph)
        for name, most in (("threads", MAX_THREADS), ("repeats", MAX_REPEATS)):
            if type(count := getattr(self, name)) is not int or not 1 <= count <= most:
                raise CaseError(name, f"found {shown(count)}; expected 1 to {most}")
        if self.route is not None and self.route not in ROUTES:
            raise CaseError("route", unknown("route", self.route, ROUTES))
        shape, dtype = self.signature.outputs[self.seeded]
        if (grad := self.grad_output) is not None:
            require(self.differentiable, "grad_output", "no input of this case has a gradient")
            require(not grad.storage.sparse, "grad_output.storage", "expected dense")
            if grad.shape != shape:
                problem = f"found {shown(grad.shape)}; the output has {shown(shape)}"
                raise CaseError("grad_output.shape", problem)
            if grad.dtype != dtype:
                raise CaseError("grad_output.dtype", f"found {grad.dtype}; the output is {dtype}")
        for name in DIRECTIONS:
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))
        if self.tangents or self.second_tangents or self.written:
            check_call_forms(self)

    def _follow_graph(self, graph: Graph) -> None:
        """Trace the reference again if the arguments are new, and fit the further cotangents."""
        inputs = dict(self.inputs)
        if absent := [name for name in graph.inputs if name not in inputs]:
            graph = graph.without(absent)
        given = (inputs[name] for name in graph.inputs)
        if graph.interface and graph.traced_on != digest(given, self.params):
            if graph.retrace is None:
                raise CaseError("graph", "it was traced on other arguments")
            graph, fitted = graph.retrace(graph.interface, inputs, self.params)
            inputs |= fitted
        if graph is not self.graph:
            object.__setattr__(self, "graph", graph)
            del vars(self)["spec"]
        vars(self)["signature"] = self.spec.check(inputs, self.params)
        outputs = self.signature.outputs
        if self.snippet and (self.params[IN_PLACE] or self.params[OUT] in inputs):
            target = inputs[self.params[OUT] or graph.inputs[0]]
            fits = list(outputs.values()) == [(target.shape, target.dtype)]
            require(fits, "params", "its result does not fit the input that it is written to")
        for name in inputs.keys() - set(graph.inputs):
            cotangent = inputs.pop(name)
            if name in cotangent_names(graph):
                inputs[name] = cotangent.cycled_to(*outputs[name.removeprefix("grad_")])
        object.__setattr__(self, "inputs", MappingProxyType(self.spec.read_inputs(inputs)))

    def _check_types(self) -> None:
        for name in ("inputs", "params", *DIRECTIONS):
            if not isinstance(found := getattr(self, name), Mapping):
                raise CaseError(name, f"found {type(found).__name__}; expected a dict by name")
        for name, tensor in self.tensors.items():
            if not isinstance(tensor, Tensor):
                problem = f"found {type(tensor).__name__}; expected a Tensor: use Tensor.of(values)"
                raise CaseError(name if name == "grad_output" else f"inputs.{name}", problem)
        object.__setattr__(self, "after", tuple(self.after))
        for earlier in self.after:
            if not isinstance(earlier, Case) or earlier.after:
                raise CaseError("after", "expected cases that have no `after` of their own")

    @cached_property
    def spec(self) -> Op:
        return graph_op(self.op, self.graph) if self.graph else op_named(self.op)

    @property
    def traits(self) -> tuple[str, ...]:
        """Those that a user's kernel has declared."""
        return self.graph.interface.traits if self.graph and self.graph.interface else ()

    @property
    def traced(self) -> bool:
        """Whether its graph is the trace of a reference that PyTorch runs."""
        return self.graph is not None and self.graph.interface is not None

    @property
    def snippet(self) -> Snippet | None:
        return self.graph.interface.snippet if self.graph and self.graph.interface else None

    @property
    def of_kernel(self) -> bool:
        """Whether it is a case of a user's `Kernel`, which alone can run it."""
        return self.traced and not self.snippet

    @property
    def named_dtype(self) -> str:
        """As `dtype`, but for a case that holds complex numbers as pairs."""
        pairs = self.snippet and next(iter(self.operands or self.inputs)) in self.snippet.complex
        return next((k for k, own in COMPLEX.items() if pairs and own == self.dtype), self.dtype)

    @cached_property
    def signature(self) -> Signature:
        return self.spec.check(self.inputs, self.params)

    @cached_property
    def dtype(self) -> str:
        """The dtype that the case is reported under: the first input's, unless others promote."""
        if self.spec.promotes:
            return self.signature.outputs["output"].dtype
        special = *self.spec.indexes, *self.spec.structured
        numbers = [t for k, t in self.inputs.items() if k not in special and not self._masks(t)]
        return [*numbers, *self.inputs.values()][0].dtype

    def _masks(self, tensor: Tensor) -> bool:
        """Whether it holds bools in a place that takes no numbers of that dtype."""
        return tensor.dtype == "bool" and bool(self.spec.graph or "bool" not in self.spec.dtypes)

    @property
    def arguments(self) -> dict[str, Any]:
        """The parameters as an op receives them: defaults that depend on a shape are spelt out."""
        return {**self.params, **self.signature.resolved}

    @property
    def changed_params(self) -> dict[str, Any]:
        """The parameters that are not at their defaults."""
        return {k: v for k, v in self.params.items() if v != self.spec.params[k].default}

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The inputs, and whichever it has of `grad_output`, the tangents and `out`."""
        return (
            {**self.read, "out": self.out}
            if self.out is not None and not isinstance(self.out, str)
            else self.read
        )

    @property
    def read(self) -> dict[str, Tensor]:
        """The tensors that the results depend on."""
        found = dict(self.inputs)
        if self.grad_output is not None:
            found["grad_output"] = self.grad_output
        for name, prefix in DIRECTIONS.items() if self.tangents else ():
            found |= {prefix + key: tensor for key, tensor in getattr(self, name).items()}
        return found

    @property
    def written(self) -> str:
        """The name of the tensor that receives the output, if one does."""
        if self.out is None:
            return next(iter(self.inputs)) if self.in_place else ""
        return self.out if isinstance(self.out, str) else "out"

    @property
    def updated(self) -> list[str]:
        """The inputs whose final values are outputs too."""
        return [name for name in self.inputs if f"{name}_after" in self.outputs]

    @property
    def call_forms(self) -> set[str]:
        """What a backend must take, beyond the plain call of the op."""
        forms = {"tangents": self.tangents, "out": self.out, "in_place": self.in_place}
        forms["only_pytorch"] = self.signature.only_pytorch
        return {name for name, present in forms.items() if present}

    @property
    def operands(self) -> dict[str, Tensor]:
        """The tensors that hold numbers to compute with, as opposed to indices and masks."""
        special = *self.indexes, *self.spec.structured
        return {k: t for k, t in self.read.items() if k not in special and not self._masks(t)}

    @cached_property
    def indexes(self) -> dict[str, int]:
        """The inputs that hold indices, each with the size of the axis that it indexes."""
        return {
            name: extent(self.inputs, self.params)
            for name, extent in self.spec.indexes.items()
            if name in self.inputs and not DTYPES[self.inputs[name].dtype].floating
        }

    def _outside(self, name: str) -> Array:
        values = self.inputs[name].array
        ignored = values == self.params.get("ignore_index", self.indexes[name] - 1)
        return np.asarray(((values < 0) | (values >= self.indexes[name])) & ~ignored)

    def _fitted(self, name: str) -> Tensor:
        tensor = self.inputs[name]
        return replace(
            tensor, data=self.spec.domains[name].fit(tensor.array, self.inputs, self.params)
        )

    def _unfit(self) -> list[str]:
        present = (name for name in self.spec.domains if name in self.inputs)
        return [
            n for n in present if not np.array_equal(self._fitted(n).array, self.inputs[n].array)
        ]

    def check_values(self) -> None:
        """Refuse values that the op is not defined for, such as an index that is out of range."""
        for name, size in self.indexes.items():
            if (outside := self.inputs[name].array[self._outside(name)]).size:
                problem = f"found the index {outside[0]}; expected 0 to {size - 1}"
                raise CaseError(f"inputs.{name}", problem)
        for name in self._unfit():
            raise CaseError(f"inputs.{name}", f"expected {self.spec.domains[name].meaning}")

    def with_valid_values(self) -> "Case":
        """The case with such values brought into range."""
        wrapped = {
            name: replace(self.inputs[name], data=self.inputs[name].array % size)
            for name, size in self.indexes.items()
            if self._outside(name).any()
        }
        case = self.with_tensors(wrapped) if wrapped else self
        fitted = {name: case._fitted(name) for name in case._unfit()}
        return case.with_tensors(fitted) if fitted else case

    @cached_property
    def seeded(self) -> str:
        """The output that `grad_output` is for: the first that holds floats."""
        outputs = self.signature.outputs
        floats = (
            k for k in outputs if k.startswith("output") and DTYPES[outputs[k].dtype].has_gradient
        )
        return next(floats, "output")

    @property
    def differentiable(self) -> list[str]:
        if not DTYPES[self.signature.outputs[self.seeded].dtype].has_gradient:
            return []
        return [
            name
            for name, tensor in self.inputs.items()
            if DTYPES[tensor.dtype].has_gradient and name not in self.spec.without_gradient
        ]

    @property
    def cotangents(self) -> dict[str, str]:
        """For each output that the backward pass starts from, the tensor that it starts with."""
        if self.grad_output is None:
            return {}
        further = (k for k in self.signature.outputs if f"grad_{k}" in self.inputs)
        return {name: f"grad_{name}" for name in further} | {self.seeded: "grad_output"}

    @cached_property
    def steps(self) -> list[Step]:
        """Of a graph or a chain."""
        return resolve(self.spec.graph, self.inputs, self.params)[0] if self.spec.graph else []

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """The shape and dtype of every output, gradients last."""
        names = self.differentiable if self.grad_output is not None else []
        gradients = {f"grad_{n}": Output(self.inputs[n].shape, self.inputs[n].dtype) for n in names}
        output = self.signature.outputs["output"]
        tangents = {
            f"tangent_{k}": own
            for k, own in {"output": output, **gradients}.items()
            if self.tangents
        }
        tangents |= {"tangent_tangent_output": output} if self.second_tangents else {}
        return {**self.signature.outputs, **gradients, **tangents}

    @cached_property
    def size(self) -> int:
        """The number of input elements."""
        return sum(tensor.size for tensor in self.inputs.values())

    @cached_property
    def work(self) -> int:
        """Roughly how many arithmetic steps the forward pass takes."""
        output = math.prod(self.signature.outputs["output"].shape)
        return max(self.size, output * self.signature.terms)

    def with_tensors(self, changes: Mapping[str, Tensor], **others: Any) -> "Case":
        """The same case with some of `tensors` replaced, and perhaps `others` of its fields."""
        return replace(self, **self._fields({**self.tensors, **changes}), **others)

    def _fields(self, tensors: dict[str, Tensor]) -> dict[str, Any]:
        """The arguments that give a case like this one these `tensors`."""
        fields: dict[str, Any] = {"grad_output": tensors.pop("grad_output", None)}
        if isinstance(self.out, Tensor):
            fields["out"] = tensors.pop("out")
        for name, prefix in DIRECTIONS.items():
            fields[name] = MappingProxyType(
                {key: tensors.pop(prefix + key) for key in getattr(self, name)}
            )
        return fields | {"inputs": MappingProxyType(tensors)}

    def with_recipes(self, recipes: Mapping[str, Recipe]) -> "Case":
        """New values for some tensors."""
        tensors = {
            k: t.with_recipe(recipes[k]) if k in recipes else t for k, t in self.tensors.items()
        }
        return self.with_tensors(tensors) if self.traced else self._unchecked(tensors)

    def laid_out(self, layouts: Mapping[str, Layout]) -> "Case":
        """Other layouts for some dense tensors of a single op, as `Tensor.laid_out` takes them."""
        tensors = self.tensors.items()
        copy = self._unchecked(
            {k: t.laid_out(*layouts[k]) if k in layouts else t for k, t in tensors}
        )
        vars(copy).pop("config", None)
        return copy

    def for_the_reference(self, read: Mapping[str, Tensor], arguments: Params) -> "Case":
        """With shapes and arguments that its op may not take. `outputs` keeps the old shapes."""
        copy, resolved = self._unchecked({**self.tensors, **read}), self.signature.resolved
        vars(copy)["signature"] = replace(self.signature, resolved={**resolved, **arguments})
        return copy

    def _unchecked(self, tensors: dict[str, Tensor]) -> "Case":
        """With tensors of the same shapes and dtypes. What follows from those is kept."""
        copy = object.__new__(Case)
        vars(copy).update(vars(self), **self._fields(tensors))
        vars(copy).pop("steps", None)  # They hold the old tensors.
        return copy

    def check_size(self, limit: int) -> None:
        """Refuse a case that is too large to run, without allocating any of it."""
        sizes = {f"inputs.{name}": _footprint(t) for name, t in self.inputs.items()}
        sizes |= {k: _footprint(t) for k, t in self.tensors.items() if k not in self.inputs}
        sizes["the output"] = math.prod(n or 1 for n in self.signature.outputs["output"].shape)
        sizes["the padded input"] = self.signature.padded
        if graph := self.spec.graph:
            sizes |= {f"graph.constants.{k}": _footprint(t) for k, t in graph.constants.items()}
            sizes |= {
                f"graph.{s.name}": math.prod(n or 1 for n in s.output.shape) for s in self.steps
            }
        advice = "raise it with --max-elements"
        for name, size in sizes.items():
            if size > limit:
                problem = f"needs {shown(size)} elements, and the limit is {limit}; {advice}"
                raise CaseError(name, problem)
        if graph and (total := sum(sizes.values())) > (most := limit * _TENSORS_OF_A_GRAPH):
            problem = f"needs {total} elements in all, and the size limit allows {most}; {advice}"
            raise CaseError("graph", problem)
        if self.work > (most := limit * WORK_PER_ELEMENT):
            problem = f"needs {self.work} multiply-adds, and the size limit allows {most}; {advice}"
            raise CaseError("inputs", problem)

    @cached_property
    def config(self) -> tuple[object, ...]:
        """Everything but the values."""
        tensors = tuple((name, tensor.config) for name, tensor in self.tensors.items())
        wiring = (self.graph.wiring,) if self.graph else ()
        target = ((self.written, self.in_place),) if self.written else ()
        return self.op, tuple(self.params.items()), tensors, *self._settings[:-1], *wiring, *target

    @property
    def _settings(self) -> tuple[int, str | None, bool, int]:
        return self.threads, self.route, self.deterministic, self.repeats

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.config, self.repeats, self.after, *self.tensors.values()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[object, ...]:
        tensors = {name: replace(tensor) for name, tensor in self.tensors.items()}  # Unexpanded.
        own: dict[str, Any] = {"out": self.out} | self._fields(tensors)
        settings = *self._settings, self.network, self.after, self.graph
        forms = *(dict(own[name]) for name in DIRECTIONS), own["out"], self.in_place
        return Case, (
            self.op,
            dict(own["inputs"]),
            dict(self.params),
            own["grad_output"],
            *settings,
            *forms,
        )


def case_of(step: Step) -> Case:
    """A step of an op in `OPS`, by itself."""
    return Case(step.op.name, step.inputs, step.params)


def snippet_case(
    op: str, interface: Interface, inputs: Inputs, params: Params, retrace: Retrace
) -> Case:
    """Without gradients. Raises `CaseError` for what PyTorch refuses."""
    node = Node(SAMPLED, {}, {"size": (), "dtype": "float32"})
    untraced = Graph(tuple(inputs), (node,), {"output": value_name(1)}, {}, interface, "", retrace)
    return Case(op, inputs, params, graph=untraced)


def _footprint(tensor: Tensor) -> int:
    # An empty tensor counts its other axes: reducing it allocates them.
    return max(math.prod(n or 1 for n in tensor.shape), tensor.span, *tensor.steps)
