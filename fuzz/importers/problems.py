"""The cases that stand for the problems in a log, and what they leave out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.strategies.values import Recipe

Words = tuple[str, ...]
_GRADIENT_SEED = 9


class Unrepresentable(Exception):
    """A line that no case stands for, or a case that no line does. The message says why."""


def insist(condition: object, reason: str) -> None:
    if not condition:
        raise Unrepresentable(reason)


def number(text: str, what: str) -> int:
    insist(text.isdecimal() and len(text) <= 18, f"{what} is {text[:40]!r}; expected a number")
    return int(text)


def real(text: str, what: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise Unrepresentable(f"{what} is {text[:40]!r}; expected a number") from None


@dataclass(frozen=True)
class Reading:
    case: Case
    notes: tuple[str, ...] = ()
    """Where the case differs from its line, or the line left a choice open."""

    def noting(self, *notes: str) -> "Reading":
        return Reading(self.case, self.notes + notes)


def permits(precision: str) -> str:
    return f"the line permits {precision} arithmetic, and a case leaves that to the backend"


def normal(dtype: str, shape: Shape, seed: int) -> Tensor:
    return Tensor(dtype, shape, Recipe("normal", seed))


def make_case(
    op: str,
    dtype: str,
    shapes: Mapping[str, Shape],
    params: Mapping[str, Any],
    backward: bool = False,
    parameter_dtype: str = "",
) -> Case:
    """A contiguous case. A line holds no values, so each tensor gets fixed normal ones."""
    inputs = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        recipe = Recipe("positive" if name == "running_var" else "normal", seed)
        inputs[name] = Tensor(parameter_dtype if seed and parameter_dtype else dtype, shape, recipe)
    case = Case(op, inputs, params)
    if not backward:
        return case
    return replace(case, grad_output=normal(dtype, case.outputs["output"].shape, _GRADIENT_SEED))


def weight_shape(channels: int, filters: int, kernel: Shape, params: Mapping[str, Any]) -> Shape:
    """Of a convolution, which is transposed if `params` has an output padding."""
    groups = params["groups"]
    divides = groups > 0 and channels % groups == filters % groups == 0
    insist(divides, f"{groups} groups do not divide {channels} and {filters} channels")
    rows, columns = (channels, filters) if "output_padding" in params else (filters, channels)
    return rows, columns // groups, *kernel


def convolution(
    dtype: str, input: Shape, weight: Shape, params: Mapping[str, Any], bias: bool, backward: bool
) -> Case:
    ranks = f"the input has {len(input)} axes and the weight {len(weight)}"
    insist(3 <= len(input) == len(weight) <= 5, f"{ranks}; expected 3, 4 or 5 of both")
    transposed, shapes = "output_padding" in params, {"input": input, "weight": weight}
    if bias:
        shapes["bias"] = (weight[1] * params["groups"] if transposed else weight[0],)
    op = f"conv{'_transpose' * transposed}{len(input) - 2}d"
    return make_case(op, dtype, shapes, params, backward)


def batch_norm(
    dtypes: tuple[str, str],
    input: Shape,
    *,
    training: bool,
    eps: float,
    backward: bool,
    tracked: bool = False,
    affine: tuple[str, ...] = ("weight", "bias"),
) -> Case:
    """`dtypes` are the input's and the parameters'. Inference always has running statistics."""
    statistics = ("running_mean", "running_var") if tracked or not training else ()
    shapes = {"input": input} | dict.fromkeys((*statistics, *affine), input[1:2])
    params = {"training": training, "eps": eps}
    return make_case("batch_norm", dtypes[0], shapes, params, backward, dtypes[1])


def dense_strides(shape: Shape, channels_last: bool) -> Shape:
    return layouts.channels_last(shape) if channels_last else layouts.contiguous(shape)


def _same_places(shape: Shape, first: Shape, second: Shape) -> bool:
    return all(size <= 1 or a == b for size, a, b in zip(shape, first, second, strict=True))


def _layout_name(shape: Shape, strides: Shape) -> str:
    kind = layouts.kind(shape, strides, 0)
    names = {"contiguous": "contiguous", "channels_last": "channels last"}
    return names.get(kind, f"strided by {list(strides)}")


def lay_out(case: Case, strides: Mapping[str, Shape]) -> Reading:
    """The case with these strides for its inputs, by name.

    A backend lays out the output as it likes, usually after the input. So the strides of
    "output" go to `grad_output`, and get a note if they are not the usual ones.
    """
    changes = {n: replace(t, strides=strides[n]) for n, t in case.inputs.items() if n in strides}
    input = changes.get("input", case.inputs["input"])
    shape = case.outputs["output"].shape
    follows = case.spec.family != "linalg" and input.strides is not None and len(shape) >= 3
    usual = dense_strides(shape, follows and input.steps[1] == 1)
    given = strides.get("output", usual)
    insist(len(given) == len(shape), f"the output has {len(shape)} axes and {len(given)} strides")
    if case.grad_output is not None:
        changes["grad_output"] = replace(case.grad_output, strides=given)
    reading = Reading(case.with_tensors(changes))
    if _same_places(shape, given, usual):
        return reading
    layout = _layout_name(shape, given)
    return reading.noting(f"the output is {layout} in the line, and not in the case")
