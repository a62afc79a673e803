"""What a searcher is told to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Limits


@dataclass(frozen=True)
class Plan:
    seed: int
    deadline: float | None = None
    """On the monotonic clock, which all processes of a machine share."""
    cases: int | None = None
    ops: Sequence[str] | None = None
    dtypes: Sequence[str] | None = None
    backends: Sequence[str] | None = None
    corpus: Sequence[Case] = ()
    max_ulp: float | None = None
    limits: Limits = field(default_factory=Limits)
    index: int = 0
    stride: int = 1
    """Of the corpus and of each source's turns, it takes `index`, `index + stride`, and so on."""

    @property
    def name(self) -> str:
        """Tells the searchers of a run apart. One that stands in for another has its name."""
        return f"{self.index}/{self.stride} of {self.backends}"

    def part(self, index: int, count: int) -> "Plan":
        """One of `count` plans that share this one's work."""
        return replace(self, index=self.index + index * self.stride, stride=self.stride * count)
