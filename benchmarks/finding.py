"""The time to each real fault, beside an earlier revision."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ulpfuzz.report.markdown import table

from .faults import FAULTS, found_after

_SEEDS, _SECONDS = (1, 2, 3, 4, 5), 300
_EARLIER = "ac298f0"
"""The first release."""


def _export(revision: str, folder: Path) -> None:
    """As one package, which `PYTHONPATH` can put before the installed one."""
    archive = subprocess.run(["git", "archive", revision], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    package = (folder / "fuzz").rename(folder / "ulpfuzz")
    for name in ("strategies", "corpus"):
        (folder / name).rename(package / name)


def _side_by_side(seed: int, folders: list[Path]) -> list[dict[str, Any]]:
    line = f"-m ulpfuzz run --workers 1 --time {_SECONDS}s --seed {seed} --out {seed}".split()
    runs = [
        subprocess.Popen([sys.executable, *line], cwd=folder, stdout=subprocess.DEVNULL, env=env)
        for folder in folders
        for env in [os.environ | {"PYTHONPATH": str(folder)}]
    ]
    for run in runs:
        run.wait()
    return [json.loads((folder / f"{seed}/summary.json").read_text()) for folder in folders]


def _cells(times: list[float]) -> list[str]:
    median = statistics.median(times)
    found = sum(map(math.isfinite, times))
    return [f"{median:.0f}" if median < math.inf else f"over {_SECONDS}", str(found)]


def finding() -> str:
    with tempfile.TemporaryDirectory() as earlier, tempfile.TemporaryDirectory() as now:
        folders = [Path(earlier), Path(now)]
        for revision, folder in zip((_EARLIER, "HEAD"), folders, strict=True):
            _export(revision, folder)
        sides = list(zip(*(_side_by_side(seed, folders) for seed in _SEEDS), strict=True))
    rows = [
        [name, *(c for side in sides for c in _cells([found_after(run)[name] for run in side]))]
        for name in FAULTS
    ]
    for what, count in (
        ("cases", lambda run: run["cases"]),
        ("findings", lambda run: len(run["findings"])),
    ):
        medians = (f"{statistics.median(map(count, side)):,.0f}" for side in sides)
        rows.append([what, *(cell for median in medians for cell in (median, ""))])
    return table(["Median seconds", _EARLIER, "Seeds", "HEAD", "Seeds"], rows)
