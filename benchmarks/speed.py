"""Comparisons and configs for each CPU-second, beside the baseline."""

import numpy as np

from ulpfuzz.generation.stream import Stream
from ulpfuzz.report.markdown import table

from . import baseline
from .campaign import measure
from .scope import DTYPES, EAGER, OPS

_SECONDS = 60


def _quantiles(sizes: list[int]) -> str:
    return " / ".join(f"{size:,.0f}" for size in np.quantile(sizes, (0.1, 0.5, 0.9, 0.99)))


def speed() -> str:
    rows, stream = [], Stream(1, OPS, DTYPES)
    sizes = _quantiles([stream.config(number, 1)[0].size for number in range(2000)])
    for jax in (False, True):
        backends = {"mkldnn": baseline.pytorch, "onnxruntime": baseline.onnxruntime}
        found = baseline.survey(
            backends | {"jax": baseline.jitted} if jax else backends, 8 if jax else 100
        )
        counts = (
            sum(found.compared.values()),
            found.compared.get("jax", 0),
            len(found.configs),
            found.in_backends,
        )
        measured = {"baseline": ([n / found.seconds for n in counts], _quantiles(found.sizes))}
        names = (*EAGER, "jax") if jax else EAGER
        runs = {"for 60 s": measure(names, 1, _SECONDS, known=["shipped"])}
        if not jax:
            runs["on 6,000 cases"] = measure(names, 1, cases=6000, known=["shipped"])
        for name, own in runs.items():
            rates = (
                own.per_cpu_second(*names),
                own.per_cpu_second(*names[3:]),
                own.rate("configs"),
                own.rate("in_backends"),
            )
            measured[f"ulpfuzz {name}"] = list(rates), sizes
        for name, ((total, on_jax, configs, share), spread) in measured.items():
            rows.append(
                [
                    name + ", with JAX" * jax,
                    f"{total:.0f}",
                    f"{on_jax:.1f}" if jax else "",
                    f"{configs:.1f}",
                    f"{share:.0%}",
                    spread,
                ]
            )
    return table(
        ["", "Comparisons", "On JAX", "Distinct configs", "CPU in backends", "Input elements"], rows
    )
