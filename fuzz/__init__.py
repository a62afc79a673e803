"""A numerical fuzzer for deep-learning kernels. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import Result, Shrunk, check, draw_case, shrink
    from .models.testing import assert_snapshot
    from .oracle.verdict import Verdict
    from .strategies import Case, CaseError, Tensor, UsageError, load_case, save_case
    from .testing.coverage import Fuzzed
    from .testing.kernel import Kernel, assert_matches
    from .testing.mismatch import Mismatch
    from .workers.keeper import BackendMissing

__all__ = [
    "BackendMissing",
    "Case",
    "CaseError",
    "Fuzzed",
    "Kernel",
    "Mismatch",
    "Result",
    "Shrunk",
    "Tensor",
    "UsageError",
    "Verdict",
    "assert_matches",
    "assert_snapshot",
    "check",
    "draw_case",
    "load_case",
    "save_case",
    "shrink",
]

_FOR_KERNELS = {
    **dict.fromkeys(("Kernel", "assert_matches"), ("testing.kernel",)),
    "Mismatch": ("testing.mismatch",),
    "Fuzzed": ("testing.coverage",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `ulpfuzz --help` need not load NumPy.
        if name not in __all__:
            raise AttributeError(f"module 'ulpfuzz' has no attribute {name!r}")
        modules = "strategies", "oracle.verdict", "workers.keeper", "api", "models.testing"
        for module in _FOR_KERNELS.get(name, modules):
            if hasattr(home := import_module(f"ulpfuzz.{module}"), name):
                return getattr(home, name)
        raise AssertionError(name)
