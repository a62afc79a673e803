"""Cases and configs for each CPU-second, beside the baseline."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from ulpfuzz.report.markdown import table

from . import baseline
from .campaign import Measured, measure
from .scope import EAGER, LARGEST

_SHORT, _LONG = 90, 300


def _side_by_side(names: Sequence[str], seconds: int) -> tuple[list[baseline.Survey], Measured]:
    """A machine's speed drifts, so the baseline runs over and over for as long as ulpfuzz does."""
    backends = {"mkldnn": baseline.pytorch, "onnxruntime": baseline.onnxruntime}
    backends |= {"jax": baseline.jitted} if "jax" in names else {}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        own = pool.submit(measure, names, 1, seconds, known=["shipped"], largest=LARGEST)
        seeds = itertools.takewhile(lambda _: not own.done(), itertools.count())
        surveys = [baseline.survey(backends, 8 if "jax" in names else 100, seed) for seed in seeds]
    return surveys, own.result()


def _rate(surveys: Sequence[baseline.Survey], count: Callable[[baseline.Survey], float]) -> float:
    return sum(map(count, surveys)) / sum(survey.seconds for survey in surveys)


def _row(what: str, theirs: float, ours: float) -> list[str]:
    return [what, f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}"]


def _counts(surveys: Sequence[baseline.Survey], own: Measured, when: str) -> list[list[str]]:
    return [
        _row(f"cases{when}", _rate(surveys, lambda s: len(s.sizes)), own.rate("cases")),
        _row(f"configs{when}", _rate(surveys, lambda s: len(s.configs)), own.rate("configs")),
    ]


def speed() -> str:
    """Speed beside the baseline

    ulpfuzz runs the baseline's ops and dtypes on `aten`, `mkldnn` and `onnxruntime` for five
    minutes, while the baseline runs on another core. It has one worker, `--largest 8192` and
    `--known shipped`. Every process's CPU time counts, and start-up does not. Unlike the
    baseline, it has gradients in many cases, and examines what fails. Not every case runs on
    every backend, so the results that are compared have a row too. The runs with `jax` take 90
    seconds. Nearly all of the baseline's time then goes to JAX, while ours gives it one lane.
    """
    surveys, own = _side_by_side(EAGER, _LONG)
    compared = _rate(surveys, lambda survey: sum(survey.compared.values()))
    sizes = [size for survey in surveys for size in survey.sizes]
    means = statistics.mean(sizes), own.summary["elements"] / own.summary["cases"]
    shares = _rate(surveys, lambda survey: survey.in_backends), own.rate("in_backends")
    rows = [
        *_counts(surveys, own, ""),
        _row("results compared", compared, own.per_cpu_second(*EAGER)),
        ["mean input elements", *(f"{size:,.0f}" for size in means), ""],
        ["CPU in backends", *(f"{share:.0%}" for share in shares), ""],
        *_counts(*_side_by_side(EAGER, _SHORT), f", in a run of {_SHORT} seconds"),
    ]
    for what, names in (("beside the three others", (*EAGER, "jax")), ("alone", ["jax"])):
        surveys, own = _side_by_side(names, _SHORT)
        theirs = _rate(surveys, lambda survey: survey.compared["jax"])
        rows.append(_row(f"cases on JAX, {what}", theirs, own.per_cpu_second("jax")))
    return table(["For each CPU-second", "Baseline", "ulpfuzz", "Ratio"], rows)
