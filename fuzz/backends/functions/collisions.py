"""Refusing a call that writes twice to one place, since each device may keep another write.

Our own ops allow any of the writes, but they trace only real floats.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ulpfuzz.strategies.errors import require

from ..own.aten import Call, Mode


def _writes(call: Call) -> torch.Tensor | None:
    """How often it overwrites each element, if it is an op that does so by an index."""
    name, own = call.name.removesuffix("_"), call.arguments
    if name not in ("scatter", "put", "index_put", "index_copy") or "value" in own:
        return None
    if own.get("accumulate") or own.get("reduce") or own["self"].is_floating_point():
        return None
    counts = torch.zeros(own["self"].shape)
    if name == "index_put":
        return torch.ops.aten.index_put(counts, own["indices"], torch.ones(()), True)  # type: ignore[no-any-return]
    if name == "index_copy":
        return counts.index_add(own["dim"], own["index"], torch.ones(own["source"].shape))
    ones = torch.ones(own["index"].shape)
    if name == "put":
        return counts.put(own["index"], ones, accumulate=True)
    return counts.scatter_add(own["dim"], own["index"], ones)


class WithoutCollisions(Mode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        counts = _writes(Call.of(func, args, kwargs or {}))
        require(counts is None or not (counts > 1).any(), "", "it writes twice to one place")
        return result
