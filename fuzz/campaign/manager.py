"""The manager owns a run's state, and decides whether a searcher explores, examines or rechecks."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ulpfuzz.backends.definition import Choice
from ulpfuzz.findings.causes import HIGH, LOW
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import kernel_of
from ulpfuzz.findings.known import Entry, Standing
from ulpfuzz.findings.severity import severity
from ulpfuzz.generation.siblings import siblings, variations
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.draw import selects
from ulpfuzz.workers.keeper import Clock
from ulpfuzz.workers.runner import SLOW_COMPILER

from . import jobs
from .allowance import Allowance
from .buckets import Buckets
from .jobs import (
    Diagnose,
    Examine,
    Explore,
    Glance,
    Job,
    Lane,
    Owed,
    Recheck,
    Related,
    Saved,
    Task,
    Turn,
)
from .night import Night
from .plan import Plan
from .results import Results
from .schedule import Schedule
from .store import Store
from .waiting import Stake, Waiting

_RELATED_SHARE = 0.1
_OWED_AFTER, _DRAIN_AFTER = 0.75, 0.93
_RESERVED_SHARE, _MOST_RESERVED = 0.04, 10
"""No case is started in the last seconds, so that what the others found can be examined."""
_JOB_SECONDS, _GLANCE_SECONDS, _SAVED_AT_ONCE = 0.25, 0.1, 4
_MOST_WORK = 1 << 17
"""A finding with a larger case is not tried in other ops."""
_MOST_STAND_INS = 3
"""A job that kills its whole machine must not be tried for ever."""
_DOING: dict[type, str] = {Explore: "exploring", Examine: "examining", Recheck: "rechecking"}
_DOING |= {Diagnose: "examining", Glance: "examining"}


@dataclass
class _Crew:
    """The searchers that have the same backends. Together they run the whole plan."""

    tasks: deque[Task]
    backends: Sequence[str] = ()
    schedules: dict[Lane, Schedule] = field(default_factory=dict)

    @property
    def unfinished(self) -> list[Schedule]:
        return [schedule for schedule in self.schedules.values() if not schedule.finished]

    def turns(self) -> list[Task]:
        behind = min(self.unfinished, key=lambda schedule: schedule.progress, default=None)
        return [*behind.turns(_JOB_SECONDS)] if behind else []


@dataclass
class _Seat:
    crew: _Crew
    ready: bool = False
    job: Job | None = None
    doing: type = Explore
    waiting: Waiting | None = None
    lost: Job | None = None
    """What its last searcher left undone."""
    losses: int = 0


class Manager:
    def __init__(self, plan: Plan, results: Results, store: Store, clock: Clock = time.monotonic):
        night = Night(store, plan, results)
        self.plan = replace(plan, first_seed=night.first_seed)
        self.results, self._night, self._clock, self._menu = results, night, clock, plan.menu
        self._buckets, self._rechecks = (
            Buckets(results, plan.deadline is not None),
            night.rechecks(),
        )
        self._crews: dict[tuple[Choice, ...], _Crew] = {}
        self._seats: dict[str, _Seat] = {}
        self._elsewhere, self._related = deque[Related](), deque(night.unexamined())
        self._asked: set[Owed] = set()
        self._crossing, self._crossed = deque[Related](), set[tuple[str, str]]()
        self._warnings: set[str] = set()
        self._start: float | None = None
        self.spent = dict.fromkeys(_DOING.values(), 0.0)
        self._on_related = 0.0
        """The seconds of exploring that related cases have taken."""
        self._examining, self._examined = 0.0, 0
        """The seconds and the count of the jobs that have examined a failure in full."""

    def join(self, name: str, backends: Sequence[Choice] | None) -> None:
        """A searcher is starting."""
        crew = _Crew(deque(map(Saved, self.plan.saved)))
        self._seats[name] = _Seat(self._crews.setdefault(tuple(backends or ()), crew))

    def lose(self, name: str) -> bool:
        """Its stand-in will have its name and its job. False if too many were lost on that job."""
        seat = self._seats[name]
        seat.lost, seat.job, seat.ready = seat.job or seat.lost, None, False
        seat.losses += 1
        return seat.losses <= _MOST_STAND_INS

    def take(self, name: str, reply: jobs.Reply) -> None:
        seat, results = self._seats[name], self.results
        match reply, seat.job:
            case jobs.Ready(backends, cells, tally), _:
                results.introduce(backends)
                results.tally.add(tally)
                seat.ready, crew = True, seat.crew
                crew.backends = list(backends)
                for lane in (lane for lane in cells if lane not in crew.schedules):
                    crew.schedules[lane] = self._night.schedule(lane, cells[lane])
                self._start = self._clock() if self._start is None else self._start
            case jobs.Sighting() as sighting, _:
                self._buckets.add(sighting, name)
            case jobs.Explored() as explored, Explore(tasks) as job:
                self._count(seat.crew, tasks[0], explored)
                seat.job, seat.losses = replace(job, tasks=tasks[1:]), 0
            case jobs.Found(finding), Examine(exemplar):
                assert seat.waiting is not None
                if finding is None:
                    results.unconfirmed(exemplar.backend, exemplar.case, exemplar.kind)
                self._buckets.resolve(seat.waiting, self._file(finding) if finding else None)
                seat.job = Explore(())
            case jobs.Found(finding), Diagnose():
                assert seat.waiting is not None
                self._buckets.diagnosed(seat.waiting, finding)
                if finding and seat.waiting.row and not seat.waiting.routine:
                    self._follow_up(finding)
                if finding and seat.waiting.row:
                    self._cross(finding, seat.crew)
                seat.job = Explore(())
            case jobs.Found(Finding() as finding), Glance():
                assert seat.waiting is not None
                self._buckets.glanced(seat.waiting, finding)
                seat.job = Explore(())
            case Standing() as standing, Recheck(entry):
                self._night.settle(entry, standing)
                self._buckets.reweigh(entry.backend, entry.op)
                seat.job = Explore(())
            case jobs.Broke(case, trace), _:
                results.failed(case, trace)
            case jobs.Warned(text), _ if text not in self._warnings:
                self._warnings.add(text)
                results.observer.warned(text)
            case jobs.Done(seconds), _:
                self.spent[_DOING[seat.doing]] += seconds
                if seat.doing is Examine:
                    self._examining, self._examined = self._examining + seconds, self._examined + 1
                seat.job, seat.losses = None, 0
            case Exception() as error, _:
                raise error

    def _count(self, crew: _Crew, task: Task, explored: jobs.Explored) -> None:
        self.results.tally.add(explored.tally)
        if isinstance(task, Related):
            self._on_related += explored.seconds
            if task.signature:
                self._night.revisited(task.signature)
        elif isinstance(task, Turn):
            crew.schedules[task.lane].charge(task.source, explored.seconds)

    def _file(self, finding: Finding) -> str:
        id = self.results.file(finding)
        row = self.results.rows[id]
        if finding.files and row.finding and row.finding.case == finding.case and row.status.news:
            self._follow_up(finding)
        self._night.note(id)
        return id

    def _follow_up(self, finding: Finding) -> None:
        """A fault is often in another backend too, or in the ops that share its code."""
        case, own = finding.case, self.results.backends[finding.backend]
        if case.after or case.of_kernel:
            return
        if finding.base:  # It is its base's to follow up.
            return
        if others := {own.rsplit(" ", 2)[0] for own in finding.also_fails} - {finding.backend}:
            self._elsewhere.append(Related(case, sorted(others)))
        if case.snippet:
            return
        # Left to chance, a grave fault's other forms would be news on one night after another.
        grave = severity(finding) == HIGH
        distant = grave or not (own.compiles or finding.kind == Verdict.IMPRECISE)
        kin = *siblings(case, distant), *(variations(case) if grave else ())
        for other in kin if case.work <= _MOST_WORK else ():
            if selects(self._menu, other.op, other.dtype):
                self._related.append(Related(other, [finding.backend]))

    def _cross(self, finding: Finding, crew: _Crew) -> None:
        """What trips one backend often trips those of other lanes, which have not seen the case."""
        assert finding.cause is not None
        fault = kernel_of(finding.case.op), finding.cause.name
        if severity(finding) == LOW or finding.case.work > _MOST_WORK or fault in self._crossed:
            return
        self._crossed.add(fault)
        lanes = (lane for lane in crew.schedules if finding.backend not in lane.backends)
        names = (name for lane in lanes if lane.slowness < SLOW_COMPILER for name in lane.backends)
        if others := [name for name in names if self.results.backends[name].accountable]:
            self._crossing.append(Related(finding.case, others))

    def hand_out(self) -> Iterator[tuple[str, Job]]:
        """A job for each searcher that is idle and has one to do."""
        self._night.keep(self._buckets.waiting)
        for name, seat in self._seats.items():
            idle = seat.ready and seat.job is None and not self._over
            if idle and (job := seat.lost or self._next(name, seat)):
                seat.job, seat.lost, seat.doing = job, None, type(job)
                yield name, job

    @property
    def _over(self) -> bool:
        return self.results.stopping or self._clock() >= (self.plan.deadline or math.inf)

    @property
    def finished(self) -> bool:
        """Ask after `hand_out`."""
        if any(seat.job for seat in self._seats.values()):
            return False
        absent = [seat for seat in self._seats.values() if not seat.ready]
        return self._over or not any(seat.losses or not seat.crew.backends for seat in absent)

    def _next(self, name: str, seat: _Seat) -> Job | None:
        assert self._start is not None
        crew, elapsed = seat.crew, self._clock() - self._start
        length = (self.plan.deadline or math.inf) - self._start
        closing = elapsed > length - min(_RESERVED_SHARE * length, _MOST_RESERVED)
        explored = not (crew.unfinished or crew.tasks)
        allowed = Allowance() if explored or length == math.inf else self._allowed(elapsed, length)
        draining = explored or length == math.inf or elapsed > _DRAIN_AFTER * length
        time_for_related = self._on_related <= _RELATED_SHARE * sum(self.spent.values())
        if draining and (tasks := _first_for(crew, self._elsewhere)):
            return self._explore(tasks)
        unknown = self._buckets.unknown(name) if elapsed > _DRAIN_AFTER * length or closing else []
        pressed = len(unknown) * _GLANCE_SECONDS > length - elapsed
        if not pressed and (job := self._look(name, seat, allowed)):
            return job
        # Accepted without a glance, a case would bring news when it is replayed.
        if unknown and (pressed or closing):
            seat.waiting, unknown[0].taken = unknown[0], True
            return Glance(unknown[0].exemplar)
        if closing:
            return None
        tasks = [crew.tasks.popleft() for _ in range(min(len(crew.tasks), _SAVED_AT_ONCE))]
        if not tasks and (time_for_related or explored or length == math.inf):
            queues = self._elsewhere, *[self._crossing] * allowed.roomy, self._related
            tasks = next(filter(None, (_first_for(crew, queue) for queue in queues)), [])
        exploring = any(isinstance(other.job, Explore) for other in self._seats.values())
        if not tasks and (elapsed > _OWED_AFTER * length or (explored and not exploring)):
            tasks = self._owed(crew)
        tasks = tasks or crew.turns()
        return self._explore(tasks) if tasks else None

    def _allowed(self, elapsed: float, length: float) -> Allowance:
        grave = sum(own.stake == Stake.GRAVE and not own.taken for own in self._buckets.waiting)
        owed = grave * self._examining / max(self._examined, 1)
        spent = self.spent["examining"] + self.spent["rechecking"]
        return Allowance.at(elapsed, length, len(self._seats), spent, owed)

    def _look(self, name: str, seat: _Seat, allowed: Allowance) -> Job | None:
        """Examine or recheck. Where both are routine, they get the same time."""
        present = {backend.lower() for backend in seat.crew.backends}
        self._rechecks = [entry for entry in self._rechecks if self._night.wants(entry)]
        entries = [entry for entry in self._rechecks if entry.backend.lower() in present]
        if entries and self.plan.deadline is None:
            return self._recheck(entries[0])
        running = [s.job.entry for s in self._seats.values() if isinstance(s.job, Recheck)]
        # Rechecks get a quarter of the share, however many mild failures wait.
        spare = allowed.examining in (Stake.ROUTINE, Stake.MILD)
        starved = spare and self.spent["rechecking"] <= self.spent["examining"] / 3
        behind = entries and self.spent["rechecking"] <= self.spent["examining"]
        for waiting in self._buckets.in_order(name, allowed.covers):
            if behind and waiting.stake == Stake.ROUTINE and not waiting.quick:
                continue
            if entries and starved and waiting.stake == Stake.MILD:
                break
            # What its kernel's known faults do tonight decides what this failure is.
            if entry := next((entry for entry in entries if _bears_on(entry, waiting)), None):
                return self._recheck(entry)
            if not any(_bears_on(entry, waiting) for entry in running):
                seat.waiting, waiting.taken, exemplar = waiting, True, waiting.exemplar
                if waiting.undiagnosed:
                    return Diagnose(exemplar)
                prior = self.results.prior(exemplar.backend, exemplar.case.op)
                return Examine(exemplar, prior)
        due = starved or allowed.examining == Stake.ROUTINE
        return self._recheck(entries[0]) if entries and due else None

    def _recheck(self, entry: Entry) -> Recheck:
        self._rechecks = [other for other in self._rechecks if other is not entry]
        return Recheck(entry)

    def _owed(self, crew: _Crew) -> list[Task]:
        """One at a time: the first backward pass that runs may show that a gradient is missing."""
        for backend in crew.backends:
            for task in (Owed(backend, *own) for own in self.results.unjudged(backend)):
                if task not in self._asked:
                    self._asked.add(task)
                    return [task]
        return []

    def _explore(self, tasks: Sequence[Task]) -> Explore:
        findings = self.results.findings.values()
        hanging = frozenset((f.backend, f.case.op) for f in findings if f.kind == Verdict.HANG)
        return Explore(tasks, hanging)

    @property
    def doing(self) -> str:
        """For the progress line."""
        counts = Counter(
            _DOING[seat.doing] if seat.job else "waiting" if seat.ready else "starting the backends"
            for seat in self._seats.values()
        )
        if any(crew.tasks for crew in self._crews.values()) and counts["exploring"]:
            counts["replaying the corpus"] = counts.pop("exploring")
        queued = sum(not own.routine for own in self._buckets.waiting)
        parts = [" and ".join(counts) or "starting"]
        parts += [f"{queued:,} to examine"] if queued else []
        present = {backend.lower() for crew in self._crews.values() for backend in crew.backends}
        due = sum(entry.backend.lower() in present for entry in self._rechecks)
        parts += [f"{due:,} to recheck"] if due else []
        return ", ".join(parts)

    def close(self) -> None:
        """However the run ends, each failure that it saw is reported."""
        self.results.extra["unexamined"] = self._buckets.close()
        self.results.extra["seconds"] = {job: round(own, 1) for job, own in self.spent.items()}
        self._night.close(self._buckets.waiting)


def _first_for(crew: _Crew, queue: deque[Related]) -> list[Task]:
    """The first of a queue's cases that these backends can run. The others' part stays."""
    for position, task in enumerate(queue):
        if not task.backends or set(task.backends) & set(crew.backends):
            del queue[position]
            if rest := [name for name in task.backends if name not in crew.backends]:
                queue.append(replace(task, backends=rest))
            return [task]
    return []


def _bears_on(entry: Entry, waiting: Waiting) -> bool:
    exemplar = waiting.exemplar
    same_kernel = kernel_of(entry.op) == kernel_of(exemplar.case.op)
    return same_kernel and entry.backend.lower() == exemplar.backend.lower()
