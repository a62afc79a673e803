"""What a run is asked to do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ulpfuzz.backends import kernel_names
from ulpfuzz.backends.definition import Choice
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.menu import joined, select_all
from ulpfuzz.workers.keeper import Limits


@dataclass(frozen=True)
class Plan:
    seed: int
    deadline: float | None = None
    """On the monotonic clock, which all processes of a machine share."""
    cases: int | None = None
    ops: Sequence[str] | None = None
    dtypes: Sequence[str] | None = None
    backends: Sequence[Choice] | None = None
    corpus: Sequence[Case] = ()
    max_ulp: float | None = None
    limits: Limits = field(default_factory=Limits)
    shard: int = 0
    shards: int = 1
    """Of the corpus and of each source's turns, it takes `shard`, `shard + shards`, and so on."""
    first_seed: int | None = None
    """That of the first run that this one goes on from. It fixes the order of the rounds."""
    largest: float = math.inf
    """The most input elements of a case that is drawn."""

    @property
    def menus(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The dtypes of our own ops, and of PyTorch's functions."""
        return select_all(self.ops, self.dtypes, kernel_names(self.backends or ()))

    @property
    def menu(self) -> dict[str, list[str]]:
        return joined(*self.menus)

    @property
    def saved(self) -> range:
        """The positions of its own cases in the corpus."""
        return range(self.shard, len(self.corpus), self.shards)
