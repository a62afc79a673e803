"""What to test: cases, their file format, and the Hypothesis strategy that draws them."""

from .case import Case
from .casefile import load_case, save_case
from .draw import cases
from .errors import CaseError, UsageError
from .storage import Storage
from .tensor import Tensor

__all__ = [
    "Case",
    "CaseError",
    "Storage",
    "Tensor",
    "UsageError",
    "cases",
    "load_case",
    "save_case",
]
