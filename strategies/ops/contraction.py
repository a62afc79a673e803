"""Sums over named indices."""

import math
import re
import string
from typing import Any

from ..choices import Choices
from ..dtypes import FLOATS, Shape
from ..errors import CaseError, require, shown
from .params import Param
from .spec import Config, Dimension, Inputs, Op, Output, Params, Place, Signature, same_dtype

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bhqd,bhkd->bhqk", "i,j->ij", "i,i->", "ij,ij->i", "ij,j"),
    *("...ij,...jk->...ik", "ii->i", "ii", "ijk->kj", "iij,jk->ik", "ij,kl->il"),
)


def _read(found: Any) -> str:
    text = found.replace(" ", "") if isinstance(found, str) and len(found) < 200 else "?"
    if not re.fullmatch(f"{_TERM}(,{_TERM})?(->{_TERM})?", text):
        raise CaseError(
            "", f"found {shown(found)}; expected one or two operands, as in 'ij,jk->ik'"
        )
    return text


def labels_of(equation: str, shapes: list[Shape]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the output."""
    operands, arrow, output = equation.partition("->")
    terms = operands.split(",")
    require(
        len(terms) == len(shapes),
        "params.equation",
        f"has {len(terms)} operands, for {len(shapes)} inputs",
    )
    spare = [max(len(s) - len(t) + 3, 0) * ("..." in t) for t, s in zip(terms, shapes, strict=True)]
    dots = "".join(c for c in string.ascii_letters if c not in equation)[: max(spare)]
    if not arrow:
        output = "..." + "".join(
            sorted(c for c in operands if c.isalpha() and operands.count(c) == 1)
        )
    spelt = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, spare, strict=True)]
    return spelt, output.replace("...", dots)


def _dimensions(inputs: Inputs, params: Params) -> dict[str, Dimension]:
    terms, output = labels_of(params["equation"], [tensor.shape for tensor in inputs.values()])
    result: dict[str, Dimension] = {}
    for term, (name, tensor) in zip(terms, inputs.items(), strict=True):
        field, found = f"inputs.{name}.shape", f"found {shown(tensor.shape)}"
        require(
            len(term) == len(tensor.shape),
            field,
            f"{found}; the equation gives it {len(term)} axes",
        )
        for axis, (label, size) in enumerate(zip(term, tensor.shape, strict=True)):
            old = result.get(label, Dimension(size, (), label not in output))
            require(old.size == size, field, f"{found}; axis {axis} is {old.size} long elsewhere")
            result[label] = Dimension(size, (*old.places, Place(name, axis)), old.reduced)
    once = len(set(output)) == len(output) and set(output) <= set(result)
    require(once, "params.equation", "each output index must be an operand's, and appear once")
    return {label: result[label] for label in (*output, *result)}


def _check(inputs: Inputs, params: Params) -> Signature:
    sizes = _dimensions(inputs, params).values()
    shape = tuple(d.size for d in sizes if not d.reduced)
    return Signature(
        {"output": Output(shape, same_dtype(inputs))}, math.prod(d.size for d in sizes if d.reduced)
    )


def _draw(draw: Choices, dtype: str) -> Config:
    if draw.chance(50):
        terms = ["".join(draw.pick("ijkl") for _ in range(draw.integer(1, 3))) for _ in range(2)]
        used = sorted(set("".join(terms)))
        output = "".join(used[i] for i in draw.permutation(len(used))[: draw.integer(0, len(used))])
        equation = f"{','.join(terms)}->{output}"
    else:
        equation = draw.pick(_EQUATIONS)
        terms = equation.partition("->")[0].replace("...", "AB").split(",")
    labels = sorted(set("".join(terms)))
    sizes = dict(zip(labels, draw.extents(len(labels), range(len(labels))), strict=True))
    for label in labels:  # A diagonal needs the square of its length.
        if any(term.count(label) > 1 for term in terms):
            sizes[label] = min(sizes[label], 9)
    shapes = (tuple(sizes[label] for label in term) for term in terms)
    return Config(dict(zip(("input", "other"), shapes, strict=False)), {"equation": equation})


OPS = (
    Op(
        "einsum",
        ("input", "other"),
        _check,
        _draw,
        lambda inputs, params: list(_dimensions(inputs, params).values()),
        {"equation": Param(_read)},
        optional=("other",),
        large=Config({"input": (96, 2048), "other": (2048, 96)}, {"equation": "ij,jk->ik"}),
        dtypes=(*FLOATS, "int64"),  # Whether int32 widens depends on the equation.
        batched=False,
        weight=5,
        accumulates=True,
    ),
)
