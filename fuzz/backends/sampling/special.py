"""Results from elsewhere, where PyTorch's float64 would share a fault: mostly SciPy's."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ..own.aten import Call

_ONLY_POLES = -(2.0**23)
"""Below this, every float32 is a whole number."""


@cache
def _rows() -> Mapping[str, Callable[..., Any]]:
    """By ATen's name without "special_". Each takes ATen's arguments in order."""
    from scipy import special

    same = ("erfcx", "i0e", "i1", "i1e", "log_ndtr", "ndtri", "zeta")
    return {
        **{name: getattr(special, name) for name in same},
        **{f"bessel_{name}": getattr(special, name) for name in ("j0", "j1", "y0", "y1")},
        **{f"modified_bessel_{k}": getattr(special, k) for k in ("i0", "i1", "k0", "k1")},
        **{f"scaled_modified_bessel_{k}": getattr(special, f"{k}e") for k in ("k0", "k1")},
        "airy_ai": lambda x: special.airy(x)[0],
        "spherical_bessel_j0": partial(special.spherical_jn, 0),
        "igamma": special.gammainc,
        "igammac": special.gammaincc,
        "polygamma": special.polygamma,
    }


def _scaled_by_frequency(wide: Call) -> Any:
    """On the CPU, `embedding_bag` divides some rows of its gradient by the counts of others."""
    plain = wide.run(changes={"scale_grad_by_freq": False})
    counts = wide.arguments["indices"].flatten().bincount(minlength=len(plain))
    return plain / counts.clamp(min=1)[:, None]


def independent(wide: Call, result: Any) -> Any:
    """PyTorch's float64 `result`, or another. Poles and the ends of a domain are conventions."""
    if "bag" in wide.name and "backward" in wide.name and wide.arguments.get("scale_grad_by_freq"):
        return _scaled_by_frequency(wide)
    name = wide.name.removeprefix("special_")
    if not (name != wide.name or "gamma" in name) or name not in _rows() or wide.written:
        return result
    operands = [
        np.asarray(torch.as_tensor(own, dtype=torch.float64)) for own in wide.arguments.values()
    ]
    values = np.asarray(_rows()[name](*operands), np.float64)
    given_nan = np.isnan(np.broadcast_arrays(*operands)).any(0)
    usable = np.isfinite(values) | (given_nan & np.isnan(values))
    usable &= ~np.less(np.broadcast_arrays(*operands), _ONLY_POLES).any(0)
    return torch.from_numpy(np.where(usable, values, result.numpy(force=True)))
