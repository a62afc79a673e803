"""The table of PyTorch's functions: which can be drawn, and why the others cannot."""

from collections.abc import Iterator
from random import Random

from ulpfuzz.generation.functions import Functions
from ulpfuzz.generation.stream import Stream
from ulpfuzz.strategies.functions import Function
from ulpfuzz.workers.pytorch import PyTorchWorkers

_SEEDS = 4


def _problems(pytorch: PyTorchWorkers, name: str, row: Function) -> Iterator[str]:
    """One for each sample that is tried. It is empty if the sample gives a case."""
    source = Functions(Stream(0, None, None, empty=True), {name: row.dtypes}, lambda: pytorch)
    for seed in range(_SEEDS):
        rng, dtype = Random(seed), row.dtypes[seed % len(row.dtypes)]
        if not (samples := source.samples(name, rng, dtype)):
            yield pytorch.why_no_sample(name, dtype)
        for sample in samples:
            yield "" if source.case(name, sample, rng) else source.refusal


def why_not_drawn(pytorch: PyTorchWorkers, name: str, row: Function) -> str:
    first = ""
    for problem in _problems(pytorch, name, row):
        if not problem:
            return ""
        first = first or problem
    return first.partition("\n")[0][:160]
