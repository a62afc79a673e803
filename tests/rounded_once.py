"""Correct kernels for every op: PyTorch's result in a wider dtype, rounded once."""

from collections import Counter
from dataclasses import replace

from ulpfuzz.checking import check, check_batch, gravest
from ulpfuzz.generation.rounds import ProductionRound
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.dtypes import DTYPES, portable
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.runner import Runner

NARROWER = {"float64": ("float32", "float16", "bfloat16"), "float32": ("float16", "bfloat16")}
WIDENED = [name for name, op in OPS.items() if "float64" in op.dtypes]
"""All but the quantised ops."""
_MOST_WORK, _PRODUCTION_EVERY = 1 << 14, 40


class RoundedOnce(Runner):
    def __init__(self, aten, wide):
        self.aten, self.wide = aten, wide
        self.backend, self.description = aten.backend, aten.description

    def widened(self, case):
        return edits.with_dtype(replace(case, params=case.params | _eps(case)), self.wide)

    def execute_batch(self, cases, meanwhile=None):
        runs = self.aten.execute_batch([self.widened(case) for case in cases])
        return [[_rounded(case, run)] for case, (run,) in zip(cases, runs, strict=True)]


def _eps(case):
    """A default that depends on the dtype."""
    return {"eps": case.arguments["eps"]} if "eps" in case.params else {}


def _rounded(case, run):
    dtypes = {name: DTYPES[case.outputs[name].dtype] for name in run.outputs}
    outputs = {k: (portable(d.round(run.outputs[k][0])), d.name) for k, d in dtypes.items()}
    return replace(run, outputs=outputs)


def _batches(seed, ops, configs, value_sets):
    stream = Stream(seed, ops or WIDENED, NARROWER["float64"])
    production = ProductionRound(stream)
    for number in range(configs):
        rng = stream.random("correct", number)
        case = stream.draw(rng, stream.cells[number % len(stream.cells)])
        cases = stream.value_sets(case, rng, value_sets if case.work < _MOST_WORK else 1)
        yield [replace(own, threads=1, repeats=1, deterministic=False) for own in cases]
        if production.cells and not number % _PRODUCTION_EVERY:
            yield from (own.cases for own in production.batches(number // _PRODUCTION_EVERY))


def judged(aten, seed, configs, value_sets, ops=None):
    """Counts of the verdicts by op, and the alarms.

    A failure of PyTorch's that the wider case shows too counts as its own.
    """
    counts, alarms = Counter(), []
    kernels = [RoundedOnce(aten, wide) for wide in NARROWER]
    for cases in _batches(seed, ops, configs, value_sets):
        judges = list(map(Judge, cases))
        for kernel in (own for own in kernels if cases[0].dtype in NARROWER[own.wide]):
            for outcome in check_batch(kernel, judges):
                verdict = str(outcome.verdict)
                if outcome.verdict.failed:
                    wide = gravest(check(aten, Judge(kernel.widened(outcome.case))))
                    verdict = "PyTorch's own" if wide.verdict.failed else "alarm"
                alarms += [(kernel.wide, outcome)] * (verdict == "alarm")
                counts[outcome.case.op, verdict] += 1
    return counts, alarms
