"""What kind of step each ATen op is, which decides the noise that it gets.

An op that is not listed, and is not elementwise, is taken for one that adds up terms. Moving its
operands then finds its conditioning, whatever it computes. A special function counts as one too.
"""

import math
import re
from enum import Enum, auto
from functools import cache
from typing import Any

import torch

from ..own.aten import Call


class Kind(Enum):
    MOVE = auto()
    """Each element of its result is one of its operands', or a constant."""
    CHOICE = auto()
    """A move that also returns indices, of which several are right at a tie."""
    ELEMENTWISE = auto()
    PRODUCT = auto()
    OTHER = auto()


_PATTERNS = {
    Kind.CHOICE: r"topk|sort|arg(max|min)|kthvalue|(nan)?median|mode|max|min|cum(max|min)"
    r"|(adaptive_)?max_pool\dd(_with_indices)?",
    Kind.MOVE: r"clone|cat|stack|flip|roll|repeat|tri[lu]|where|masked_(fill|select|scatter)|take"
    r"|(_unsafe_)?index|index_(select|copy|fill)|gather|embedding|im2col|pixel_\w+|channel_shuffle"
    r"|(select|slice|diagonal|as_strided)_scatter|(select|slice|diagonal)_backward|\w*_pad(\dd|_nd)"
    r"|diag_embed|\w*nearest\w*\dd|abs|neg|relu|a(max|min|minmax)|m(ax|in)imum|threshold_backward"
    r"|\w*(empty|zero|ones)\w*|_?conj\w*|complex|_local_scalar_dense|nonzero|searchsorted|bucketize"
    r"|equal|any|all|_?unique\w*",
    Kind.OTHER: r"special_\w+|(di|poly|l|i)gammac?",
    Kind.ELEMENTWISE: r"_to_copy|copy|fill|\w*full\w*|scalar_tensor|arange|linspace|lift_fresh\w*"
    r"|_foreach_(?!norm)\w+|\w*(elu|sigmoid|swish|tanh|softplus|glu)(_forward|_backward)?|polar",
    Kind.PRODUCT: r"(add|badd|_addmm_)?b?m[mv]\w*|v?dot|_?convolution\w*|_trilinear",
}
_KINKED = re.compile(
    r"(threshold|leaky_relu|hard\w+|softshrink|_prelu_kernel|elu)_backward|sgn|sign|[gl][et]"
)
_SATURATING = re.compile(
    r"_log_softmax|([gsc]?elu|silu|mish|softplus|log_sigmoid|hardswish)(_|_forward|_backward)?"
    r"|(tanh|sigmoid)_backward"
)
OVERWRITING = ("scatter", "put", "index_put", "index_copy")
LEFT_OPEN = {"topk", "sort", "argsort", "kthvalue", "median", "nanmedian", "mode", *OVERWRITING}
"""PyTorch does not say which of equals these choose, or which of two writes they keep."""
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OF_THE_FORMAT = ("nextafter", "hash_tensor", "nan_to_num")
_PLACING = ("scatter", "index_put", "_index_put_impl", "put")


@cache
def _kind_by_name(function: Any) -> Kind:
    name = function.overloadpacket.__name__.removesuffix("_")
    listed = (kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, name))
    return next(listed, Kind.ELEMENTWISE if torch.Tag.pointwise in function.tags else Kind.OTHER)


def kind_of(call: Call) -> Kind:
    arguments, name = call.arguments, call.name.removesuffix("_")
    placed = name in _PLACING and not (arguments.get("accumulate") or arguments.get("reduce"))
    extreme = arguments.get("ord") in (math.inf, -math.inf)
    extreme = extreme or arguments.get("reduce") in ("amax", "amin")
    if placed or extreme or arguments.get("stable"):
        return Kind.MOVE
    return _kind_by_name(call.function)


def in_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def saturates(call: Call) -> bool:
    """Whether its usual formula gets a small result as the difference of numbers near 1."""
    return bool(_SATURATING.fullmatch(call.name))


def reads_the_format(call: Call) -> bool:
    """Whether it is defined by the bits or the limits of its dtype."""
    return call.name.removesuffix("_") in _OF_THE_FORMAT


def compares(call: Call) -> bool:
    return call.name.removesuffix("_") in _COMPARISONS


def picks_a_side(call: Call) -> bool:
    """Whether, in a backward pass, it tells which side of a kink a value is on."""
    return bool(_KINKED.fullmatch(call.name))
