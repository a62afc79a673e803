"""Every op's arguments, validity rules and strategy, one file to a family."""

from dataclasses import replace
from importlib import import_module

from .roles import in_graphs
from .scalars import with_scalars
from .spec import Op

FAMILIES = (
    *("binary", "unary", "activation", "reduce", "order", "linalg", "contraction", "attention"),
    *("norm", "pool", "conv", "resample", "shape", "index", "lookup", "loss", "quantised"),
)

OPS: dict[str, Op] = {
    op.name: replace(with_scalars(op), family=family, **in_graphs(op.name, family))
    for family in FAMILIES
    for op in import_module(f"{__name__}.{family}").OPS
}
