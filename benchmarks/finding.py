"""The time to each real fault, and what shrinking costs."""

import statistics
from typing import Any

from ulpfuzz.report.markdown import table

from .campaign import measure
from .scope import EAGER

_SEEDS, _SECONDS = (1, 2, 3, 4, 5), 60


def _first_seen(findings: list[dict[str, Any]]) -> dict[str, float]:
    return {f["group"]: f["found_after"] for f in sorted(findings, key=lambda f: -f["found_after"])}


def finding() -> str:
    runs = [measure(EAGER, seed, _SECONDS).summary["findings"] for seed in _SEEDS]
    times = list(map(_first_seen, runs))
    rows = [
        [fault, *(f"{run[fault]:.0f}" if fault in run else "-" for run in times)]
        for fault in sorted({fault for run in times for fault in run})
    ]
    rows.append(["faults found", *(str(len(run)) for run in times)])
    shrunk = [finding for run in runs for finding in run if "shrink_seconds" in finding]
    seconds, before, after = (
        statistics.median(finding[key] for finding in shrunk)
        for key in ("shrink_seconds", "shrunk_from", "elements")
    )
    return (
        table(["Seconds to find", *(f"seed {seed}" for seed in _SEEDS)], rows)
        + f"\n\nOf {len(shrunk)} findings, the median shrank in {seconds:.2f} s,"
        f" from {before:.0f} input elements to {after:.0f}."
    )
