"""The ways in which a case differs from a plain one, and how to undo each.

Shrinking undoes those that a failure survives. Those that it does not are its triggers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from ulpfuzz.backends import VARIANT_TRIGGERS
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.ops.params import REQUIRED
from ulpfuzz.strategies.snippet import is_constant
from ulpfuzz.strategies.storage import DENSE

EARLIER_CALLS = "earlier calls"
_ROOMY = 4096
SHORT = 4
"""Up to this many terms or outputs, no kernel has started on its vector loop."""


class Axis(Enum):
    """The sorts of trigger, by how firmly they tell one fault from another."""

    DTYPE = auto()
    PATH = auto()
    """A layout, storage, route or non-finite value: another code path."""
    MODE = auto()
    """A flag or a named mode."""
    ARGUMENT = auto()
    """A numeric parameter, an optional input or a setting. Others can often stand in for it."""
    DATA = auto()
    """Size or values, which trade against each other."""
    VARIANT = auto()
    """An optimiser or instruction set. It depends too much on the machine to name a fault."""


@dataclass(frozen=True)
class Trigger:
    """Something about a case without which its failure vanishes."""

    axis: Axis
    name: str
    value: str = ""
    """The part of its value that identifies a fault."""
    detail: str = ""
    """The rest, for people."""

    @property
    def key(self) -> str:
        return f"{self.name}={self.value}" if self.value else self.name

    def __str__(self) -> str:
        return f"{self.key} ({self.detail})" if self.detail else self.key


@dataclass(frozen=True)
class Feature:
    trigger: Trigger
    undone: Callable[[], Case | None]
    subject: str = ""
    """The tensor that it is about."""


def features(case: Case) -> list[Feature]:
    """Everything but the size and the finite values."""
    return [
        *_non_finite(case),
        *_settings(case),
        *_call_forms(case),
        *_storages(case),
        *_layouts(case),
        *_dtypes(case),
        *_params(case),
        *_optional_inputs(case),
        *_empty(case),
    ]


def data_features(case: Case) -> list[Feature]:
    found = []
    terms, outputs = edits.extents(case)
    if max(terms, outputs) > SHORT:
        trigger = Trigger(
            Axis.DATA,
            "size",
            detail=f"{terms} terms" if terms > outputs else f"{case.size} elements",
        )
        found.append(Feature(trigger, partial(edits.within, case, 2)))
    trigger = Trigger(Axis.DATA, "values", detail=_value_class(case))
    return [*found, Feature(trigger, partial(edits.with_plain_values, case, 0))]


def triggers_named(case: Case, keys: Sequence[str]) -> tuple[Trigger, ...]:
    """The triggers of a case that have these keys, in any letter case."""
    own = {f.trigger.key.lower(): f.trigger for f in reversed(features(case) + data_features(case))}
    odd = [f for f in features(case) if f.trigger.name == "layout"]
    triggers = []
    for key in keys:
        name, _, value = key.partition("=")
        alike = [f.trigger for f in odd if f.trigger.key == key.lower()]
        axis = Axis.DATA if name in ("size", "values") else Axis.ARGUMENT
        axis = Axis.VARIANT if name in VARIANT_TRIGGERS else axis
        triggers += alike or [own.get(key.lower(), Trigger(axis, name, value))]
    return tuple(dict.fromkeys(triggers))


def _value_class(case: Case) -> str:
    largest = max(case.tensors.values(), key=lambda tensor: tensor.size)
    values = edits.numbers(largest).astype(np.float64)
    values = values[np.isfinite(values)]
    peak = max(
        (t.magnitude for t in case.tensors.values() if math.isfinite(t.magnitude)), default=0
    )
    with np.errstate(all="ignore"):
        if values.size > 1 and 0 < np.ptp(values) < np.abs(values).min() / 4:
            return "large mean, small spread"
    if peak >= 100:
        return "large"
    return "tiny" if 0 < peak < 1e-3 else ""


def _non_finite(case: Case) -> Iterator[Feature]:
    peaks = [tensor.magnitude for tensor in case.tensors.values()]
    if not all(map(math.isfinite, peaks)):
        value = "nan" if any(map(math.isnan, peaks)) else "inf"
        yield Feature(
            Trigger(Axis.PATH, "non-finite", value), partial(edits.with_non_finite_as, case, 1)
        )


def _settings(case: Case) -> Iterator[Feature]:
    if case.grad_output is not None:
        yield Feature(Trigger(Axis.MODE, "gradients"), partial(replace, case, grad_output=None))
    if case.after:
        count = sum(earlier.repeats for earlier in case.after)
        trigger = Trigger(Axis.PATH, EARLIER_CALLS, detail=str(count))
        yield Feature(trigger, partial(replace, case, after=()))
    if case.threads > 1:
        trigger = Trigger(Axis.ARGUMENT, "threads", detail=str(case.threads))
        yield Feature(trigger, partial(replace, case, threads=1))
    if case.deterministic:
        yield Feature(
            Trigger(Axis.MODE, "deterministic"), partial(replace, case, deterministic=False)
        )


def _call_forms(case: Case) -> Iterator[Feature]:
    if case.second_tangents:
        yield Feature(
            Trigger(Axis.MODE, "second_tangents"), partial(replace, case, second_tangents={})
        )
    if case.tangents:
        yield Feature(
            Trigger(Axis.MODE, "tangents"), partial(replace, case, tangents={}, second_tangents={})
        )
    if case.out is not None:
        yield Feature(
            Trigger(Axis.MODE, "out", "input" * (case.out == case.written)),
            partial(replace, case, out=None),
        )
    if case.in_place:
        yield Feature(Trigger(Axis.MODE, "in_place"), partial(replace, case, in_place=False))


def _storages(case: Case) -> Iterator[Feature]:
    for name, tensor in case.inputs.items():
        if not (storage := tensor.storage).sparse:
            continue
        trigger = Trigger(Axis.PATH, f"{name}.storage", storage.format)
        yield Feature(trigger, partial(edits.with_tensor, case, name, storage=DENSE), name)
        for option in ("duplicates", "explicit_zeros", "dense_dims", "block"):
            if getattr(storage, option) != (plain := getattr(DENSE, option)):
                undone = partial(
                    edits.with_tensor, case, name, storage=replace(storage, **{option: plain})
                )
                yield Feature(Trigger(Axis.ARGUMENT, option, detail=name), undone, name)


def _layouts(case: Case) -> Iterator[Feature]:
    # One fault often mishandles the strides of every input, so the input is only a detail.
    for name, tensor in case.tensors.items():
        if tensor.layout != "contiguous":
            undone = partial(edits.with_tensor, case, name, strides=None, offset=0)
            yield Feature(Trigger(Axis.PATH, "layout", tensor.layout, name), undone, name)


def _dtypes(case: Case) -> Iterator[Feature]:
    dtypes = {tensor.dtype for name, tensor in case.inputs.items() if name in case.operands}
    dtype = next(iter(dtypes)) if len(dtypes) == 1 else case.dtype
    if dtype != "float32":
        own = DTYPES[dtype]
        kind = "16-bit" if own.narrow else dtype if own.floating else "integer"
        kind = "8-bit" if own.byte else kind
        trigger = Trigger(Axis.DTYPE, "dtype", kind, "" if kind == dtype else dtype)
        wider = "int32" if own.byte and not own.floating else "float32"
        yield Feature(trigger, partial(edits.with_dtype, case, wider))
    if len(dtypes) > 1:
        trigger = Trigger(Axis.ARGUMENT, "mixed dtypes", detail=", ".join(sorted(dtypes)))
        yield Feature(trigger, partial(edits.with_dtype, case, dtype))


def _params(case: Case) -> Iterator[Feature]:
    bound = {d.param: d for d in edits.dimensions(case) if d.param and d.entry is None}
    for name, value in case.changed_params.items():
        param = case.spec.params[name]
        shown = str(list(value) if isinstance(value, tuple) else value)
        if name in bound:
            if value > 1:
                undone = partial(edits.cut, case, bound[name], [value - 1])
                yield Feature(Trigger(Axis.ARGUMENT, name, detail=shown), undone)
        elif param.choices and param.default is REQUIRED:
            other = next(choice for choice in param.choices if choice != value)
            yield Feature(
                Trigger(Axis.MODE, name, shown), partial(edits.with_param, case, name, other)
            )
        elif param.default is not REQUIRED:
            mode = isinstance(value, bool | str) and not is_constant(value)
            trigger = (
                Trigger(Axis.MODE, name, shown)
                if mode
                else Trigger(Axis.ARGUMENT, name, detail=shown)
            )
            yield Feature(trigger, partial(edits.with_param, case, name, param.default))
        elif param.names_axes and isinstance(value, int):
            rank = len(next(iter(case.inputs.values())).shape)
            if rank and value % rank != rank - 1:
                trigger = Trigger(Axis.ARGUMENT, name, detail="not the last axis")
                yield Feature(trigger, partial(edits.with_axis_last, case, value % rank))


def _optional_inputs(case: Case) -> Iterator[Feature]:
    present = [name for name in case.spec.optional if name in case.inputs]
    together = [name for name in present if name.startswith("running_")]
    for names in [[name] for name in present if name not in together] + [together] * bool(together):
        undone = partial(edits.without_inputs, case, *names)
        yield Feature(Trigger(Axis.ARGUMENT, names[0]), undone, names[0])


def _empty(case: Case) -> Iterator[Feature]:
    for dimension in edits.dimensions(case):
        if not dimension.size:
            yield Feature(
                Trigger(Axis.PATH, "empty axis"), partial(edits.cut, case, dimension, [0, 1])
            )


def undone_with_room(case: Case, feature: Feature) -> Iterator[tuple[Case, Case]]:
    """Larger cases with and without a parameter that this one is too small to do without.

    One window may fit only through its padding, say, or only by overhanging.
    """
    if feature.subject or case.size > _ROOMY:
        return
    for extra in (2, 6):
        if grown := edits.grown(case, extra):
            for larger in filter(None, (grown, edits.with_plain_values(grown, 0))):
                alike = (f.undone() for f in features(larger) if f.trigger == feature.trigger)
                if undone := next(alike, None):
                    yield larger, undone
