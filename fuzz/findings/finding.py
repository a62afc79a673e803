"""A finding: a failure that has been confirmed and explained."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ulpfuzz.backends.base import Wording
from ulpfuzz.checking import GLARING, Failure
from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.shrinking.edges import Edge
from ulpfuzz.shrinking.features import Axis, Trigger
from ulpfuzz.strategies.case import Case

from .causes.cause import Cause
from .effect import Effect
from .script import Script


@dataclass(frozen=True)
class Witness:
    """What another backend gives on a finding's case."""

    backend: str
    version: str
    verdict: Verdict
    values: tuple[float, ...]
    """At the elements of the finding's samples. Empty if it gave none."""
    native: bool = False
    """Whether a framework's own op gave that, and no code of ours or of the user's."""


@dataclass(frozen=True, eq=False)
class Finding:
    backend: str
    version: str
    case: Case
    output: str
    comparison: Comparison
    triggers: tuple[Trigger, ...]
    kernels: tuple[str, ...] = ()
    route: str = ""
    storage: str = ""
    composed: bool = False
    shrunk: bool = False
    """Whether shrinking ran to its end."""
    searched: bool = True
    """Whether the triggers were looked for. The case may be too large, or the time too short."""
    files: Mapping[str, str | bytes] | None = None
    """`repro.py`, and any data that it loads."""
    reproduced: bool | None = None
    """Whether `repro.py` failed in a fresh process. None if it was not run."""
    witnesses: tuple[Witness, ...] = ()
    also_fails: tuple[str, ...] = ()
    """Each other backend and output that fails on its case, with the verdict."""
    untried: tuple[str, ...] = ()
    """Each compiler that was spared its case, with the release."""
    error_map: tuple[tuple[float, ...], ...] = ()
    """See `Judge.error_map`."""
    log: tuple[str, ...] = ()
    environment: str = ""
    examined: bool = True
    """False for a failure that is reported as it was first seen. It may have been diagnosed."""
    site: str = ""
    """Where its right value lies, if that alone tells it from another finding."""
    saved: bool = False
    """Whether it came from the corpus, which then needs no copy of it."""
    machine: str = ""
    networks: tuple[str, ...] = ()
    """The models on whose own configs it failed, before shrinking."""
    shrinking: tuple[float, int] | None = None
    """The seconds that it took, and the input elements that it started from."""
    cause: Cause | None = None
    tried: tuple[tuple[str, str], ...] = ()
    """Each experiment that was made to find the cause, and what came of it."""
    edges: tuple[Edge, ...] = ()
    """Of a user's kernel: the named sizes one step below which it is right."""
    script: Script | None = None
    """For its draft. None where only `repro.py` can show the fault."""
    printed: str = ""
    """What `repro.py` printed when it failed, with any traceback."""
    effect: Effect | None = None
    harm: str = ""
    """What it does to ordinary values, if that makes it `high` whatever its own case shows."""
    in_the_standard: bool = False
    """Whether the fault is written into the operator's definition, and is not the backend's."""
    base: str = ""
    """The backend on which this one is built, if that fails in the same way on the CPU."""
    wording: Wording = field(default_factory=Wording)
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The environment variables that may have chosen its kernel."""

    @property
    def owners(self) -> tuple[str, ...]:
        """The backends whose entries may cover it."""
        return (self.backend, self.base) if self.base else (self.backend,)

    @property
    def place(self) -> tuple[str, str, str]:
        return self.backend, self.case.op, self.output

    @property
    def subject(self) -> str:
        return self.cause.subject if self.cause else self.site

    @property
    def kind(self) -> Verdict:
        return self.comparison.verdict

    @property
    def glaring(self) -> bool:
        return self.comparison.excess >= GLARING

    @property
    def needs_only_values(self) -> bool:
        """Whether nothing but certain values tells it from another fault of its op."""
        return not (self.cause or self.keys(Axis.PATH)) and self.keys(Axis.DATA) == {"values"}

    @property
    def flaky(self) -> bool:
        return self.case.repeats > 1 and self.kind != Verdict.NONDETERMINISTIC

    @property
    def raw_ulps(self) -> float:
        """Infinite where the failure is not one of values."""
        return self.comparison.worst.raw_ulps if self.comparison.worst else math.inf

    def keys(self, *axes: Axis) -> frozenset[str]:
        return frozenset(trigger.key for trigger in self.triggers if trigger.axis in axes)


def failing_share(failure: Failure | Finding) -> float:
    """Of its output's elements, those that are beyond their budget."""
    failing = failure.comparison.failures
    return failing and failing / math.prod(failure.case.outputs[failure.output].shape)
