"""The `naive` backend: the reference's own formulas in float32, with every sum taken in order."""

from collections.abc import Iterator

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import to_text

from ..base import DENSE_FALLBACK, Backend, Description, Program, has_sparse


class Naive(Backend):
    name = "naive"
    prelude = "from ulpfuzz.backends.naive.sequential import run"
    modules = ("ulpfuzz.backends.naive.sequential",)
    accountable = False

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        text = np.frombuffer(to_text(case).encode(), np.uint8)
        yield Program("", {"text": text}, DENSE_FALLBACK if has_sparse(case) else "")
