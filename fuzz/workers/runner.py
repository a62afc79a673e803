"""Running cases on one backend, in a worker that is replaced when it dies or grows."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ulpfuzz.backends import BUILT_IN, guard, packing
from ulpfuzz.backends.base import STRIDES, Backend, Description, Program, Unsupported
from ulpfuzz.oracle.runs import Run
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import CaseError, UsageError

from .blame import Blame
from .execution import Execution, raising
from .history import History
from .process import KILLED, ForkServer, Worker, WorkerDied, WorkerTimedOut
from .pytorch import PyTorchWorkers
from .reference import Reference

TIMEOUT = 5.0
MEMORY_GIB = 8.0
SLOW_COMPILER = 10
"""The `slowness` from which one more config takes seconds."""
_START_TIMEOUT = 300
_ENVIRONMENT_TIMEOUT = 30
_SECONDS_PER_STEP, _MOST_FOR_STEPS = 5e-6, 3600
"""Slow is not hung: a kernel written as Python loops takes about a fifth of this."""
_GROWTH = 1 << 29
"""A worker is replaced once it holds this many more bytes than it started with."""

_NOT_TAKEN = {
    "tangents": "it has no forward mode",
    "out": "it takes no `out`",
    "in_place": "it has no forms in place",
    "only_pytorch": "only PyTorch defines this edge case",
}

Clock = Callable[[], float]
"""Returns the time in seconds."""


class BackendMissing(RuntimeError):
    """A backend that was asked for cannot run on this machine."""


class OutOfTime(Exception):
    """The run's time ended before a worker could answer, which says nothing about the case."""


@dataclass(frozen=True)
class Limits:
    timeout: float = TIMEOUT
    """Seconds before a small case counts as hung. Large cases and compilers get more."""
    memory_gib: float = MEMORY_GIB


@dataclass(frozen=True)
class _Attempt:
    """Cases of a batch that one program can run."""

    route: str
    cases: Mapping[int, Case]
    """By position in the batch."""
    refusals: tuple[str, ...] = ()
    """Why each of the backend's earlier programs was declined."""


_Found = dict[tuple[int, str], Execution]
"""By position in the batch, and route."""


