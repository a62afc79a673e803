"""Runs in a worker: turns the operators that a torch module dispatches into cases."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.tensor import Tensor

from ..network import Call

Arguments = dict[str, Any]

_MOVES = re.compile(
    r"_?(unsafe_)?(view|reshape\w*|to_copy|copy|clone|cat|stack|index|split\w*|roll|flip|repeat\w*"
    r"|(new_)?(empty|zeros?|ones|full)\w*|(masked_)?fill|where|tri[lu]|arange|linspace|eye|lift\w*"
    r"|scalar_tensor|local_scalar_dense|detach|pixel_\w+|channel_shuffle|im2col|masked_select"
    r"|(select|slice)_scatter|randn?\w*|squeeze|unsqueeze|set|resize)"
)
"""Beside views, the operators that compute nothing."""
_NOT_CAPTURED = ("to", "transpose")
_NAMES = {
    "true_divide": "div",
    "linalg_vector_norm": "vector_norm",
    "log_sigmoid": "logsigmoid",
    "clamp_min": "clamp",
    "clamp_max": "clamp",
    "grid_sampler": "grid_sample",
}
_IDLE = ("cudnn_enabled", "cudnn_enable", "sparse", "sparse_grad", "half_to_float")
_RESIZES = {
    "nearest_exact": "nearest-exact",
    **{m: m for m in ("nearest", "linear", "bilinear", "trilinear", "bicubic")},
}


def to_numpy(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.float().numpy().astype(ml_dtypes.bfloat16))
    return np.asarray(tensor.numpy())


def _tensor(value: torch.Tensor) -> Tensor:
    values = to_numpy(value)
    with suppress(CaseError, RuntimeError):  # Overlapping windows, or a sparse tensor.
        return Tensor(values.dtype.name, values.shape, values, value.stride())
    return Tensor.of(values)


def _spelt_as_ours(name: str, given: Arguments) -> tuple[str, Arguments]:
    """Most operators already have a case's names for their arguments."""
    name = _NAMES.get(name, name)
    if resize := re.fullmatch(r"_?upsample_(\w+?)\dd(_aa)?", name):
        size, factors = given.pop("output_size"), given.pop("scale_factors", None)
        own = {"size": size, "scale_factor": factors, "antialias": bool(resize[2])}
        return "interpolate", given | own | {"mode": _RESIZES.get(resize[1])}
    if name.endswith("_with_indices") or name.startswith("adaptive_max_pool"):
        return name.removesuffix("_with_indices"), given | {"return_indices": True}
    if name == "rsub":
        return "sub", given | {"input": given["other"], "other": given["input"]}
    if name == "embedding":
        padding = given.pop("padding_idx", -1)
        return name, {
            "input": given.pop("indices"),
            **given,
            "padding_idx": None if padding < 0 else padding,
        }
    if name == "grid_sample":
        given["mode"] = ("bilinear", "nearest", "bicubic")[given.pop("interpolation_mode")]
        given["padding_mode"] = ("zeros", "border", "reflection")[given["padding_mode"]]
    if name == "einsum" and len(given["tensors"]) <= 2:
        given |= dict(zip(("input", "other"), given.pop("tensors"), strict=False))
    if "unbiased" in given:
        given["correction"] = int(given.pop("unbiased"))
    if (mask := given.get("attn_mask")) is not None and mask.dtype == torch.bool:
        given["attn_mask"] = torch.where(mask, 0, -torch.inf).to(given["query"].dtype)
    return name, given


def _case(name: str, given: Arguments) -> Case:
    name, given = _spelt_as_ours(name, given)
    if name not in OPS or name in _NOT_CAPTURED:
        raise CaseError("", "ulpfuzz has no such op")
    like = next((v for v in given.values() if isinstance(v, torch.Tensor)), None)
    inputs, params = {}, {}
    for key, value in given.items():
        if value is None or key in _IDLE or (key == "dropout_p" and not value):
            continue
        if key not in OPS[name].inputs:
            params[key] = value
        elif isinstance(value, torch.Tensor):
            inputs[key] = _tensor(value)
        else:
            inputs[key] = _tensor(torch.tensor(value, dtype=torch.result_type(like, value)))  # type: ignore[arg-type]
    case = Case(name, inputs, params)
    case.check_values()
    return case


class Capture(TorchDispatchMode):
    def __init__(self, layer: Callable[[], str], sink: Callable[[Call], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._layer, self._sink = layer, sink

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        names = ["input" if a.name == "self" else a.name for a in func._schema.arguments]
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if (
            func.is_view
            or _MOVES.fullmatch(name)
            or not any(t.is_floating_point() for t in tensors)
        ):
            return func(*args, **kwargs)
        try:
            case, reason = _case(name, dict(zip(names, args, strict=False)) | kwargs), ""
        except (CaseError, TypeError, KeyError) as error:
            case, reason = None, str(error)
            with self:  # It may be made of operators that are ops.
                if (parts := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return parts
        result = func(*args, **kwargs)
        # A comparison or a search rounds nothing.
        if case or any(
            isinstance(r, torch.Tensor) and r.is_floating_point() for r in tree_leaves(result)
        ):
            self._sink(Call(self._layer(), name, case, reason))
        return result
