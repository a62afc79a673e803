"""Cases and configs for each CPU-second, beside the baseline."""

import statistics

from ulpfuzz.report.markdown import table

from . import baseline
from .campaign import measure
from .scope import EAGER, LARGEST

_SECONDS = 90


def speed() -> str:
    """Speed beside the baseline

    ulpfuzz runs the baseline's ops and dtypes on `aten`, `mkldnn` and `onnxruntime`, then with
    `jax` too, and then on `jax` alone, where nearly all of the baseline's time goes. It has one
    worker, `--largest 8192` and `--known shipped`. Every process's CPU time counts, and start-up
    does not. Unlike the baseline's, many of its cases have gradients.
    """
    rows = []
    for jax in (False, True):
        backends = {"mkldnn": baseline.pytorch, "onnxruntime": baseline.onnxruntime}
        found = baseline.survey(
            backends | {"jax": baseline.jitted} if jax else backends, 8 if jax else 100
        )
        cases = found.compared["jax"] if jax else len(found.sizes)
        theirs = cases / found.seconds, len(found.configs) / found.seconds
        names = (*EAGER, "jax") if jax else EAGER
        own = measure(names, 1, _SECONDS, known=["shipped"], largest=LARGEST)
        ours = own.per_cpu_second("jax") if jax else own.rate("cases"), own.rate("configs")
        for what, before, now in zip(
            ["cases on JAX"] if jax else ["cases", "configs"], theirs, ours, strict=False
        ):
            rows.append([what, f"{before:.1f}", f"{now:.1f}", f"{now / before:.2f}"])
        if jax:
            alone = measure(["jax"], 1, _SECONDS, known=["shipped"], largest=LARGEST)
            before, now = theirs[0], alone.per_cpu_second("jax")
            rows.append(
                ["cases on JAX alone", f"{before:.1f}", f"{now:.1f}", f"{now / before:.2f}"]
            )
        else:
            sizes = statistics.mean(found.sizes), own.summary["elements"] / own.summary["cases"]
            shares = found.in_backends / found.seconds, own.rate("in_backends")
            rows.append(["mean input elements", *(f"{size:,.0f}" for size in sizes), ""])
            rows.append(["CPU in backends", *(f"{share:.0%}" for share in shares), ""])
    return table(["For each CPU-second", "Baseline", "ulpfuzz", "Ratio"], rows)
