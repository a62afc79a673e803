"""Every op's arguments, validity rules and strategy, one file to a family."""

from . import conv, elementwise, index, linalg, norm, pool, reduce
from .spec import Op

OPS: dict[str, Op] = {
    op.name: op
    for family in (elementwise, reduce, linalg, norm, pool, conv, index)
    for op in family.OPS
}
