"""Reads an ONNX node, with the values of its inputs, as a case. Each family has a table of readers.

A reader may move the node's data about, but does none of its arithmetic. It raises `Unsupported`
for a node that computes anything other than the op.
"""

from ...base import Unsupported, unless
from . import attention, elementwise, index, linalg, loss, norm, reduce, resample, windows
from .seen import Readers, Reading, Seen

_FAMILIES = attention, elementwise, index, linalg, loss, norm, reduce, resample, windows
_READERS: Readers = {name: own for family in _FAMILIES for name, own in family.READERS.items()}
_MOVES = (
    "BitCast Cast CastLike CenterCropPad Compress Concat Constant ConstantOfShape DepthToSpace"
    " Dropout Expand EyeLike Flatten Gather GatherElements GatherND Hardmax Identity MaxUnpool"
    " OneHot Pad Range Reshape ReverseSequence Scatter ScatterElements ScatterND Shape Size Slice"
    " SpaceToDepth Split Squeeze TensorScatter Tile Transpose Trilu Unique Unsqueeze Where"
)


def only_moves(operator: str, reduction: str) -> bool:
    """Whether a node only moves or compares data. A scatter with a reduction does more."""
    return operator in _MOVES.split() and reduction == "none"


def read(node: Seen) -> Reading:
    """Raises `Unsupported`, with a reason that is about the node."""
    unless(node.operator in _READERS, "ulpfuzz has no such op")
    try:
        return _READERS[node.operator](node)
    except (LookupError, TypeError, ValueError):
        raise Unsupported("its arguments are unusual") from None
