"""Where the CPU time goes, by sampling the stack of every process."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ulpfuzz.report.markdown import table

from .release import RMS_NORM
from .scope import DTYPES, EAGER, LARGEST, OPS

_DEFAULT = "-m ulpfuzz run --workers 1 --time 150s --seed 1"
_SIX = f"{_DEFAULT} --ops {','.join(OPS)} --dtypes {','.join(DTYPES)} --largest {LARGEST}"
_RUNS = {
    "Six ops": f"{_SIX} --known shipped --backends {','.join(EAGER)}".split(),
    "On JAX alone": f"{_SIX} --known shipped --backends jax".split(),
    "A default run": _DEFAULT.split(),
    "The RMS norm": ["-c", RMS_NORM],
}
_RMS_RUNS = 10
_THEIRS = {
    "JAX": r"jax\b",
    "PyTorch and ONNX Runtime": r"(torch|onnx|onnxruntime)\b|(program|__main__):(?!<module>)",
    "Hypothesis": r"hypothesis\b",
}
"""A sample is theirs if the innermost frame that is anybody's is."""
_IS_OURS = r"ulpfuzz\b|(child|guard|probe)\.py|program:<module>"
_OURS = {
    "the reference": r"oracle\.expected:evaluate|arithmetic\.bounded:",
    "sampled runs": r"backends\.sampling",
    "writing programs and inputs": r"runner:_programs|matching:_seeds",
    "messages and workers": r"workers\.process:|child\.py:",
    "tracing, copying and guarding": r"backends\.own\.|workers\.inprocess",
    "judging": r"ulpfuzz\.oracle\.",
    "drawing": r"ulpfuzz\.generation\.",
    "the rest": "",
}
"""One of ours counts for the first of these that is anywhere on its stack."""


def _place(stack: str) -> str | None:
    """None for an import, and for what is nobody's."""
    for frame in stack.split() if ":_find_and_load" not in stack else ():
        if re.match(_IS_OURS, frame):
            return next(place for place, own in _OURS.items() if re.search(own, stack))
        if owner := next((name for name, own in _THEIRS.items() if re.match(own, frame)), None):
            return owner
    return None


def _sampled(words: list[str]) -> Counter[str]:
    spent: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "samples")
        own = {"PYTHONPATH": str(Path(__file__).with_name("sampler")), "SAMPLES": str(samples)}
        line = [sys.executable, *words]
        for _ in range(_RMS_RUNS if RMS_NORM in words else 1):
            subprocess.run(line, cwd=folder, env=os.environ | own, stdout=subprocess.DEVNULL)
        for sample in samples.read_text().splitlines():
            seconds, _, stack = sample.partition(" ")
            if place := _place(stack):
                spent[place] += float(seconds)
    return spent


def profile() -> str:
    """Where the time goes

    These are shares of the CPU time of all processes, imports left out. Each run has one worker
    for 150 seconds, and examining counts for the steps that it takes. NumPy's arithmetic and the
    system's work count for whoever asked for them. The runs and the RMS norm are those below,
    and the RMS norm runs in ten processes, one after another.
    """
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(_sampled, _RUNS.values()))
    groups = {place: [place] for place in (*_THEIRS, *_OURS)} | {"ours, together": [*_OURS]}
    rows = [
        [name, *(f"{sum(spent[own] for own in places) / spent.total():.0%}" for spent in runs)]
        for name, places in groups.items()
    ]
    return table(["", *_RUNS], rows)
