"""Confirming on fresh values what the elements of an output show together."""

from dataclasses import replace
from functools import lru_cache

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.typical import has_random_values, may_be_random
from ulpfuzz.oracle.verdict import Comparison
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.workers.runner import Runner

_SCALES, _SETS = (1, 1, 1 / 4, 1 / 16), 3
"""The last is for a result that overflows float16 on the first. Many functions are so nearly
linear there that truncating and rounding agree.
"""


def suspicion(judge: Judge, name: str, actual: Array, traits: frozenset[str]) -> Comparison | None:
    found = judge.together(name, actual, traits) if may_be_random(judge.case) else None
    return found if found and found.verdict.failed and has_random_values(judge.case) else None


def confirms(runner: Runner, case: Case, route: str, name: str, suspected: Comparison) -> bool:
    """Whether the config is atypical in the same way on every set of normal values."""
    config = replace(case, route=route or None, repeats=1, after=())
    verdicts = []
    for seed, scale in enumerate(_SCALES):
        fresh = edits.with_normal_values(config, seed, scale)
        if fresh and (found := _atypical(runner, fresh, name, suspected.cause)) is not None:
            if not found:
                return False
            verdicts.append(found)
        if len(verdicts) == _SETS:
            break
    return len(verdicts) > 1


@lru_cache(2 * len(_SCALES))  # The sets of values of a batch share their config.
def _atypical(runner: Runner, case: Case, name: str, cause: str) -> bool | None:
    values, dtype = runner.execute(case)[0].outputs.get(name, (None, ""))
    if values is None or (values.shape, dtype) != case.outputs.get(name):
        return None
    found = Judge(case).together(name, values, runner.traits)
    if found is None or (found.verdict.failed and found.cause != cause):
        return None
    return found.verdict.failed
