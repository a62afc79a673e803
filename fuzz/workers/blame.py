"""Whether a call that gave no outputs is the backend's fault, or only a case that it declines."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ulpfuzz.backends import EAGER, gpu
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.tensor import Tensor

from .execution import Execution
from .process import KILLED

if TYPE_CHECKING:
    from .runner import Runner

_ONE = Tensor.of([1], "float32")
_NEGATION = Case("neg", {"input": _ONE}, grad_output=_ONE, tangents={"input": _ONE})


class Blame:
    def __init__(self, runner: "Runner") -> None:
        self._runner, self._backend = runner, runner.backend
        self._forward_modes: dict[str, bool] = {}

    def settled(self, case: Case, run: Execution) -> Execution:
        """The execution, as `UNSUPPORTED` if the backend is not at fault."""
        killed = run.verdict == Verdict.CRASH and KILLED in run.message and not case.after
        if killed or self._out_of_gpu_memory(run):
            self._runner.refresh()  # Frameworks keep the memory of earlier cases.
            run = self._runner.repeat(case, run)
        if run.verdict is None or (excuse := self._excuse(case, run)) is None:
            return run
        return replace(run, verdict=Verdict.UNSUPPORTED, message=excuse)

    def _excuse(self, case: Case, run: Execution) -> str | None:
        if self._refused(case, run):
            # A `Kernel` has wrapped the user's own exception in that one.
            return run.message.removeprefix("NotImplementedError: " * case.of_kernel)
        if self._runner.description.gpu:
            self._runner.refresh()  # After an illegal access, every later call there fails.
        if self._out_of_gpu_memory(run):
            return f"the GPU has too little memory: {run.message}"
        if case.tangents and self._backend.bases and not self._has_forward_mode(run.route):
            return f"it fails so on any op that is given tangents: {run.message}"
        if self._fails_without_library(case, run):
            return f"it fails without {self._backend.name} too: {run.message}"
        return None

    def _has_forward_mode(self, route: str) -> bool:
        if route not in self._forward_modes:
            program = next(self._backend.programs(_NEGATION, route, self._runner.description))
            run = self._runner.repeat(_NEGATION, Execution(route, program=program))
            self._forward_modes[route] = run.verdict is None
        return self._forward_modes[route]

    def _out_of_gpu_memory(self, run: Execution) -> bool:
        raised = run.verdict == Verdict.ERROR
        return raised and self._runner.description.gpu and gpu.is_out_of_memory(run.message)

    def _refused(self, case: Case, run: Execution) -> bool:
        assert run.program is not None
        if run.verdict != Verdict.ERROR:
            return False
        if self._runner.description.gpu and gpu.is_refusal(run.message):
            return True
        if self._runner.description.gpu and gpu.is_device_error(run.message):
            return False
        return self._backend.refuses(run.message, case, run.program) or self._invalid(case, run)

    def _invalid(self, case: Case, run: Execution) -> bool:
        """Nothing declares which layouts and forms a snippet may have, so eager PyTorch decides."""
        if not case.snippet or "INTERNAL ASSERT" in run.message or run.program is None:
            return False
        if self._backend.name == EAGER.name or (eager := self._runner.beside(EAGER)) is None:
            return True
        programs = EAGER.programs(case, "", eager.description)
        same = next(own for own in programs if own.arguments.keys() == run.program.arguments.keys())
        return eager.repeat(case, Execution("", program=same)).verdict is not None

    def _fails_without_library(self, case: Case, run: Execution) -> bool:
        if (backend := self._backend.without_library(case, run.route)) is None:
            return False
        control = self._runner.twin(backend)
        try:
            other = control.repeat(case, run)
        finally:
            control.refresh()
        # Corrupt memory ends a process by one signal or another.
        same_cause = other.message == run.message or run.verdict != Verdict.ERROR
        return other.verdict == run.verdict and same_cause
