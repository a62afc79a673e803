"""Running a user's kernel in the user's own process, where no crash or hang can be survived."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from ulpfuzz.backends import guard
from ulpfuzz.backends.base import Description
from ulpfuzz.backends.kernel_file.backend import InMemory
from ulpfuzz.backends.own.program import program_for
from ulpfuzz.backends.own.serving import Served
from ulpfuzz.backends.own.tensors import exported
from ulpfuzz.oracle.runs import Run
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError

from .execution import Execution, raising
from .keeper import OutOfTime
from .reference import Reference
from .runner import Runner


def attempt(
    run: Callable[[], Mapping[str, Any]], pattern: str = Runner.pattern
) -> tuple[Execution, BaseException | None]:
    """What came of running a kernel, with any exception of its own.

    The outputs keep their dtypes, which spares a copy. Only a `Judge` takes them so.
    """
    guard.fill_new_tensors(pattern)
    try:
        return Execution("", outputs={k: exported(t) for k, t in run().items()}), None
    except UsageError:
        raise
    except NotImplementedError as refusal:
        return Execution("", Verdict.UNSUPPORTED, str(refusal)), refusal.__cause__
    except Exception as error:
        return raising(Execution(""), type(error).__name__, str(error), True), error
    finally:
        guard.fill_new_tensors("")
        guard.guarded.clear()


class InProcess(Runner):
    """It has no worker, and offers only what judging, diagnosing and shrinking need."""

    def __init__(self, served: Served) -> None:
        self.backend = InMemory(served.name)
        self._served = served
        self._kernels = {served.name: SimpleNamespace(_served=served)}
        self.description = Description(gpu=bool(served.devices))
        self.clock, self.deadline, self.patience = time.monotonic, float("inf"), 1.0
        self.references = {served.name: Reference(served.name, served.contract, served.answer)}
        self.error: BaseException | None = None
        """What the kernel raised in its last run."""

    def refresh(self) -> None:
        pass

    def sample(self, case: Case, traits: frozenset[str], numbers: Sequence[int]) -> list[Run]:
        if self.clock() > self.deadline:
            raise OutOfTime
        return self._served.sample(case, traits, numbers)

    def execute_batch(
        self, cases: Sequence[Case], meanwhile: Callable[[], None] | None = None
    ) -> list[list[Execution]]:
        return [[self._executed(case)] for case in cases]

    def _executed(self, case: Case) -> Execution:
        if self.clock() > self.deadline:
            raise OutOfTime
        program = program_for(case)
        namespace: dict[str, Any] = {"kernels": self._kernels}
        exec(program.source, namespace)
        run, self.error = attempt(lambda: namespace["run"](**program.arguments), self.pattern)
        return replace(run.widened(), program=program)
