"""Attention."""

import math

from ..aim import Aim
from ..choices import Choices
from ..errors import require
from ..tensor import MAX_RANK
from . import params as kinds
from .spec import (
    Config,
    Dimension,
    Inputs,
    Op,
    Output,
    Params,
    Place,
    Signature,
    broadcasts_to,
    draw_broadcast,
    has_rank,
    has_shape,
    same_dtype,
)


def _check(inputs: Inputs, params: Params) -> Signature:
    *batch, rows, width = has_rank(
        inputs, "query", range(3 if params["enable_gqa"] else 2, MAX_RANK + 1)
    )
    key, value = (has_rank(inputs, name, (len(batch) + 2,)) for name in ("key", "value"))
    shared = (*batch[:-1], key[-3]) if params["enable_gqa"] else tuple(batch)
    require(
        not batch or batch[-1] == shared[-1] or (shared[-1] and batch[-1] % shared[-1] == 0),
        "inputs.key.shape",
        "its heads must divide the query's",
    )
    has_shape(inputs, "key", (*shared, key[-2], width))
    has_shape(inputs, "value", (*shared, key[-2], value[-1]))
    if "attn_mask" in inputs:
        require(not params["is_causal"], "params.is_causal", "give either it or attn_mask")
        has_rank(inputs, "attn_mask", range(2, MAX_RANK + 1))
        broadcasts_to(inputs, "attn_mask", (*batch, rows, key[-2]))
    resolved = {"scale": 1 / math.sqrt(max(width, 1))} if params["scale"] is None else {}
    mask = inputs.get("attn_mask")
    usual = {
        k: t for k, t in inputs.items() if k != "attn_mask" or t.dtype not in ("bool", "float32")
    }
    output = Output((*batch, rows, value[-1]), same_dtype(usual))
    empty = not all(tensor.size for tensor in inputs.values())
    return Signature(
        {"output": output},
        key[-2] * (1 + width // max(value[-1], 1)),
        math.prod(batch) * rows * key[-2],
        resolved,
        only_pytorch=empty or bool(mask and mask.dtype != output.dtype),
    )


def _dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    rank = len(inputs["query"].shape)

    def along(reduced: bool, **axes: int) -> Dimension:
        """Axes count from the end. One that has another size broadcasts, or is grouped."""
        shapes = {
            k: inputs[k].shape for k in axes if k in inputs and len(inputs[k].shape) >= -axes[k]
        }
        size = next(shape[axes[name]] for name, shape in shapes.items())
        spots = (Place(k, len(s) + axes[k]) for k, s in shapes.items() if s[axes[k]] == size)
        return Dimension(size, tuple(spots), reduced)

    result = [along(False, **dict.fromkeys(inputs, axis)) for axis in range(-rank, -2)]
    if params["enable_gqa"] and inputs["key"].shape[-3] != inputs["query"].shape[-3]:
        result.append(along(False, key=-3, value=-3))
    result += [along(False, query=-2, attn_mask=-2), along(True, key=-2, value=-2, attn_mask=-1)]
    if inputs["value"].shape[-1] == inputs["key"].shape[-1]:  # The fused kernels need them equal.
        return [*result, along(True, query=-1, key=-1, value=-1)]
    return [*result, along(True, query=-1, key=-1), along(False, value=-1)]


def _draw(draw: Choices, dtype: str) -> Config:
    rows, keys, width, *batch = draw.extents(3 + draw.pick((2, 2, 2, 2, 1, 0, 3)))
    width, group = min(width, 300), draw.pick((1, 1, 1, 2)) if batch else 1
    heads = [*batch[:-1], *(size * group for size in batch[-1:])]
    shapes = {
        "query": (*heads, rows, width),
        "key": (*batch, keys, width),
        "value": (*batch, keys, draw.integer(1, 5) if draw.chance(20) else width),
    }
    masking = draw.pick(("none", "causal", "mask"))
    if masking == "mask":
        shapes["attn_mask"] = (
            *draw_broadcast(draw, tuple(heads)),
            draw.pick((rows, rows, 1)),
            keys,
        )
    scale = draw.pick((None, None, None, 1.0, 0.3, -0.5))
    return Config(
        shapes, {"is_causal": masking == "causal", "scale": scale, "enable_gqa": group > 1}
    )


def _draw_aimed(draw: Choices, aim: Aim) -> Config:
    """Fused kernels take four axes, a width that 8 divides, and two keys or more."""
    heads, width = (draw.pick(aim.batches), draw.integer(1, 2)), draw.pick((8, 16, 24, 32, 64))
    rows, keys = (draw.pick((2, 3, 15, 16, 17, 63, 64, 65, 129)) for _ in range(2))
    shapes: dict[str, tuple[int, ...]] = {"query": (*heads, rows, width)} | dict.fromkeys(
        ("key", "value"), (*heads, keys, width)
    )
    if (masking := draw.pick(("none", "causal", "mask"))) == "mask":
        shapes["attn_mask"] = (*draw_broadcast(draw, heads), rows, keys)
    return Config(shapes, {"is_causal": masking == "causal"})


OPS = (
    Op(
        "scaled_dot_product_attention",
        ("query", "key", "value", "attn_mask"),
        _check,
        _draw,
        _dimensions,
        {
            "is_causal": kinds.flag(),
            "scale": kinds.optional(kinds.number(1.0)),
            "enable_gqa": kinds.flag(),
        },
        draw_aimed=_draw_aimed,
        optional=("attn_mask",),
        without_gradient=("attn_mask",),
        large=Config(dict.fromkeys(("query", "key", "value"), (2, 4, 256, 64))),
        weight=8,
        accumulates=True,
    ),
)
