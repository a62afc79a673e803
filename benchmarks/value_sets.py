"""How many sets of values a drawn config should get: the distinct failures in a fixed time."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from ulpfuzz.checking import check_batch, failures
from ulpfuzz.findings.identity import signature
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report.markdown import table
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

from .scope import EAGER

_COUNTS, _CONFIGS, _MOST_WORK, _SHUFFLES = (1, 2, 4, 8, 16), 3000, 1 << 14, 50
_FEW = 16


@dataclass(frozen=True)
class _Config:
    count: int
    """The sets of values with which it was timed."""
    seconds: float
    found: list[dict[object, bool]]
    """For each set of values, the signatures of its failures, and whether each is grave."""


def _survey(ops: Sequence[str] | None) -> list[_Config]:
    stream, configs = Stream(1, ops, None, largest=8192), []
    with available(EAGER, Limits()) as runners:
        for number in range(_CONFIGS):
            rng, start = stream.random("sets", number), time.monotonic()
            if (case := stream.draw(rng, stream.cell(rng))).work > _MOST_WORK:
                continue
            count = _COUNTS[number // 2 % len(_COUNTS)] if number % 2 else _COUNTS[-1]
            judges = Judge.of_batch(stream.value_sets(case, rng, count))
            found: list[dict[object, bool]] = [{} for _ in judges]
            for runner in runners:
                for own, outcome in zip(found, check_batch(runner, judges), strict=True):
                    for failure in failures(outcome):
                        key = signature(runner.backend.name, failure, runner.traits)
                        own[key[:-1]] = key.grave
            configs.append(_Config(count, time.monotonic() - start, found))
    return configs


def _rows(configs: Sequence[_Config]) -> list[list[str]]:
    rng, rows = Random(0), []
    cost = {n: statistics.median(c.seconds for c in configs if c.count == n) for n in _COUNTS}
    full = [config for config in configs if config.count == _COUNTS[-1]]
    for count in _COUNTS:
        # The time in which all of them could have one set each.
        affordable, samples = math.floor(len(full) * cost[1] / cost[count]), []
        for _ in range(_SHUFFLES):
            sets = (own for config in rng.sample(full, affordable) for own in config.found[:count])
            seen = {key: grave for own in sets for key, grave in own.items()}
            samples.append((len(seen), sum(seen.values())))
        means = (f"{statistics.mean(column):.0f}" for column in zip(*samples, strict=True))
        rows.append([str(count), f"{1000 * cost[count]:.1f}", *means])
    return rows


def value_sets() -> str:
    """Sets of values for a drawn config

    Each row has the same time. A few ops get as many configs each as all get in a longer run.
    """
    choices = {"all": None, str(_FEW): Random(2).sample(sorted(OPS), _FEW)}
    rows = [[name, *row] for name, ops in choices.items() for row in _rows(_survey(ops))]
    heads = ["Ops", "Sets of values", "ms for a config", "Distinct failures", "Grave ones"]
    return table(heads, rows)
