"""The committed `HEAD` beside an earlier release, each with one worker and at the same time."""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ulpfuzz.files.knownfile import load_known
from ulpfuzz.findings.known import Entry, Scope
from ulpfuzz.report.markdown import table
from ulpfuzz.strategies.case import MAX_ELEMENTS

_EARLIER = "326c70b"
_SEEDS, _SECONDS, _REPEATS = (31, 32), 300, 3
_LONG_SEED, _LONG_SECONDS = 33, 1800
"""A median needs half of the faults, which five minutes do not find."""
_CHOSEN = """
aten-adaptive_avg_pool2d-2323 aten-adaptive_max_pool3d-2323 aten-addmm-ffae
aten-cross_entropy-a919 aten-embedding_bag-418e-2 aten-embedding_bag-d329 aten-embedding_bag-fa33
aten-grid_sample-62df aten-interpolate-8bc9 aten-log_softmax-1f94 aten-tanhshrink-336c
jax-conv1d-b318 jax-div-6679 jax-index_add-4515 jax-logsumexp-1f94 jax-scatter_reduce-4515
jax-sinc-2981 onnxruntime-adaptive_max_pool1d-3f53 onnxruntime-hardshrink-baed
onnxruntime-softshrink-a525
"""
"""A seed has drawn these from the shipped list. They are named, since that list grows."""
RMS_NORM = """
import time, torch, ulpfuzz

def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight

for rows in (2, 4096):  # The first call pays for the imports.
    shapes = (rows, 4096), (4096,)
    tensors = [torch.randn(own, dtype=torch.bfloat16, requires_grad=True) for own in shapes]
    start = time.process_time()
    ulpfuzz.assert_matches(lambda x, weight: rms_norm(x, weight), rms_norm, *tensors)
print(time.process_time() - start)
"""
_PLAIN_CALL = """
seed, start = torch.ones_like(tensors[0]), time.process_time()
torch.autograd.grad(rms_norm(*tensors), tensors, seed)
print(time.process_time() - start)
"""

Summary = dict[str, Any]


@contextmanager
def _exported() -> Iterator[list[Path]]:
    """Each revision as one package, which `PYTHONPATH` can put before the installed one."""
    with tempfile.TemporaryDirectory() as earlier, tempfile.TemporaryDirectory() as now:
        for revision, folder in ((_EARLIER, Path(earlier)), ("HEAD", Path(now))):
            archive = subprocess.run(["git", "archive", revision], capture_output=True, check=True)
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
            package = (folder / "fuzz").rename(folder / "ulpfuzz")
            for name in ("strategies", "corpus"):
                (folder / name).rename(package / name)
        yield [Path(earlier), Path(now)]


def _side_by_side(folders: Sequence[Path], *words: str) -> list[str]:
    """What Python prints in each. Each has an empty cache of compiled code."""
    runs = []
    for folder in folders:
        shutil.rmtree(folder / "compiled", ignore_errors=True)
        own = {"PYTHONPATH": str(folder), "TORCHINDUCTOR_CACHE_DIR": str(folder / "compiled")}
        line = [sys.executable, *words]
        runs.append(
            subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, env=os.environ | own)
        )
    return [run.communicate()[0].decode() for run in runs]


def _runs(folders: Sequence[Path], seed: int, seconds: int, options: str = "") -> list[Summary]:
    line = f"-m ulpfuzz run --workers 1 --time {seconds}s --seed {seed} --out out {options}"
    _side_by_side(folders, *line.split())
    return [json.loads((folder / "out/summary.json").read_text()) for folder in folders]


def _rms_norm(folders: Sequence[Path]) -> list[list[float]]:
    return [
        list(map(float, text.split()))
        for text in _side_by_side(folders, "-c", RMS_NORM + _PLAIN_CALL)
    ]


def _shipped(backends: Sequence[str]) -> list[Entry]:
    """Shipped faults that have a cause, by which the findings of any release can be matched."""
    entries = load_known(["shipped"], MAX_ELEMENTS)
    return [e for e in entries if e.cause and e.backend in backends and "+" not in e.op]


def _chosen(backends: Sequence[str]) -> list[Entry]:
    return [entry for entry in _shipped(backends) if entry.id in _CHOSEN.split()]


def _found_after(entry: Entry, summary: Summary) -> float:
    alike = (
        finding["found_after"]
        for finding in summary["findings"]
        if finding["cause"] == entry.cause and finding.get("found_after")
        if entry.reaches(finding["backend"], finding["op"])
        if entry.covers == Scope.TRAIT or finding["kind"] != "advisory"
    )
    return min(alike, default=math.inf)


def _row(measure: str, earlier: float, now: float) -> list[str]:
    cells = (
        f"{own:,.1f}".removesuffix(".0") if own < math.inf else f"over {_LONG_SECONDS:,}"
        for own in (earlier, now)
    )
    bound = f"under {now / _LONG_SECONDS:.2f}" if now < math.inf else ""
    return [measure, *cells, f"{now / earlier:.2f}" if max(earlier, now) < math.inf else bound]


def _finds(
    what: str, faults: Sequence[Entry], sides: Sequence[Sequence[Summary]], long: Sequence[Summary]
) -> list[list[str]]:
    early = [[_found_after(fault, run) for fault in faults for run in side] for side in sides]
    times = [[_found_after(fault, run) for fault in faults] for run in long]
    return [
        _row(
            f"of the {len(faults)} {what} faults, found in five minutes",
            *(sum(map(math.isfinite, own)) / len(sides[0]) for own in early),
        ),
        _row("found in half an hour", *(sum(map(math.isfinite, own)) for own in times)),
        _row("median seconds to one, in that run", *map(statistics.median, times)),
    ]


def _mean(key: str, sides: Sequence[Sequence[Summary]]) -> list[float]:
    return [statistics.mean(run[key] for run in side) for side in sides]


def release(seeds: Sequence[int] = _SEEDS) -> str:
    """Beside the last release

    Both revisions run side by side with one worker each, for five minutes on each of two seeds,
    whose mean is given, and for half an hour on a third. A fault is found once a finding has its
    backend, its kernel and its cause. A seed has chosen 20 faults of the shipped list, and the
    search was tuned on the others. A median counts a fault that is not found as the slowest. The
    RMS norm is `assert_matches` on 4,096 by 4,096 values of bfloat16, with gradients, as the median
    of three runs.
    """
    with _exported() as folders:
        sides, graphs = (
            list(zip(*(_runs(folders, seed, _SECONDS, options) for seed in seeds), strict=True))
            for options in ("", "--ops chain --backends inductor")
        )
        long = _runs(folders, _LONG_SEED, _LONG_SECONDS)
        norms = [_rms_norm(folders) for _ in range(_REPEATS)]
    chosen = _chosen(backends := list(sides[0][0]["backends"]))
    others = [fault for fault in _shipped(backends) if fault not in chosen]
    rows = [
        _row("configs of a default run", *_mean("configs", sides)),
        _row("its cases", *_mean("cases", sides)),
        *_finds("chosen", chosen, sides, long),
        *_finds("other", others, sides, long),
        _row("graphs on inductor", *_mean("configs", graphs)),
        _row("CPU-seconds for the RMS norm", *np.median(norms, 0)[:, 0]),
        _row("those of one plain call, with gradients", *np.median(norms, 0)[:, 1]),
    ]
    return table(["", _EARLIER, "HEAD", "Ratio"], rows)
