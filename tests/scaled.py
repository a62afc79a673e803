"""Any function of PyTorch with a planted fault: its results of floats are 1.001 times too large."""

from dataclasses import replace
from random import Random

import numpy as np

from ulpfuzz.checking import check, gravest
from ulpfuzz.generation.functions import Functions
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.functions import functions
from ulpfuzz.workers.runner import Runner

SCALE, _TURNS = 1.001, 3


class Scaled(Runner):
    changed = False

    def __init__(self, aten):
        self.aten, self.description = aten, aten.description  # Or it would start its own worker.

    def __getattr__(self, name):
        return getattr(self.aten, name)

    def _scaled(self, name, values, dtype):
        if not (name.startswith("output") and dtype.startswith("float")):
            return values, dtype
        self.changed |= bool((np.isfinite(values) & (values != 0)).any())
        return (values * SCALE).astype(values.dtype), dtype

    def execute_batch(self, cases, meanwhile=None):
        return [
            [replace(run, outputs={k: self._scaled(k, *own) for k, own in run.outputs.items()})]
            for (run,) in self.aten.execute_batch(cases)
        ]


def verdict(aten, name, seed=0):
    """ "found", "missed", or why the scale is no fault. Only a case that passes unscaled counts."""
    dtype = next((own for own in ("float32", "complex64") if own in functions()[name].dtypes), "")
    if not dtype:
        return "no floats but zeros"
    source = Functions(Stream(seed, None, None, empty=True), {name: [dtype]}, lambda: aten.pytorch)
    scaled, rng, random = Scaled(aten), Random(seed), False
    for sample in (own for _ in range(_TURNS) for own in source.samples(name, rng)):
        if (case := source.case(name, sample, rng)) is None:
            continue
        random |= case.snippet.random
        judge = Judge(case)
        if case.snippet.random or gravest(check(aten, judge)).verdict.failed:
            continue
        if gravest(check(scaled, judge)).verdict.failed:
            return "found"
    return "missed" if scaled.changed else "random" if random else "no floats but zeros"
