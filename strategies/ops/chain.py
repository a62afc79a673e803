"""Chains: a few ops in a row, which a compiler may fuse.

The chain "transpose+matmul" is an op like any other. Each step feeds the first input of the next,
or the input after a dot, as in "transpose+matmul.other". From the second step on, inputs and
parameters end in the step's number, as in `other_2`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from ..choices import Choices
from ..dtypes import FLOATS
from ..errors import CaseError, require, unknown
from ..tensor import Tensor
from ..values import Recipe
from . import OPS
from .spec import Config, Dimension, Inputs, Op, Params, Place, Signature, Step, with_size

LONGEST_CHAIN = 4
UNSET = Recipe("integers", 0)
"""The values of a tensor of which only the shape matters."""


class Resolved(NamedTuple):
    step: Step
    inputs: Inputs
    params: Params
    signature: Signature


def resolve(steps: Sequence[Step], inputs: Inputs, params: Params) -> Iterator[Resolved]:
    """Each step's arguments under the op's own names."""
    carried: dict[str, Tensor] = {}
    for step in steps:
        op, suffix, link = step
        own = {name: inputs[name + suffix] for name in op.inputs if name + suffix in inputs}
        own_params = {name: params[name + suffix] for name in op.params}
        try:
            own = op.read_inputs(own | ({link: carried["output"]} if link else {}))
            signature = op.check(own, own_params)
        except CaseError as error:
            raise CaseError(error.field, f"{error.problem} (in {op.name})") from None
        shape, dtype = signature.outputs["output"]
        require(
            len(signature.outputs) == 1, "op", f"{op.name} has several outputs here; a step has one"
        )
        require(dtype in FLOATS, "op", f"{op.name} gives {dtype} here; a step gives floats")
        carried = {"output": Tensor(dtype, shape, UNSET)}
        yield Resolved(step, own, own_params, signature)


def _check(steps: Sequence[Step], inputs: Inputs, params: Params) -> Signature:
    signatures = [resolved.signature for resolved in resolve(steps, inputs, params)]
    sizes = [math.prod(signature.outputs["output"].shape) for signature in signatures]
    work = sum(size * signature.terms for size, signature in zip(sizes, signatures, strict=True))
    padded = max(*sizes, *(signature.padded for signature in signatures))
    return Signature(signatures[-1].outputs, -(-work // max(sizes[-1], 1)), padded)


def _output_axis(resolved: Resolved, dimension: Dimension) -> int | None:
    """The axis of a step's output that a dimension becomes, found by doubling it."""
    inputs, params = dict(resolved.inputs), dict(resolved.params)
    for name, axis, _ in dimension.places:
        shape = inputs[name].shape
        inputs[name] = Tensor(inputs[name].dtype, with_size(shape, axis, 2 * shape[axis]), UNSET)
    if (param := dimension.param) is not None:
        entry, size = dimension.entry, 2 * dimension.size
        params[param] = size if entry is None else with_size(params[param], entry, size)
    try:
        doubled = resolved.step.op.check(inputs, params).outputs["output"].shape
    except CaseError:
        return None
    shape = resolved.signature.outputs["output"].shape
    return next((a for a, n in enumerate(shape) if n == dimension.size != doubled[a]), None)


def _dimensions(steps: Sequence[Step], inputs: Inputs, params: Params) -> list[Dimension]:
    """Each step's, joined to those of the step before that they continue."""
    result: list[Dimension] = []
    arriving: dict[int | None, int] = {}
    for resolved in resolve(steps, inputs, params):
        (op, suffix, link), leaving = resolved.step, {}
        for own in op.dimensions(resolved.inputs, resolved.params):
            spots = tuple(Place(p.input + suffix, *p[1:]) for p in own.places if p.input != link)
            renamed = replace(own, places=spots, param=own.param and own.param + suffix)
            linked = [arriving.get(p.axis) for p in own.places if p.input == link]
            if linked and (position := linked[0]) is not None and result[position].size == own.size:
                old = result[position]
                joined = renamed if renamed.param else old
                result[position] = replace(
                    joined, places=old.places + spots, reduced=old.reduced or own.reduced
                )
            elif spots:
                position = len(result)
                result.append(renamed)
            else:
                continue
            leaving[_output_axis(resolved, own)] = position
        arriving = leaving
    return result


def _never_drawn(draw: Choices, dtype: str) -> Config:
    raise AssertionError("strategies.chains draws a chain together with its ops")


def _step(position: int, text: str) -> Step:
    name, _, link = text.partition(".")
    if name not in OPS:
        raise CaseError("op", unknown("op", name, OPS))
    op = OPS[name]
    require(
        not op.indexes and not op.domains,
        "op",
        f"{name} restricts its values, so it cannot be in a chain",
    )
    if link and (not position or link not in op.inputs):
        raise CaseError("op", unknown(f"{name} input", link, op.inputs if position else ()))
    return Step(op, f"_{position + 1}", link or op.inputs[0]) if position else Step(op, "", None)


def chain_name(steps: Sequence[tuple[Op, str | None]]) -> str:
    """Of ops, each with the input that the one before feeds."""
    plain = (op.name if link in (None, op.inputs[0]) else f"{op.name}.{link}" for op, link in steps)
    return "+".join(plain)


@lru_cache(1024)
def op_named(name: str) -> Op:
    """An op of `OPS`, or a chain of them. Raises `CaseError`."""
    if not isinstance(name, str) or "+" not in name:
        if name not in OPS:
            raise CaseError("op", unknown("op", name, OPS))
        return OPS[name]
    require(name.count("+") < LONGEST_CHAIN, "op", f"a chain has at most {LONGEST_CHAIN} ops")
    steps = tuple(_step(position, text) for position, text in enumerate(name.split("+")))

    def renamed(attribute: str) -> tuple[str, ...]:
        return tuple(n + s.suffix for s in steps for n in getattr(s.op, attribute) if n != s.link)

    return Op(
        name,
        renamed("inputs"),
        partial(_check, steps),
        _never_drawn,
        partial(_dimensions, steps),
        {k + s.suffix: replace(p, names_axes=False) for s in steps for k, p in s.op.params.items()},
        large=Config({}),
        optional=renamed("optional"),
        non_negative=renamed("non_negative"),
        without_gradient=renamed("without_gradient"),
        batched=False,
        family="chain",
        steps=steps,
    )
