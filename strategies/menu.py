"""What a run draws, from the names that a user gave: our own ops, and PyTorch's functions."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from .draw import CHAIN, select
from .dtypes import DTYPES
from .errors import UsageError, unknown
from .functions import COMPLEX, PYTORCH, functions
from .ops import OPS

_NAMESPACES = ("", "nn.functional.", "linalg.")


def spelt(name: str) -> str:
    """The name in the table that a user means by an alias, or in another letter case."""
    if name in OPS or name in functions():
        return name
    for own, function in functions().items():
        if name.lower() in map(str.lower, (own, *function.aliases)) and name.lower() not in OPS:
            return own
    return name.lower()


def chosen(ops: Collection[str] | None, dtypes: Collection[str] | None) -> dict[str, list[str]]:
    """The dtypes to draw for each function. An op of ours also stands for PyTorch's namesake."""
    names = {prefix + op for op in ops or () if op in OPS for prefix in _NAMESPACES}
    everything = not ops or PYTORCH in ops
    menu = {
        name: [dtype for dtype in own.dtypes if not dtypes or dtype in dtypes]
        for name, own in functions().items()
        if not own.why_not and (everything or name in names or name in (ops or ()))
    }
    return {name: taken for name, taken in menu.items() if taken}


def select_all(
    ops: Sequence[str] | None, dtypes: Sequence[str] | None, kernels: Collection[str] = ()
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """As `select`, for a run: our own ops, and PyTorch's functions. Only one may be empty."""
    ours = [*OPS, CHAIN, *kernels]
    for name in (name for name in ops or () if name not in (*ours, PYTORCH)):
        if name not in functions():
            raise UsageError(unknown("op", name, [*ours, PYTORCH, *functions()]))
        if why := functions()[name].why_not:
            raise UsageError(f"{name} cannot be drawn: {why}")
    for name in (name for name in dtypes or () if name not in (*DTYPES, *COMPLEX)):
        raise UsageError(unknown("dtype", name, [*DTYPES, *COMPLEX]))
    own_ops = [name for name in ops or () if name in ours]
    own_dtypes = [name for name in dtypes or () if name in DTYPES]
    own, theirs = {}, chosen(ops, dtypes)
    with suppress(UsageError):
        if (own_ops or not ops) and (own_dtypes or not dtypes):
            own = select(own_ops, own_dtypes, kernels)
    if not (own or theirs):
        raise UsageError(f"none of the ops {', '.join(ops or ())} takes {', '.join(dtypes or ())}")
    return own, theirs


def joined(*menus: Mapping[str, list[str]]) -> dict[str, list[str]]:
    ops = dict.fromkeys(op for menu in menus for op in menu)
    return {op: [*dict.fromkeys(d for menu in menus for d in menu.get(op, ()))] for op in ops}
