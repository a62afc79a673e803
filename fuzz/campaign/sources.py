"""The sources of cases for one run, and the batches of a turn."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ulpfuzz.generation import rounds
from ulpfuzz.generation.aimed import Aimed
from ulpfuzz.generation.batch import Batch, Source
from ulpfuzz.generation.calls import Calls
from ulpfuzz.generation.drawn import Drawn
from ulpfuzz.generation.kernels import KernelDraws, Kernels
from ulpfuzz.generation.stream import Stream
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.runner import Runner

from .jobs import Turn
from .plan import Plan

_TIMED_VALUE_SETS, _COUNTED_VALUE_SETS = 6, 2
"""A further set of values takes far less time than a new config, but counts as a whole case."""
_MOST_MISSES = 2000


def _stream(plan: Plan, runners: Sequence[Runner]) -> Stream:
    """It draws only ops that some backend may run."""
    judged = [runner for runner in runners if runner.backend.accountable]
    runnable = {op for runner in judged for op in runner.backend.ops(runner.description)}
    ops = [op for op in plan.menu if op in runnable]
    if not ops and any(runner.description.kernels for runner in runners):
        return Stream(plan.seed, None, None, empty=True)
    # A kernel file that was written for six dtypes is given no others unless it is asked.
    takes_bytes = all(runner.backend.takes_bytes for runner in runners)
    return Stream(
        plan.seed,
        ops or plan.ops,
        plan.dtypes,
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


class Sources:
    def __init__(self, plan: Plan, runners: Sequence[Runner], judged: Sequence[Runner]) -> None:
        stream = self.stream = _stream(plan, runners)
        self._plan, self.kernels, self._misses = plan, kernels_of(plan, runners), 0
        aims = {r.backend.name: r.backend.aim_here(r.description) for r in runners}
        corpus = [case for case in plan.corpus if not case.traced]
        self._drawn = Drawn(
            stream, corpus, _COUNTED_VALUE_SETS if plan.cases else _TIMED_VALUE_SETS
        )
        self.by_name: Mapping[str, Source] = {
            "drawn": self._drawn,
            "calls": Calls(stream, {form for r in judged for form in r.backend.call_forms}),
            "aimed": Aimed(stream, {name: aim for name, aim in aims.items() if aim}),
            "kernels": self.kernels,
            "long": rounds.LongRound(stream),
            "production": rounds.ProductionRound(stream),
            "values": rounds.ValueRound(stream),
            "storage": rounds.StorageRound(stream),
            "layouts": rounds.LayoutRound(stream),
        }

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
        if turn.source == "kernels":
            numbers = (turn.number + (tried << 32) for tried in itertools.count(1))
            return itertools.chain.from_iterable(map(self.kernels.batches, numbers))
        return self._drawn.endless(f"fill {turn.source}", turn.number)

    def batches(self, turn: Turn) -> Iterator[Batch]:
        own, left = self.by_name[turn.source].batches(turn.number), turn.cases
        if left is None:
            yield from self.small(own)
            return
        for batch in self.small(
            itertools.chain(own, self._filling(turn) if self._plan.cases else ())
        ):
            yield replace(batch, cases=batch.cases[:left])
            if (left := left - len(batch.cases)) <= 0:
                return
