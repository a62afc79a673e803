"""The lanes of a run, the sources of cases for each, and the batches of a turn."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ulpfuzz.generation import rounds
from ulpfuzz.generation.aimed import Aimed
from ulpfuzz.generation.batch import Batch, Source
from ulpfuzz.generation.calls import Calls
from ulpfuzz.generation.drawn import Drawn
from ulpfuzz.generation.functions import SAMPLES, Functions
from ulpfuzz.generation.kernels import KernelDraws, Kernels
from ulpfuzz.generation.programs import Programs
from ulpfuzz.generation.stream import Stream
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.menu import chosen
from ulpfuzz.workers.keeper import BackendMissing
from ulpfuzz.workers.pytorch import NoOpInfo, PyTorchWorkers
from ulpfuzz.workers.runner import Runner

from .jobs import Lane, Turn
from .plan import Plan

_TIMED_VALUE_SETS, _COUNTED_VALUE_SETS = 8, 2
"""A further set of values takes far less time than a new config, but counts as a whole case."""
_MOST_MISSES = 2000
_COMPILER_WEIGHT, _IDLE_WEIGHT = 1 / 3, 1 / 100
"""Beside the eager backends together: of each that compiles, and of one that can find nothing."""


def _taken(menu: Mapping[str, list[str]], runners: Sequence[Runner]) -> dict[str, list[str]]:
    takes = [runner.backend.takes_snippets for runner in runners]
    return {name: dtypes for name, dtypes in menu.items() if any(own(name) for own in takes)}


def _runnable(plan: Plan, runners: Sequence[Runner]) -> tuple[list[str], bool]:
    """Our own ops of the plan that some of them may run, and whether they may run any others."""
    judged = [runner for runner in runners if runner.backend.accountable]
    runnable = {op for runner in judged for op in runner.backend.ops(runner.description)}
    own, functions = plan.menus
    others = _taken(functions, judged) or any(runner.description.kernels for runner in runners)
    return [op for op in own if op in runnable], bool(others)


def _stream(plan: Plan, runners: Sequence[Runner]) -> Stream:
    """It draws only ops that some backend may run."""
    own, (ops, others) = plan.menus[0], _runnable(plan, runners)
    if not own or (others and not ops):
        return Stream(plan.seed, None, None, empty=True, first_seed=plan.first_seed)
    # A kernel file that was written for six dtypes is given no others unless it is asked.
    takes_bytes = all(runner.backend.takes_bytes for runner in runners)
    return Stream(
        plan.seed,
        ops or (plan.ops and [op for op in plan.ops if op in own]),
        plan.dtypes and [dtype for dtype in plan.dtypes if dtype in DTYPES],
        bytes_unasked=takes_bytes,
        first_seed=plan.first_seed,
        largest=plan.largest,
    )


def kernels_of(plan: Plan, runners: Sequence[Runner]) -> Kernels:
    draws = [
        (runner.backend.name, KernelDraws(reference, plan.dtypes))
        for runner in runners
        for name, reference in runner.references.items()
        if not plan.ops or name in plan.ops
    ]
    return Kernels(plan.seed, draws)


def _for_pytorch(plan: Plan, stream: Stream, runners: Sequence[Runner]) -> tuple[Source, Source]:
    def pytorch() -> PyTorchWorkers:
        assert runners[0].pytorch is not None
        return runners[0].pytorch

    own, functions = plan.menus
    fuses = any(runner.backend.takes_snippets(CHAIN) for runner in runners)
    nodes = Functions(stream, chosen(None, None) if fuses else {}, pytorch)
    programs = Programs(stream, own.get(CHAIN, ()) if fuses else (), pytorch, nodes)
    return Functions(stream, _taken(functions, runners), pytorch, fuses), programs


def _lanes(plan: Plan, runners: Sequence[Runner]) -> list[list[Runner]]:
    """A backend that compiles, or is only there for comparison, must not hold up the others.

    But `--cases` promises that every backend runs every case.
    """
    eager = [r for r in runners if plan.cases or (r.backend.accountable and not r.backend.compiles)]
    return [eager] * bool(eager) + [[runner] for runner in runners if runner not in eager]


def sources_by_lane(
    plan: Plan, runners: Sequence[Runner], warn: Callable[[str], None]
) -> "dict[Lane, Sources]":
    judged, found = [r for r in runners if r.backend.accountable] or runners, dict[Lane, Sources]()
    for own in _lanes(plan, runners):
        backends, busy = [runner.backend for runner in own], any(_runnable(plan, own))
        weight = _COMPILER_WEIGHT if all(backend.compiles for backend in backends) else 1
        names, slowness = tuple(b.name for b in backends), min(b.slowness for b in backends)
        stream = _stream(plan, own if busy else runners)
        stream = stream.branch(names[0]) if found else stream
        sources = Sources(plan, stream, own, [r for r in own if r in judged], warn)
        found[Lane(names, weight if busy else _IDLE_WEIGHT, slowness)] = sources
    return found


class Sources:
    def __init__(
        self,
        plan: Plan,
        stream: Stream,
        runners: Sequence[Runner],
        judged: Sequence[Runner],
        warn: Callable[[str], None],
    ) -> None:
        self.stream, self.runners = stream, runners
        self._plan, self.kernels, self._misses = plan, kernels_of(plan, runners), 0
        aims = {r.backend.name: r.backend.aim_here(r.description) for r in runners}
        corpus = [case for case in plan.corpus if not case.traced]
        self._drawn = Drawn(
            stream, corpus, _COUNTED_VALUE_SETS if plan.cases else _TIMED_VALUE_SETS
        )
        self._warn, self._has_opinfo = warn, True
        self.by_name: dict[str, Source] = {"drawn": self._drawn}
        if not judged:
            return
        functions, programs = _for_pytorch(plan, stream, judged)
        self.by_name |= {
            "functions": functions,
            "programs": programs,
            "calls": Calls(stream, {form for r in judged for form in r.backend.call_forms}),
            "aimed": Aimed(stream, {name: aim for name, aim in aims.items() if aim}),
            "kernels": self.kernels,
            "long": rounds.LongRound(stream),
            "production": rounds.ProductionRound(stream),
            "values": rounds.ValueRound(stream, foremost=True),
            "further values": rounds.ValueRound(stream, foremost=False),
            "storage": rounds.StorageRound(stream),
        }
        # In a timed run, the configs of every source have echoes in other layouts.
        if plan.cases and any(runner.takes_strides for runner in judged):
            self.by_name["layouts"] = rounds.LayoutRound(stream)

    def small(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Those within `--largest`. Raises `UsageError` if there seem to be none."""
        for batch in batches:
            fits = batch.cases[0].size <= self._plan.largest
            self._misses = 0 if fits else self._misses + 1
            if fits:
                yield batch
            elif self._misses >= _MOST_MISSES:
                problem = f"none of {_MOST_MISSES:,} drawn cases had so few input elements"
                raise UsageError(f"--largest {self._plan.largest}: {problem}; raise it")

    def _filling(self, turn: Turn) -> Iterator[Batch]:
        """Further cases, for a turn that must have a certain number."""
        if turn.source == "kernels" or not self.stream.cells:
            numbers = (turn.number + (tried << 32) + tried for tried in itertools.count(1))
            return itertools.chain.from_iterable(self._of(turn.source, own) for own in numbers)
        return self._drawn.endless(f"fill {turn.source}", turn.number)

    def _of(self, source: str, number: int) -> Iterator[Batch]:
        """Without OpInfo, drawn cases take the place of its functions, unless they were named."""
        try:
            if self._has_opinfo or source != "functions":
                yield from self.by_name[source].batches(number)
                return
        except NoOpInfo as error:
            if not self.stream.cells or set(self._plan.ops or ()) - {*self._plan.menus[0]}:
                raise BackendMissing(str(error)) from None
            self._warn(f"{error}; the run goes on without PyTorch's further functions")
            self._has_opinfo = False
        yield from itertools.islice(self._drawn.endless(source, number), SAMPLES)

    def batches(self, turn: Turn) -> Iterator[Batch]:
        own, left = self._of(turn.source, turn.number), turn.cases
        if left is None:
            yield from self.small(own)
            return
        for batch in self.small(
            itertools.chain(own, self._filling(turn) if self._plan.cases else ())
        ):
            yield replace(batch, cases=batch.cases[:left])
            if (left := left - len(batch.cases)) <= 0:
                return
