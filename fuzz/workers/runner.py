"""Running cases on one backend: which programs go to its worker, and what comes of them."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from ulpfuzz.backends import BUILT_IN, packing
from ulpfuzz.backends.base import STRIDES, Backend, Program, Unsupported
from ulpfuzz.oracle.runs import Run
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import CaseError, UsageError

from .blame import Blame
from .execution import Execution, raising
from .keeper import START_TIMEOUT, Keeper, Limits, OutOfTime
from .process import ForkServer, Worker, WorkerDied, WorkerTimedOut
from .pytorch import PyTorchWorkers
from .reference import Reference

SLOW_COMPILER = 10
"""The `slowness` from which one more config takes seconds."""
_NOT_TAKEN = {
    "tangents": "it has no forward mode",
    "out": "it takes no `out`",
    "in_place": "it has no forms in place",
    "only_pytorch": "only PyTorch defines this edge case",
}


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


class Runner(Keeper):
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
        super().__init__(backend, server, limits)
        self.pytorch = pytorch
        self._related, self._kin = related, dict[str, Runner]()
        self._blame = Blame(self)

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
        tracer = (self._related or self.twin)(self.backend)

        def ask(name: str, *question: object) -> Any:
            tracer.clock, tracer.deadline = self.clock, self.deadline
            try:
                reply = tracer._call(tracer._ready_worker(), START_TIMEOUT, "ask", name, *question)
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

    def routes(self, case: Case) -> tuple[str, ...]:
        """The route that the case names, or else every route."""
        every = (case.tangents and self.backend.tangent_routes) or self.backend.routes
        return (case.route,) if case.route and case.route in every else every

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

        `meanwhile` is called while the worker is busy.
        """
        return self.execute_batches([cases], meanwhile)[0]

    def execute_batches(
        self, batches: Sequence[Sequence[Case]], meanwhile: Callable[[], None] | None = None
    ) -> list[list[list[Execution]]]:
        """They go in one message. Another follows only after an exception or a death."""
        self._load_for([case for cases in batches for case in cases])
        positions, found = itertools.count(), _Found()
        numbered = [{next(positions): case for case in cases} for cases in batches]
        attempts = [attempt for batch in numbered for attempt in self._attempts(batch)]
        while attempts := [attempt for attempt in attempts if attempt.cases]:
            attempts, meanwhile = self._send(attempts, found, meanwhile), None
        return [
            [
                [found[n, route] for route in self.routes(case) if (n, route) in found]
                for n, case in own.items()
            ]
            for own in numbered
        ]

    def _attempts(self, batch: Mapping[int, Case]) -> Iterator[_Attempt]:
        alike = {n: case for n, case in batch.items() if self.backend.shares_programs(case)}
        groups = [alike, *({n: case} for n, case in batch.items() if n not in alike)]
        first = min(batch)
        for route in (routes := self.routes(batch[first])):
            # Where the values are built into the program, a second set costs what a config does.
            folds = route in self.backend.folding_routes and len(routes) > 1
            yield from (
                _Attempt(route, own) for own in ([{first: batch[first]}] if folds else groups)
            )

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
        # Blame may call the worker, so it waits until all replies are in.
        replies = [self._executions(worker, *own) if worker.alive else [] for own in sent]
        for (attempt, _), runs in zip(sent, replies, strict=True):
            if self._worker is not worker:  # An earlier call may have spoilt it.
                runs = []
            elif runs and runs[-1].verdict is not None:
                runs[-1] = self._blame.settled([*attempt.cases.values()][len(runs) - 1], runs[-1])
            pending += self._sorted(attempt, runs, found)
        return pending

    def _run(self, worker: Worker, batch: Sequence[Sequence[Program]]) -> None:
        """The programs of each list differ only in their arguments."""
        if self.clock() >= self.deadline:
            raise OutOfTime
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
            runs.append(
                self._reply(worker, case, attempt.route, program, runs[0] if runs else None)
            )
            if runs[-1].verdict is not None or (
                self.backend.names_its_kernels and not runs[0].kernels
            ):
                break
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
        """Run batches that the backend `packs` as one program. None if anything goes wrong.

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
        self._load_for([case])
        run = self.repeat(case, earlier)
        return self._proven(case, run if run.verdict is None else self._blame.settled(case, run))
