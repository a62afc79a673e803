"""What a backend is: a writer of small programs that run a case in one framework.

A worker executes the program, and a repro script embeds the same text, so the two cannot drift.
Only a backend's `probe.py`, which runs inside the worker, imports the framework.
"""

import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.dtypes import Array, portable
from ulpfuzz.strategies.ops import FAMILIES, OPS
from ulpfuzz.strategies.tensor import Tensor

from .definition import Definition, ambient

SPARSE_KERNEL = "sparse kernel"
DENSE_FALLBACK = "dense fallback"
STRIDES = "strides"
MOST_GUARDED = 1 << 24
"""Elements of an input. Guarding takes two more copies of it."""


class Unsupported(Exception):
    """The backend cannot run this case. The message says why."""


def unless(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@dataclass(frozen=True)
class Program:
    source: str
    """Follows the backend's prelude, and defines `run(**arguments)`, which returns the outputs."""
    arguments: Mapping[str, Array]
    storage: str = ""
    """For sparse inputs: `SPARSE_KERNEL` or `DENSE_FALLBACK`."""
    composed: bool = False
    """Whether ulpfuzz put the op together from several of the framework's."""
    guarded: str = ""
    """The source with each input given to a function of `guard.py`. A worker runs this one."""

    def with_values_of(self, case: Case) -> "Program":
        tensors = case.tensors
        arguments = {
            name: portable(tensors[name].array) if name in tensors else array
            for name, array in self.arguments.items()
        }
        return Program(self.source, arguments, self.storage, self.composed, self.guarded)

    def without_values_of(self, case: Case) -> "Program":
        """`with_values_of` puts them back."""
        empty = {name: np.empty(0) for name in self.arguments if name in case.tensors}
        return replace(self, arguments={**self.arguments, **empty})


@dataclass(frozen=True)
class Watch:
    before: Sequence[str]
    """The lines that follow the one that builds an input."""
    after: Sequence[str]
    damaged: str
    """An expression for the values that a call should not have written."""


@dataclass(frozen=True)
class Description:
    """What a backend's probe finds in the worker."""

    missing: str = ""
    """Why the backend cannot run here, if it cannot."""
    version: str = ""
    traits: frozenset[str] = frozenset()
    """Those that the backend declares at run time."""
    functions: Mapping[str, Any] = field(default_factory=dict)
    """A kernel file's functions, each as the fields of `kernel_file.contract.Function`."""
    kernels: Collection[str] = ()
    """The names of a kernel file's `Kernel` objects."""
    mutates: Any = None
    """A kernel file's `MUTATES`, as it was written."""
    omits: Any = None
    """Its `OMITS`, likewise."""
    lacks: Collection[str] = ()
    """The dtypes for which this hardware has no kernels, and `STRIDES` if it keeps none."""
    late_modules: Sequence[str] = ()
    """Slow imports that tangents or the deterministic mode bring, and that a fork can inherit."""
    gpu: bool = False
    """Whether its kernels run on a GPU. The probe has then warmed the worker up."""
    free_gpu_bytes: int | None = None
    """After the warm-up, if the framework tells."""


@dataclass(frozen=True)
class Wording:
    """How reports and drafts speak of a backend."""

    framework: str = ""
    place: str | None = None
    """In a draft's title. None stands for "in" and its name."""
    trackers: tuple[str, ...] = ()
    """Where its drafts go."""
    provider: str = ""
    usual_kernels: tuple[str, ...] = ()
    """The starts of the names that say nothing of a fault."""
    functions: str = ""
    """A pattern for the framework's own name of an op in a script."""

    @property
    def foreign(self) -> bool:
        """Whether its ops and parameters have other names than a case's, which are PyTorch's."""
        return self.framework not in ("", "PyTorch")


class Contrast(NamedTuple):
    """A variant that lacks one thing, such as an optimiser."""

    trigger: str
    row: Definition
    label: str = ""
    """In a script, if one can switch to it halfway."""


class Control(NamedTuple):
    """Another way to the same result, which a draft's script can show beside the failing call."""

    label: str
    settings: "Backend"
    writer: "Backend"
    route: str


class Backend(ABC):
    name: str
    row: Definition
    keys: frozenset[str] = frozenset()
    """Which of `device`, `compiler`, `provider` and `options` its row may have."""
    imports = ""
    prelude: str
    """The imports and settings that every program starts with."""
    needs_its_settings = False
    """Whether a script must keep them even where it seems to work without."""
    variables = ""
    """A pattern for the environment variables that change its kernels."""
    late_variables = "$"
    """A pattern for those that are read after a fork, and need no process of their own."""
    env: Mapping[str, str] = {}
    """Those that are set, by its row or around ulpfuzz."""
    wording = Wording()
    bases: tuple[str, ...] = ()
    """The built-in backends on the CPU whose faults it would inherit."""
    modules: tuple[str, ...] = ("numpy",)
    """Slow imports that are safe to do before a fork."""
    import_environment: Mapping[str, str] = {}
    """Environment variables that those imports need."""
    option: Any = ""
    """Tells the probe which backend it serves."""
    traits: frozenset[str] = frozenset()
    routes: tuple[str, ...] = ("",)
    folding_routes: tuple[str, ...] = ()
    """Those that build some inputs' values into the program."""
    refusals: tuple[str, ...] = ()
    """Patterns for the exceptions, as "Type: message", by which the framework declines a case."""
    sparse_refusals: tuple[str, ...] = ()
    """More of them, for a program that tries a sparse kernel."""
    names_its_kernels = False
    """Whether it has computed nothing unless the probe has seen a kernel."""
    unproven = ""
    """Why a result that it did not compute is `unsupported`, if there is more to say."""
    refuses_by_value = False
    """Whether it may decline one set of values, and run another."""
    guards_each_call = False
    """Whether its inputs are guarded on every set of values, and not once for a config."""
    compiles = False
    """Whether a new config costs far more than new values do."""
    slowness = 1
    """Scales the time after which a case counts as hung."""
    fuses = False
    """Whether it optimises across ops, so that graphs are worth its time."""
    contrast: Contrast | None = None
    route_labels: Mapping[str, str] = {}
    """For the routes that may serve as a script's control."""
    wants_baseline = False
    """Whether its tracker asks for a result in float64 beside the eager one."""
    takes_bytes = True
    """Whether it gets 8-bit dtypes without being asked."""
    takes_strides = True
    """Whether a tensor's layout reaches it."""
    has_threads = False
    """Whether a case's `threads` reaches it."""
    has_deterministic_mode = False
    aim: Aim | None = None
    """What its library takes, if that is so little that it needs draws of its own."""
    call_forms: frozenset[str] = frozenset()
    """Those of `Case.call_forms` that it takes."""
    tangent_routes: tuple[str, ...] = ()
    """In place of `routes`, for a case with tangents."""
    varies_shapes = False
    """Whether what it has compiled serves other sizes, which are then worth running."""
    fills: tuple[str, ...] = ()
    """The functions of `guard.py` that fill the memory which its outputs will be given."""
    accountable = True
    """Whether its failures are findings."""
    attachments: Mapping[str, bytes] = {}
    """The files that go beside a repro script."""

    def __init__(self, row: Definition, *settings: str, **environment: str) -> None:
        """`settings` are lines of the prelude, and `environment` is what the row may override."""
        self.name, self.row, self._settings = row.name, row, settings
        self.env = environment | ambient(self.variables) | dict(row.env)
        self.prelude = self._prelude(row.setup_lines())
        self.traits |= set(row.traits)
        self.refusals += row.refuses
        early = {k: v for k, v in row.env.items() if not re.match(self.late_variables, k)}
        self.import_environment = {**self.import_environment, **early}
        self.needs_its_settings = bool(row.setup or early or row.options)
        self.bases = (row.base,) if row.name != row.base else ()

    def _prelude(self, setup: Sequence[str]) -> str:
        variables = f"import os\n\nos.environ.update({self.env!r})\n" if self.env else ""
        lines = "\n".join([*setup, *self._settings])
        return f"{variables}{self.imports}\n\n{lines}".strip()

    @property
    def script_prelude(self) -> str:
        """The prelude of a repro script, which must also work on another machine."""
        if not self.row.setup.endswith(".py"):
            return self.prelude
        return self._prelude(self.row.setup_lines(portable=True))

    @property
    def draft_wording(self) -> Wording:
        """Drafts for a backend with a `setup` of its own go to its owner, and not upstream."""
        if self.row.setup:
            own = (self.row.tracker,) if self.row.tracker else ()
            return replace(self.wording, place=None, trackers=own)
        return (
            replace(self.wording, trackers=(self.row.tracker,))
            if self.row.tracker
            else self.wording
        )

    def varied(self, variant: str, **changes: Any) -> Definition:
        return replace(self.row, name=f"{self.name}:{variant}", **changes)

    def controls(self, route: str, triggers: Collection[str]) -> Iterator[Control]:
        """For a failure with these triggers, from the one that says most about it."""
        if self.contrast and self.contrast.label and self.contrast.trigger in triggers:
            variant = type(self)(self.contrast.row)
            yield Control(self.contrast.label, variant, variant, route)
        for other, label in self.route_labels.items() if "route" in triggers else ():
            if other != route and other in self.routes:
                yield Control(label, self, self, other)

    def plain(self, route: str) -> tuple["Backend", str]:
        """What writes the call in another dtype as a control, and by which route."""
        return self, route

    def watching(self, name: str, tensor: Tensor, cause: str) -> "Watch | None":
        """How a draft's script can show that this input, or the memory around it, is damaged."""
        return None

    def function_body(self, program: Program, alone: bool) -> Program | None:
        """With the standard's own formula in place of the op, evaluated `alone` or by this."""
        return None

    def owes(self, family: str, backward: bool) -> bool:
        """Whether `doctor --check` may demand a result of its own for such a program."""
        return True

    @property
    def probe(self) -> Path:
        return Path(inspect.getfile(type(self))).with_name("probe.py")

    @abstractmethod
    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        """Ways to run the case, best first; a refusal leads to the next. Raises `Unsupported`."""

    def validate(self, description: Description) -> None:  # noqa: B027 - most need no check
        """Raise `UsageError` if the user's own code cannot be used as it is."""

    def warnings(self, description: Description) -> list[str]:
        """What the user should know of their code, although it can be used."""
        return []

    def shares_programs(self, case: Case) -> bool:
        """Whether the case's programs serve any values on which this is true as well."""
        return not (case.traced or has_sparse(case))

    def takes_snippets(self, op: str) -> bool:
        """Whether it may run a snippet of this function, or of `CHAIN`."""
        return False

    def packs(self, case: Case) -> bool:
        """Whether compiling the case together with others saves time, and `packed` takes it."""
        return False

    def packed(self, cases: Sequence[Case]) -> Program:
        """One program for all, in which `packing.named` gives each argument and output its name."""
        raise NotImplementedError

    def python(self) -> str | None:
        """The interpreter of its workers, if it has an environment of its own."""
        return self.row.python or None

    def ops(self, description: Description) -> Collection[str]:
        """The ops that it may be able to run."""
        return self.aim.ops if self.aim else [*OPS, *[CHAIN] * self.fuses]

    def aim_here(self, description: Description) -> Aim | None:
        """Its aim, without the dtypes on which draws would be wasted on this hardware."""
        if self.aim is None:
            return None
        return replace(self.aim, dtypes=[d for d in self.aim.dtypes if d not in description.lacks])

    def refuses(self, error: str, case: Case, program: Program) -> bool:
        extra = self.sparse_refusals if program.storage == SPARSE_KERNEL else ()
        return any(re.search(pattern, error) for pattern in self.refusals + extra)

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        """The outputs that this backend's library computed, going by the kernels that ran."""
        return list(outputs)

    def without_library(self, case: Case, route: str) -> "Backend | None":
        """This backend with its library off, where the framework may do the work by itself.

        A failed call leaves no list of kernels. A failure that recurs there is not the library's.
        """
        return None


def has_sparse(case: Case) -> bool:
    return any(tensor.storage.sparse for tensor in case.inputs.values())


def as_sliding(case: Case) -> Case:
    """An adaptive pooling as a plain one, for a framework that has no other."""
    counts = case.params["output_size"]
    axes = list(zip(case.inputs["input"].shape[-len(counts) :], counts, strict=True))
    unless(all(size % count == 0 for size, count in axes), "its windows differ in size")
    params = {key: value for key, value in case.params.items() if key != "output_size"}
    kernel = [size // count for size, count in axes]
    return Case(case.op.removeprefix("adaptive_"), case.inputs, params | {"kernel_size": kernel})


def arguments_of(name: str, tensor: Tensor) -> dict[str, Array]:
    """The NumPy arrays from which a program builds a tensor."""
    if not tensor.storage.sparse:
        return {name: portable(tensor.array)}
    parts = tensor.storage.encode(tensor.array)
    return {f"{name}_{part}": portable(array) for part, array in parts.items()}


def function(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    return f"def {name}({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in body)


def literal(value: object) -> str:
    if value in (math.inf, -math.inf):
        return repr(value).replace("inf", "np.inf")
    return repr(list(value) if isinstance(value, tuple) else value)


def listed(tensor: Tensor) -> str:
    """A tensor's values as nested lists."""
    return re.sub(r"\b(nan|inf)\b", r"np.\1", repr(portable(tensor.array).tolist()))


def forward_inputs(case: Case) -> list[str]:
    """The inputs of the forward pass, which leaves out a graph's further cotangents."""
    return [name for name in case.inputs if not name.startswith("grad_output_")]


def keywords(params: Mapping[str, Any]) -> list[str]:
    return [f"{key}={literal(value)}" for key, value in params.items()]


def filled(template: str, case: Case) -> str:
    """A template with the case's parameters, as literals, in its braces."""
    return template.format(**{name: literal(value) for name, value in case.arguments.items()})


def from_families(package: str) -> dict[str, Any]:
    """The `OPS` tables of a backend's family files, as one."""
    names = (f"{package}.{family}" for family in FAMILIES)
    return {op: v for name in names if find_spec(name) for op, v in import_module(name).OPS.items()}


def by_name(names: Iterable[str]) -> str:
    """A dict display of the variables with these names."""
    return "{" + ", ".join(f'"{name}": {name}' for name in names) + "}"