class Runner:
    pattern = "junk"
    """What new memory is filled with, where the backend allows. The other one is "zero"."""

    def __init__(
        self,
        backend: Backend,
        server: ForkServer,
        limits: Limits,
        pytorch: PyTorchWorkers | None = None,
        related: "Callable[[Backend], Runner] | None" = None,
    ) -> None:
        """`related` starts a runner for another backend, in the same interpreter."""
        self.backend, self._server, self._limits, self.pytorch = backend, server, limits, pytorch
        self._worker: Worker | None = None
        self._history = History()
        self._related, self._kin = related, dict[str, Runner]()
        self._blame = Blame(self)
        self._start_memory, self._has_late_modules = 0, False
        self.clock: Clock = time.monotonic
        self.deadline = float("inf")
        """On that clock. A call that passes it raises `OutOfTime`."""
        self.patience = 1.0
        """Scales the time limit. Lowered while a known hang is being shrunk."""

    def _new_worker(self) -> Worker:
        return Worker(self._server, int(self._limits.memory_gib * 2**30))

    def _start(self) -> Description:
        backend, self._worker, self._history = self.backend, self._new_worker(), History()
        arguments = (
            str(backend.probe),
            backend.option,
            backend.prelude,
            guard.__file__,
            backend.fills,
        )
        try:
            found = self._call(self._worker, _START_TIMEOUT, "start", *arguments)
        except (WorkerDied, WorkerTimedOut) as error:
            return Description(missing=f"its worker {error} while starting")
        self._start_memory = self._worker.memory
        return Description(**found)

    def _started(self) -> Description:
        found = self._start()
        return self._start() if KILLED in found.missing else found

    @cached_property
    def description(self) -> Description:
        description = self._started()
        if description.missing:
            self.refresh()
        return description

    @cached_property
    def traits(self) -> frozenset[str]:
        return self.backend.traits | self.description.traits

    @property
    def takes_strides(self) -> bool:
        """Whether a tensor's layout reaches its kernels."""
        return self.backend.takes_strides and STRIDES not in self.description.lacks

    @cached_property
    def references(self) -> dict[str, Reference]:
        """Of the `Kernel` objects of a kernel file. Raises `UsageError` if one cannot be used.

        They are traced in a worker of their own, whose memory no kernel can corrupt.
        """
        tracer = Runner(self.backend, self._server, self._limits)

        def ask(name: str, *question: object) -> Any:
            tracer.clock, tracer.deadline = self.clock, self.deadline
            try:
                reply = tracer._call(tracer._ready_worker(), _START_TIMEOUT, "ask", name, *question)
            except (WorkerDied, WorkerTimedOut) as error:
                raise UsageError(f"{name}: the worker that traced its reference {error}") from None
            if (problem := reply.get("error")) is None:
                return reply["answer"]
            raise problem if isinstance(problem, CaseError) else UsageError(f"{name}: {problem}")

        names = self.description.kernels
        return {name: Reference(name, ask(name, "contract"), partial(ask, name)) for name in names}

    def current(self, case: Case) -> Case:
        """A traced case, with its reference as it is now. Raises `CaseError`."""
        if case.snippet and self.pytorch and self.backend.takes_snippets(case.op):
            return self.pytorch.renewed(case)
        own = case.of_kernel and self.references.get(case.op)
        return own.renewed(case) if own else case

    def sample(self, case: Case, traits: frozenset[str], numbers: Sequence[int]) -> list[Run]:
        """Runs of a graph's reference, in a worker that runs no backend's kernels.

        Those that cannot be made are empty, so that what needs them is `undecided`.
        """
        runs: list[Run] = [{}] * len(numbers)
        if case.of_kernel and case.op in self.references:
            with suppress(UsageError):  # The worker has run out of memory, or out of time.
                runs = self.references[case.op].ask("sample", case, traits, numbers)
        elif self.pytorch and not case.of_kernel:
            runs = self.pytorch.sample(case, traits, numbers, self.deadline - self.clock())
        if not any(runs) and self.clock() >= self.deadline:
            raise OutOfTime
        return runs

    def beside(self, backend: Backend) -> "Runner | None":
        """Its runner, on this one's clock, if it works here."""
        if self._related is None:
            return None
        if backend.name not in self._kin:
            self._kin[backend.name] = self._related(backend)
        other = self._kin[backend.name]
        other.clock, other.deadline, other.patience = self.clock, self.deadline, self.patience
        return None if other.description.missing else other

    def twin(self, backend: Backend) -> "Runner":
        """For this backend with other settings. The caller ends its worker."""
        other = Runner(backend, self._server, self._limits)
        other.clock, other.deadline, other.description = self.clock, self.deadline, self.description
        return other

    def contrast(self) -> "Runner | None":
        contrast = self.backend.contrast
        return self.beside(type(self.backend)(contrast.row)) if contrast else None

    def bases(self, compiling: bool) -> "list[Runner]":
        """One that takes seconds for a config counts only if `compiling` is allowed."""
        backends = [BUILT_IN[name] for name in self.backend.bases]
        quick = (own for own in backends if compiling or own.slowness < SLOW_COMPILER)
        return list(filter(None, map(self.beside, quick)))

    @property
    def environment(self) -> str:
        """The framework's own account of itself, as its bug reports ask for it."""
        known, probe = self._server.environments, str(self.backend.probe)
        if probe not in known:
            worker = self._new_worker()
            try:
                reply = self._call(worker, _ENVIRONMENT_TIMEOUT, "environment", probe)
                known[probe] = reply["text"]
            except (WorkerDied, WorkerTimedOut):
                known[probe] = ""
            finally:
                worker.close()
        return known[probe]

    @property
    def outdated(self) -> bool:
        """Whether a module that the worker has imported was edited since."""
        return bool(self._call(self._ready_worker(), _START_TIMEOUT, "outdated")["outdated"])

    def refresh(self) -> None:
        """Run the next case in a process that has run nothing."""
        if self._worker is not None:
            self._worker.close()
        self._worker = None

    def _ready_worker(self) -> Worker:
        worker = self._worker
        room = min(_GROWTH, (self._limits.memory_gib * 2**30 - self._start_memory) / 2)
        if worker and (not worker.alive or worker.memory > self._start_memory + max(room, 0)):
            self.refresh()
        if self._worker is None and (missing := self._started().missing):
            raise BackendMissing(f"{self.backend.name} stopped working: {missing}")
        assert self._worker is not None
        return self._worker

    @property
    def _patience(self) -> float:
        """After a hang the worker is new, and a GPU loads each kernel when it is first called."""
        return max(self.patience, 1) if self.description.gpu else self.patience

    def timeout(self, case: Case) -> float:
        base = self._limits.timeout * self.backend.slowness
        return base * self._patience + min(case.work * _SECONDS_PER_STEP, _MOST_FOR_STEPS)

    def _receive(self, worker: Worker, timeout: float) -> dict[str, Any]:
        left = self.deadline - self.clock()
        if left <= 0:
            worker.close()  # Its reply would be taken for the next call's.
            raise OutOfTime
        try:
            return worker.receive(min(timeout, left))
        except WorkerTimedOut:
            if left < timeout:
                raise OutOfTime from None
            raise

    def _call(self, worker: Worker, timeout: float, method: str, *arguments: object) -> Any:
        worker.send(method, *arguments)
        return self._receive(worker, timeout)

    def routes(self, case: Case) -> tuple[str, ...]:
        """The route that the case names, or else every route."""
        every = (case.tangents and self.backend.tangent_routes) or self.backend.routes
        return (case.route,) if case.route and case.route in every else every

    def _load_for(self, cases: Sequence[Case]) -> None:
        """Move to a worker that has the slow imports. During a call they would look like a hang."""
        late = any(case.tangents or case.deterministic for case in cases)
        if late and not self._has_late_modules and self.description.late_modules:
            self._server.load(self.description.late_modules)
            self._has_late_modules = True
            self.refresh()

    def execute(self, case: Case) -> list[Execution]:
        """An execution for each route."""
        if case.after:
            self._load_for([*case.after, case])
            self.refresh()
            for earlier in case.after:
                self.execute_batch([earlier] * earlier.repeats)
        return self.execute_batch([case])[0]

    def execute_batch(
        self, cases: Sequence[Case], meanwhile: Callable[[], None] | None = None
    ) -> list[list[Execution]]:
        """The executions of each of some cases that differ only in their values.

        They go to the worker in one message. Another follows only after an exception or a death.
        `meanwhile` is called while the worker is busy.
        """
        self._load_for(cases)
        routes, batch = self.routes(cases[0]), dict(enumerate(cases))
        alike = {n: case for n, case in batch.items() if self.backend.shares_programs(case)}
        groups = [alike, *({n: case} for n, case in batch.items() if n not in alike)]
        attempts = []
        for route in routes:
            # Where the values are built into the program, a second set costs what a config does.
            folds = route in self.backend.folding_routes and len(routes) > 1
            attempts += [_Attempt(route, own) for own in ([{0: cases[0]}] if folds else groups)]
        found: _Found = {}
        while attempts := [attempt for attempt in attempts if attempt.cases]:
            attempts, meanwhile = self._send(attempts, found, meanwhile), None
        return [[found[n, route] for route in routes if (n, route) in found] for n in batch]

    def offers(self, case: Case) -> bool:
        """Whether it has a program for the case. The framework may still refuse that."""
        with suppress(Unsupported):
            return bool(self._programs(_Attempt(self.routes(case)[0], {0: case})))
        return False

    def _programs(self, attempt: _Attempt) -> list[Program]:
        """The attempt's program, on each case's values. Raises `Unsupported`."""
        first, *others = attempt.cases.values()
        if first.snippet and not self.backend.takes_snippets(first.op):
            raise Unsupported("it does not run that function of PyTorch")
        if first.of_kernel and first.op not in self.description.kernels:
            raise Unsupported(f"it has no Kernel named {first.op}")
        for form in first.call_forms - self.backend.call_forms:
            raise Unsupported(_NOT_TAKEN[form])
        offered = self.backend.programs(first, attempt.route, self.description)
        if (program := next(itertools.islice(offered, len(attempt.refusals), None), None)) is None:
            raise Unsupported(*attempt.refusals[-1:])
        return [program, *map(program.with_values_of, others)]

    def _send(
        self, attempts: Sequence[_Attempt], found: _Found, meanwhile: Callable[[], None] | None
    ) -> list[_Attempt]:
        """Run attempts in one message, add to `found`, and return those that are still to run."""
        sent = []
        for attempt in attempts:
            try:
                sent.append((attempt, self._programs(attempt)))
            except Unsupported as error:
                refused = Execution(attempt.route, Verdict.UNSUPPORTED, str(error))
                found |= {(position, attempt.route): refused for position in attempt.cases}
        if not sent:
            return []
        worker, pending = self._ready_worker(), []
        self._run(worker, [own for _, own in sent])
        if meanwhile:
            try:
                meanwhile()
            except BaseException:
                worker.close()  # Its replies would be taken for the next call's.
                raise
        for attempt, programs in sent:
            runs = self._executions(worker, attempt, programs) if worker.alive else []
            pending += self._sorted(attempt, runs, found)
        return pending

    def _run(self, worker: Worker, batch: Sequence[Sequence[Program]]) -> None:
        """The programs of each list differ only in their arguments."""
        backend = self.backend
        calls = [
            (own[0].guarded or own[0].source, [dict(p.arguments) for p in own]) for own in batch
        ]
        worker.send("run", calls, self.pattern, backend.names_its_kernels, backend.guards_each_call)

    def _executions(
        self, worker: Worker, attempt: _Attempt, programs: Sequence[Program]
    ) -> list[Execution]:
        """Read the replies to an attempt, which end with the first exception or death."""
        runs: list[Execution] = []
        for case, program in zip(attempt.cases.values(), programs, strict=True):
            run = self._reply(worker, case, attempt.route, program, runs[0] if runs else None)
            if run.verdict is not None:
                return [*runs, self._blame.settled(case, run)]
            if self.backend.names_its_kernels and not (runs or run.kernels):
                return [run]
            runs.append(run)
        return runs

    def _reply(
        self,
        worker: Worker,
        case: Case,
        route: str,
        program: Program,
        first: Execution | None = None,
    ) -> Execution:
        """The next reply. Any exception is an `ERROR` here. Only the `first` call is watched."""
        run = partial(Execution, route, program=program, past=self._history.add(case, route))
        try:
            reply = self._receive(worker, self.timeout(case))
        except WorkerDied as error:
            return run(Verdict.CRASH, f"the worker {error}")
        except WorkerTimedOut as error:
            # A shortened wait is not the limit that the user set.
            return run(
                Verdict.HANG, f"the worker {error if self._patience >= 1 else 'gave no answer'}"
            )
        if "raised" in reply:
            if case.of_kernel and reply["raised"] == "UsageError":
                raise UsageError(f"{case.op}: {reply['message']}")
            return raising(run(), reply["raised"], reply["message"], case.of_kernel)
        kernels, log = (
            (first.kernels, first.log) if first else (tuple(reply["kernels"]), reply["log"])
        )
        return run(outputs=reply["outputs"], kernels=kernels, log=log, damage=reply["damage"])

    def repeat(self, case: Case, earlier: Execution) -> Execution:
        """Its program once more, with no regard to whose fault an exception is."""
        assert earlier.program is not None
        worker = self._ready_worker()
        self._run(worker, [[earlier.program]])
        return self._reply(worker, case, earlier.route, earlier.program)

    def _proven(self, case: Case, run: Execution) -> Execution:
        """The execution with only those outputs that the backend's own library computed."""
        if run.verdict is not None:
            return run
        if not (proven := self.backend.proven(case, run.outputs, run.kernels, run.log)):
            why = self.backend.unproven or f"{self.backend.name} did not compute it"
            return Execution(run.route, Verdict.UNSUPPORTED, why)
        kernels = tuple(dict.fromkeys(run.kernels))
        if (len(proven), kernels) == (len(run.outputs), run.kernels):
            return run
        return replace(run, outputs={name: run.outputs[name] for name in proven}, kernels=kernels)

    def _sorted(
        self, attempt: _Attempt, runs: Sequence[Execution], found: _Found
    ) -> list[_Attempt]:
        """Add what is final to `found`. Return the cases that were refused or not reached."""
        runs, pending = list(map(self._proven, attempt.cases.values(), runs)), []
        if runs and runs[0].verdict == Verdict.UNSUPPORTED and not self.backend.refuses_by_value:
            return [replace(attempt, refusals=(*attempt.refusals, runs[0].message))]
        for (position, case), run in zip(attempt.cases.items(), runs, strict=False):
            if run.verdict == Verdict.UNSUPPORTED:
                refusals = (*attempt.refusals, run.message)
                pending.append(_Attempt(attempt.route, {position: case}, refusals))
            else:
                found[position, attempt.route] = run
        unreached = dict(itertools.islice(attempt.cases.items(), len(runs), None))
        return [*pending, replace(attempt, cases=unreached)]

    def execute_pack(self, batches: Sequence[Sequence[Case]]) -> list[list[Execution]] | None:
        """Run batches that share a pack of the backend as one program. None if anything goes wrong.

        Each case's execution has the program that would run it alone.
        """
        members = [self._programs(_Attempt("", dict(enumerate(cases)))) for cases in batches]
        pack, worker = self.backend.packed([cases[0] for cases in batches]), self._ready_worker()
        # A member with fewer sets of values repeats them.
        calls = [[own[n % len(own)] for own in members] for n in range(max(map(len, members)))]
        self._run(worker, [[replace(pack, arguments=packing.joined(own)) for own in calls]])
        found: list[list[Execution]] = [[] for _ in batches]
        timeout, kernels = sum(self.timeout(cases[0]) for cases in batches), ()
        for number, programs in enumerate(calls):
            try:
                reply = self._receive(worker, timeout)
            except (WorkerDied, WorkerTimedOut):
                return None
            kernels = kernels or tuple(reply.get("kernels", ()))
            if "raised" in reply or reply["damage"]:
                if "raised" not in reply:
                    self.refresh()  # Further replies are on their way.
                return None
            for member, program in enumerate(programs):
                if number < len(batches[member]):
                    outputs = packing.part(reply["outputs"], member)
                    run = Execution("", None, "", program, outputs, kernels)
                    found[member].append(self._proven(batches[member][number], run))
        return found

    def execute_again(self, case: Case, earlier: Execution) -> Execution:
        """Run the program of an earlier execution of the case once more."""
        run = self.repeat(case, earlier)
        return self._proven(case, run if run.verdict is None else self._blame.settled(case, run))

    def run_script(self, path: Path, timeout: float) -> tuple[Verdict, str]:
        """Run a repro in a process of its own. `WRONG` stands for its own exit status of 1."""
        worker = self._new_worker()
        try:
            reply = self._call(worker, timeout, "script", str(path))
        except WorkerDied as error:
            return Verdict.CRASH, str(error)
        except WorkerTimedOut as error:
            return Verdict.HANG, str(error)
        finally:
            worker.close()
        verdict = {0: Verdict.PASS, 1: Verdict.WRONG}.get(reply["status"], Verdict.ERROR)
        return verdict, str(reply["printed"])
