"""The `naive` backend: the reference's own formulas in float32, with every sum taken in order."""

import pickle
from collections.abc import Iterator

import numpy as np

from ulpfuzz.strategies.case import Case

from ..base import DENSE_FALLBACK, Backend, Description, Program, has_sparse


class Naive(Backend):
    imports = "from ulpfuzz.backends.naive.sequential import run"
    modules = ("ulpfuzz.backends.naive.sequential",)
    accountable = False
    call_forms = frozenset({"tangents", "out", "in_place", "only_pytorch"})

    def shares_programs(self, case: Case) -> bool:
        return False

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        pickled = np.frombuffer(pickle.dumps(case), np.uint8)
        yield Program("", {"pickled": pickled}, DENSE_FALLBACK if has_sparse(case) else "")
