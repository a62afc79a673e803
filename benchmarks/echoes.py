"""How many echoes a drawn config should get: the distinct failures in a fixed time."""

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from ulpfuzz.checking import Outcome, check_batch, failures
from ulpfuzz.findings.identity import signature
from ulpfuzz.generation import echoes as source
from ulpfuzz.generation.drawn import Drawn
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report.markdown import table
from ulpfuzz.workers.runner import Limits, Runner
from ulpfuzz.workers.starting import available

from .scope import EAGER, LARGEST

_COUNTS, _CONFIGS, _MOST_WORK, _SHUFFLES = (0, 1, 2, 3, 4, 6, 8), 8000, 1 << 16, 50


class _Step(NamedTuple):
    """A config, or one of its echoes."""

    seconds: float
    found: dict[object, bool]
    """Each backend, op and output that fails, and whether gravely."""


def _step(start: float, checked: dict[Runner, list[Outcome]]) -> _Step:
    keys = (
        signature(runner.backend.name, failure, runner.traits)
        for runner, outcomes in checked.items()
        for outcome in outcomes
        for failure in failures(outcome)
    )
    found = {(*key[:3], key.grave): key.grave for key in keys}
    return _Step(time.monotonic() - start, found)


def _survey(runners: Sequence[Runner]) -> Iterator[list[_Step]]:
    drawn = Drawn(Stream(1, None, None, largest=LARGEST), value_sets=8).endless("echoes", 0)
    small = (batch for batch in drawn if batch.cases[0].work <= _MOST_WORK)
    for number in range(_CONFIGS):
        start, judges = time.monotonic(), Judge.of_batch(next(small).cases)
        checked = {runner: check_batch(runner, judges) for runner in runners}
        steps = [_step(start, checked)]
        ran = {r: own for r, own in checked.items() if r.takes_strides and own[0].comparisons}
        start, most = time.monotonic(), _COUNTS[-1]
        for batch in source.echoes([*ran.values()], runners[0].offers, Random(number), most):
            steps.append(_step(start, {r: check_batch(r, batch.judges) for r in ran}))
            start = time.monotonic()
        yield steps


def echoes() -> str:
    """Echoes of a drawn config

    Failures are distinct if their backend, op, output or gravity differs. Each row has the same
    time, and is the mean of many orders of the configs.
    """
    with available(EAGER, Limits()) as runners:
        configs, rng, rows = list(_survey(runners)), Random(0), []
    seconds = sum(steps[0].seconds for steps in configs) / 2
    for count in _COUNTS:
        samples = []
        for _ in range(_SHUFFLES):
            steps = [s for own in rng.sample(configs, len(configs)) for s in own[: 1 + count]]
            ends = itertools.accumulate(step.seconds for step in steps)
            done = [step for step, end in zip(steps, ends, strict=True) if end <= seconds]
            seen = {key: grave for step in done for key, grave in step.found.items()}
            samples.append((len(done), len(seen), sum(seen.values())))
        rows.append(
            [str(count), *(f"{statistics.mean(own):,.0f}" for own in zip(*samples, strict=True))]
        )
    return table(["Most echoes", "Configs", "Distinct failures", "Grave ones"], rows)
