"""The time to each real fault, with and without learning, and what shrinking costs."""

import statistics
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from ulpfuzz.report.markdown import table

from .campaign import measure
from .scope import EAGER

_SEEDS, _SECONDS = (1, 2, 3, 4, 5), 60
_ARMS = {"learning": True, "uniform": False}


def _findings(seed: int, learns: bool) -> list[dict[str, Any]]:
    return list(measure(EAGER, seed, _SECONDS, learns=learns).summary["findings"])


def _first_seen(findings: list[dict[str, Any]]) -> dict[str, float]:
    return {f["group"]: f["found_after"] for f in sorted(findings, key=lambda f: -f["found_after"])}


def finding() -> str:
    runs: dict[str, list[list[dict[str, Any]]]] = {arm: [] for arm in _ARMS}
    with ProcessPoolExecutor(len(_ARMS), get_context("spawn")) as pool:
        for seed in _SEEDS:  # Side by side, so that both have the same machine.
            for arm, own in zip(
                _ARMS, pool.map(_findings, [seed] * 2, _ARMS.values()), strict=True
            ):
                runs[arm].append(own)
    times = {arm: list(map(_first_seen, own)) for arm, own in runs.items()}
    faults = sorted({fault for own in times.values() for run in own for fault in run})
    rows = [
        [
            fault,
            *(
                " ".join(f"{run[fault]:.0f}" if fault in run else "-" for run in own)
                for own in times.values()
            ),
        ]
        for fault in faults
    ]
    rows.append(
        ["faults found", *(" ".join(str(len(run)) for run in own) for own in times.values())]
    )
    means = (
        [statistics.mean(run.get(f, _SECONDS) for f in faults) for run in own]
        for own in times.values()
    )
    rows.append(
        [
            f"mean time, counting a miss as {_SECONDS}",
            *(" ".join(f"{m:.1f}" for m in own) for own in means),
        ]
    )
    every = [f for own in runs.values() for run in own for f in run]
    seconds, before, after = (
        statistics.median(f[key] for f in every)
        for key in ("shrink_seconds", "shrunk_from", "elements")
    )
    first = max(min(run.values()) for own in times.values() for run in own)
    return (
        table(["Seconds to find, by seed", *_ARMS], rows)
        + f"\n\nThe first finding came after {first:.0f} s at the latest."
        f" Of {len(every)} findings, the median shrank in {seconds:.2f} s,"
        f" from {before:.0f} input elements to {after:.0f}."
    )
