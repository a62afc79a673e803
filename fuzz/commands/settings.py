"""The settings that commands share, checked before anything starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ulpfuzz.backends import resolve
from ulpfuzz.oracle.verdict import KINDS, Verdict
from ulpfuzz.strategies.case import MAX_ELEMENTS
from ulpfuzz.strategies.errors import UsageError, unknown
from ulpfuzz.triage.ledger import make_folder
from ulpfuzz.workers.runner import MEMORY_GIB, TIMEOUT, Limits


@dataclass(frozen=True)
class Settings:
    backends: Sequence[str] | None = None
    out: str | None = None
    max_ulp: float | None = None
    max_elements: int = MAX_ELEMENTS
    timeout: float = TIMEOUT
    max_memory: float = MEMORY_GIB
    fail_on: Sequence[str] = tuple(kind for kind in KINDS if kind != Verdict.EXTREMAL)

    def __post_init__(self) -> None:
        resolve(self.backends or ())
        valid = [*(kind.value for kind in KINDS), "all", "none"]
        for kind in self.fail_on:
            if kind not in valid:
                raise UsageError(f"--fail-on: {unknown('kind', kind, valid)}")

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.max_memory)

    def fails_on(self, kind: Verdict) -> bool:
        return kind in self.fail_on or "all" in self.fail_on

    def make_out(self) -> Path:
        return make_folder(None if self.out is None else Path(self.out))
