"""A cause, and the form of the experiment that names it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from ulpfuzz.strategies.case import Case

from .trial import Trial


class Severity(StrEnum):
    """From the gravest."""

    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


@dataclass(frozen=True)
class Cause:
    name: str
    evidence: str = ""
    """A sentence that says what the kernel does, and how that is known."""
    subject: str = ""
    """What tells two faults of this name in one op apart, such as the parameter that is ignored."""
    example: Case | None = field(default=None, compare=False)
    """A case that shows the harm better than the one that was diagnosed."""

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.subject


@dataclass(frozen=True)
class Hypothesis:
    """It fits one failure. It is a cause only if its prediction for other cases holds too."""

    confirm: Callable[[], "str | tuple[str, Case] | None"]
    """Tests the prediction. Returns the evidence, perhaps with an example, or None."""
    subject: str = ""


@dataclass(frozen=True)
class Experiment:
    name: str
    fits: Callable[[Trial], Iterable[Hypothesis]]
    severity: Severity
    precision: bool = False
    """Whether it is a way of computing that a backend shares across its ops."""
    costly: bool = False
    """Whether it evaluates so many variations that a large case must be shrunk first."""
    typical: bool = False
    """Whether it also works on elements that only fail together."""
