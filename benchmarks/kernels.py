"""Users' own kernels: false alarms and catches, beside `torch.testing.assert_close`.

The kernels are those of `tests/fused`.
"""

import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from random import Random
from unittest import mock

import torch

import ulpfuzz
from ulpfuzz.backends.own import traced
from ulpfuzz.checking import check
from ulpfuzz.generation.kernels import KernelDraws
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.runs import EAGER
from ulpfuzz.workers.inprocess import InProcess

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from fused.catalogue import FAMILIES

DTYPES = ("float32", "float16", "bfloat16")
CASES, SECONDS, SEED = 2250, 20, 1
SAMPLED_CASES = 500
TOLERANCES = {"default": {}, "1e-2": {"atol": 1e-2, "rtol": 1e-2}}


def kernel_of(name, bug=None):
    family = FAMILIES[name]
    example = family.example(torch.float32)
    return ulpfuzz.Kernel(
        family.kernel(bug), family.reference, example, dtypes=DTYPES, **family.options
    )


def assert_close_alarms(name, case, outcome):
    """The tolerances at which the kernel's results differ from those of the eager reference."""
    (expected,) = kernel_of(name)._served.sample(case, frozenset(), [EAGER])
    for label, tolerance in TOLERANCES.items():
        try:
            for key, (values, dtype) in outcome.execution.outputs.items():
                pair = (torch.tensor(x).to(getattr(torch, dtype)) for x in (values, expected[key]))
                torch.testing.assert_close(*pair, equal_nan=True, **tolerance)
        except AssertionError:
            yield label


def outcomes(name, bug=None):
    torch.set_num_threads(1)
    runner = InProcess(kernel_of(name, bug)._served)
    draws = KernelDraws(*runner.references.values())
    for number in count():
        batch = draws.draw(Random(f"{SEED}/{number}"))
        (outcome,) = check(runner, Judge(batch.cases[0]))
        batch.on_result(outcome.verdict == "unsupported")
        yield outcome, draws.declined.total()


def on_correct(name, cases=CASES, sampled=False):
    """If `sampled`, every trace is refused, so that the sampled judge works alone."""
    with mock.patch.object(traced, "_followed", return_value=None) if sampled else nullcontext():
        return _counts(name, cases)


def _counts(name, cases):
    counts = Counter()
    for number, (outcome, declined) in zip(range(cases), outcomes(name), strict=False):
        counts["alarm" if outcome.verdict.failed else str(outcome.verdict)] += 1
        counts["declined"] = declined
        counts["outputs"] += len(outcome.comparisons)
        counts["undecided outputs"] += sum(
            c.verdict == "undecided" for c in outcome.comparisons.values()
        )
        counts.update(assert_close_alarms(name, outcome.case, outcome))
        if outcome.verdict.failed:
            print(name, number, outcome.case.dtype, outcome.output, outcome.of(outcome.output))
    return counts


def on_planted(name, bug):
    """The seconds until `fuzz` raised, its cause, and the tolerances that fail its first case."""
    torch.set_num_threads(1)
    start = time.monotonic()
    try:
        kernel_of(name, bug).fuzz(SECONDS, SEED)
    except ulpfuzz.Mismatch as found:
        seconds, cause = round(time.monotonic() - start, 1), found.cause
    else:
        return None
    first = next(outcome for outcome, _ in outcomes(name, bug) if outcome.verdict.failed)
    return seconds, cause, list(assert_close_alarms(name, first.case, first))


def _table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def pool():
    return ProcessPoolExecutor(2, get_context("spawn"))


def false_alarms(cases=CASES, sampled=False):
    with pool() as workers:
        counts = dict(
            zip(
                FAMILIES,
                workers.map(partial(on_correct, cases=cases, sampled=sampled), FAMILIES),
                strict=True,
            )
        )
    counts["all"] = sum(counts.values(), Counter())
    heads = [
        "pass",
        "alarm",
        "undecided",
        "unsupported",
        "declined",
        "outputs",
        "undecided outputs",
    ]
    heads += TOLERANCES
    return _table(
        ["family", *heads], [[name, *map(own.__getitem__, heads)] for name, own in counts.items()]
    )


def catches():
    bugs = [(name, bug) for name, family in FAMILIES.items() for bug in family.bugs]
    with pool() as workers:
        found = list(workers.map(on_planted, *zip(*bugs, strict=True)))
    heads = ["family", "bug", "seconds", "cause", "assert_close fails that case at"]
    return _table(
        heads, [[*bug, *(own or ["missed", "", ""])] for bug, own in zip(bugs, found, strict=True)]
    )


def kernels():
    return f"{false_alarms()}\n\n{catches()}"


def sampled():
    return false_alarms(SAMPLED_CASES, sampled=True)
