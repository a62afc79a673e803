"""The shrinking pass over the calls that a failure needs before its own."""

import bisect
from dataclasses import replace

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import MAX_REPEATS, Case

from .problem import Problem


def _consider(problem: Problem, calls: tuple[Case, ...]) -> bool:
    return problem.consider(replace(problem.case, after=calls))


def _repeat_the_last(problem: Problem) -> None:
    """Often any call of the same config will do, or any so many calls."""
    count = min(sum(call.repeats for call in problem.case.after), MAX_REPEATS)
    alone = replace(problem.case, after=())
    twin = edits.with_plain_values(alone, 1) or alone
    for repeats in dict.fromkeys((1, count)):
        if _consider(problem, (replace(twin, repeats=repeats),)):
            return


def _drop_runs(problem: Problem) -> None:
    length = len(problem.case.after)
    while length := length // 2:
        for start in reversed(range(0, len(problem.case.after), length)):
            calls = problem.case.after
            _consider(problem, calls[:start] + calls[start + length :])


def _fewer_repeats(problem: Problem) -> None:
    (call,) = problem.case.after

    def fails(repeats: int) -> bool:
        return _consider(problem, (replace(call, repeats=repeats),))

    # Each probe that fails is adopted, and the last of those is the least.
    bisect.bisect_left(range(1, call.repeats), True, key=fails)


def drop_earlier_calls(problem: Problem) -> None:
    if problem.case.after:
        _repeat_the_last(problem)
        _drop_runs(problem)
    if len(problem.case.after) == 1:
        _fewer_repeats(problem)
