"""What an investigation may ask of the place where findings are kept."""

from typing import Protocol

from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case

from .finding import Finding


class Board(Protocol):
    """Where findings are kept, perhaps in another process."""

    def findings(self, backend: str, op: str) -> dict[str, Finding]: ...

    def add(self, finding: Finding, seen: int) -> str | None:
        """Record a new finding, unless its op has more than the `seen` it was compared with."""

    def hit(self, id: str, better: Finding | None = None) -> None: ...

    def used_by(self, id: str, network: str) -> None:
        """Note that a finding shows on a config of this model."""

    def unconfirmed(self, backend: str, case: Case, kind: Verdict) -> None: ...
