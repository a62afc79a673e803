"""A run on this machine: several lanes in processes of their own, and one board for them all."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from ulpfuzz.findings.known import Entry
from ulpfuzz.workers.process import InternalError

from .plan import Plan, Position, RunBoard
from .searcher import FINISHED, MARK, Call, LaneProcess
from .tally import Tally

TICK = 0.25
_OVERTIME = 2.0
"""A lane that is this long past the deadline is in a computation that it cannot leave."""

Tick = Callable[[], bool]
"""Called a few times a second. Returns False to stop at once."""


@dataclass
class Desk:
    """Answers one lane's calls, and remembers what would be undone if the lane were lost."""

    plan: Plan
    board: RunBoard
    position: Position = field(default_factory=Position)
    entry: Entry | None = None
    finished: bool = False

    def answer(self, calls: Sequence[Call]) -> object:
        """Raises the error that ended the lane, if one did."""
        result = None
        for method, arguments in calls:
            if method == FINISHED:
                self.finished = True
                if arguments[0] is not None:
                    raise arguments[0]
            elif method == MARK:
                (self.position,) = arguments
            else:
                result = getattr(self.board, method)(*arguments)
                self.entry = result if isinstance(result, Entry) else self.entry
        return result


def in_time(plan: Plan) -> bool:
    return plan.deadline is None or time.monotonic() < plan.deadline + _OVERTIME


def run_campaign(plan: Plan, lanes: int, board: RunBoard, tick: Tick) -> None:
    with ExitStack() as stack:
        running = {}
        for index in range(lanes):
            stack.callback((lane := LaneProcess()).end)
            running[lane.connection] = lane, Desk(plan.part(index, lanes), board)
        try:
            for lane, desk in running.values():
                lane.connection.send(desk.plan)
            while running and tick() and in_time(plan):
                for connection in running.keys() & wait(list(running), TICK):
                    lane, desk = running[connection]
                    result = desk.answer(connection.recv())
                    if desk.finished:
                        del running[connection]
                    else:
                        connection.send(result)
        except (EOFError, ConnectionError):
            # The run's stop signal may have come before the lane could ignore it.
            fate = lane.fate()
            if board.progress(Tally()):
                raise InternalError(f"a lane {fate}") from None
