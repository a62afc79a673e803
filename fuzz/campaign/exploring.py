"""Exploring: which cases each task stands for, and which further ones their results call for."""

import math
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from ulpfuzz.backends.base import has_sparse
from ulpfuzz.generation.batch import Batch, Origin
from ulpfuzz.generation.drawn import affordable
from ulpfuzz.generation.echoes import echoes
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.keeper import Clock, OutOfTime
from ulpfuzz.workers.runner import Runner

from .jobs import (
    Explore,
    Explored,
    Lane,
    Owed,
    Related,
    Saved,
    Task,
    Turn,
    Warned,
)
from .owed import batches_for, owed
from .packs import Member, Packs
from .plan import Plan
from .sources import kernels_of, sources_by_lane
from .tally import Tally
from .trying import LARGE, Checked, Order, Send, Trier, distinct_failures, surviving, takes

_TURN_SECONDS = 0.2
_COMPILED_VALUE_SETS, _PACKED_VALUE_SETS, _COMPILED_WORK = 64, 16, 1 << 16
_OTHER_SIZES = (1, 5, 16)

_MOST_TOGETHER = 16

Script = Generator[Order, Checked, None]
"""It gives the orders for one config, and is sent the outcomes of each."""


class Explorer:
    def __init__(self, plan: Plan, runners: Sequence[Runner], send: Send, clock: Clock) -> None:
        self._plan, self._runners, self._send, self._clock = plan, runners, send, clock
        self._accountable = [r for r in runners if r.backend.accountable] or list(runners)
        self._lanes = sources_by_lane(plan, runners, lambda text: send(Warned(text)))
        self._sources = {runner: own for own in self._lanes.values() for runner in own.runners}
        self._packs = {runner: Packs(runner) for runner in runners}
        self.trier = Trier(runners, plan.max_ulp, send, clock)
        self._together = dict.fromkeys(self._lanes, 1)
        """How many configs each lane runs at a time. It grows while they are quick."""

    @property
    def cells(self) -> dict[Lane, dict[str, int]]:
        return {
            lane: {name: len(source.cells) for name, source in sources.by_name.items()}
            for lane, sources in self._lanes.items()
        }

    def owed(self) -> Tally:
        parts = (owed(runner, own.stream, own.kernels) for runner, own in self._sources.items())
        return Tally(asked=set().union(*parts))

    def explore(self, job: Explore) -> None:
        """Raises `OutOfTime`, but only after all that it has seen is sent."""
        for task in job.tasks:
            self.trier.hanging, self.trier.tally, start = job.hanging, Tally(), self._clock()
            try:
                self._perform(task)
            except OutOfTime:
                self._send(Explored(self.trier.tally, self._clock() - start))
                raise
            self._send(Explored(self.trier.tally, self._clock() - start))

    def _named(self, names: Sequence[str]) -> list[Runner]:
        return [runner for runner in self._runners if runner.backend.name in names]

    def _perform(self, task: Task) -> None:
        match task:
            case Turn():
                self._take_turn(task)
            case Saved(position):
                case = self._plan.corpus[position]
                # A network's configs are many, and are there to be fuzzed around.
                batch = Batch([case], Origin.NEAR if case.network else Origin.SAVED)
                runners = self._accountable if case.network else self._runners
                # With time left, a case gives no results only if it is for no kernel of this run.
                if self.trier.run(Order(batch, runners))[0] or self.trier.has_time_for(case):
                    self.trier.tally.replayed.add(position)
            case Related(case, backends) if case.size <= self._plan.largest or task.signature:
                self.trier.run(Order(Batch([case], Origin.DERIVED), self._named(backends)))
            case Owed(backend, op, part):
                runners = self._named([backend])
                kernels = kernels_of(replace(self._plan, ops=[op]), runners)
                sources = self._sources[runners[0]]
                for batch in sources.small(batches_for(op, part, sources.stream, kernels)):
                    if (backend, op, part) in self.trier.tally.judged:
                        break
                    self.trier.run(Order(batch, runners))

    def _due(self, batch: Batch, lane: Lane) -> list[Runner]:
        runners = self._named(lane.backends)
        if self._plan.cases:
            return runners
        if batch.aimed_at:
            return self._named([batch.aimed_at])
        return [
            runner for runner in runners if self.trier.appetite.may_take(runner, batch.cases[0])
        ]

    def _take_turn(self, turn: Turn) -> None:
        lane, start = turn.lane, self._clock()
        batches, end = self._lanes[lane].batches(turn), start + _TURN_SECONDS
        while group := list(islice(batches, self._together[lane])):
            self._in_step([self._script(batch, turn) for batch in group])
            seconds, start = self._clock() - start, self._clock()
            if not (self._plan.cases or lane.slowness > 1):
                fitting = len(group) * _TURN_SECONDS / max(seconds, _TURN_SECONDS / _MOST_TOGETHER)
                self._together[lane] = min(
                    2 * self._together[lane], math.ceil(fitting), _MOST_TOGETHER
                )
            if turn.cases is None and start >= end:
                break

    def _in_step(self, scripts: Sequence[Script]) -> None:
        """The first orders of all run together, then the second ones, and so on."""
        answers: dict[Script, Any] = dict.fromkeys(scripts)
        while answers:
            orders = {}
            for script, answer in answers.items():
                with suppress(StopIteration):
                    orders[script] = script.send(answer)
            answers = dict(zip(orders, self.trier.run(*orders.values()), strict=True))

    def _script(self, batch: Batch, turn: Turn) -> Script:
        case, due = batch.cases[0], self._due(batch, turn.lane)
        if not any(takes(r, batch) for r in due) and (case.snippet or not self._plan.cases):
            return
        random = turn.source in ("drawn", "kernels") and batch.origin == Origin.DRAWN
        if not self._plan.cases and self._packs[due[0]].takes(case):
            cases = [*batch.cases, *self._more(batch, turn, _PACKED_VALUE_SETS)]
            self._pack(due[0], Member(cases, random))
            return
        checked = yield Order(batch, due, random)
        self.trier.tally.explored += len(batch.cases) * bool(checked)
        ran = [runner for runner, outcomes in checked.items() if outcomes[0].comparisons]
        compiled = [runner for runner in ran if runner.backend.compiles and not self._plan.cases]
        if compiled and (more := self._more(batch, turn, _COMPILED_VALUE_SETS)):
            yield Order(Batch(more), compiled)
        # What was compiled for any shape must also be right for those that it has not seen.
        dynamic = [runner for runner in ran if runner.backend.varies_shapes]
        for extra in _OTHER_SIZES if dynamic and case.work < LARGE else ():
            if (other := edits.longer(case, extra)) and other.size <= self._plan.largest:
                yield Order(Batch([other]), dynamic)
        if not self._plan.cases and case.work <= LARGE:
            yield from self._echoes({runner: checked[runner] for runner in ran}, turn)

    def _echoes(self, ran: Checked, turn: Turn) -> Script:
        """For a compiler, an echo would cost what any other config does."""
        eager = (r for r in ran if r.backend.accountable and not r.backend.compiles)
        if not (runners := [runner for runner in eager if runner.takes_strides]):
            return
        config = ran[runners[0]][0].case.config
        rng = self._lanes[turn.lane].stream.random(f"echoes {config}", turn.number)

        def taking(case: Case) -> list[Runner]:
            return [runner for runner in runners if not case.written or runner.offers(case)]

        for batch in echoes([ran[runner] for runner in runners], lambda c: bool(taking(c)), rng):
            checked = yield Order(batch, taking(case := batch.cases[0]))
            self.trier.tally.explored += len(batch.cases) * bool(checked)
            # A kernel that refuses one unusual layout mostly refuses them all.
            if not case.written:
                runners = [runner for runner, own in checked.items() if own[0].comparisons]
            if not runners:
                return

    def _more(self, batch: Batch, turn: Turn, most: int) -> list[Case]:
        """More values cost a compiler nothing, but it compiles anew for each count of entries."""
        case, stream = batch.cases[0], self._lanes[turn.lane].stream
        count = affordable(case, most, _COMPILED_WORK) - len(batch.cases)
        if count <= 0 or has_sparse(case) or case.traced:
            return []
        rng = stream.random(f"more {turn.source} {case.config}", turn.number)
        return [stream.revalued(case, rng) for _ in range(count)]

    def _pack(self, runner: Runner, added: Member) -> None:
        """A failure counts only if it recurs alone, unless one like it has."""
        with surviving(self._send, None):
            for member, judges, outcomes in self._packs[runner].add(added, self._plan.max_ulp):
                self.trier.tally.count_case(judges[0].case, len(judges))
                self.trier.tally.explored += len(judges)
                failed = distinct_failures(outcomes or ())
                new = not all(self.trier.has_seen(runner, own) for own in failed)
                if outcomes is None or new:
                    outcomes = self.trier.check(runner, judges)
                self.trier.count(runner, outcomes, Origin.DRAWN, member.random)
