"""Start-up, and how time and memory grow with cores, sizes, the corpus and a run's length."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from ulpfuzz import Case, Tensor, save_case
from ulpfuzz.generation.stream import Stream
from ulpfuzz.report.markdown import table
from ulpfuzz.strategies.values import Recipe

from .campaign import measure, megabytes
from .scope import EAGER, OPS

_GRAPH = """
import sys, time, torch, ulpfuzz

def check(layers):
    def model(x, w):
        for _ in range(layers):
            x = torch.tanh(x * w)
        return x

    x, w = torch.randn(256, 256, requires_grad=True), torch.rand(256, requires_grad=True)
    ulpfuzz.assert_matches(model, model, x, w)

check(1)
start = time.monotonic()
check(int(sys.argv[1]) // 2)
print(time.monotonic() - start)
"""


def _graph(ops: int) -> list[str]:
    with psutil.Popen([sys.executable, "-c", _GRAPH, str(ops)], stdout=subprocess.PIPE) as process:
        seconds, peak = float(process.stdout.read()), os.wait4(process.pid, 0)[2].ru_maxrss
    return [f"`assert_matches` on {ops} ops", f"{seconds:.1f} s", f"{peak / 1e3:,.0f} MB"]


def _command(*arguments: object, every: float = 0.5) -> tuple[float, list[float]]:
    """Its seconds, and the memory of all its processes in MB at each look."""
    start, looks = time.monotonic(), []
    line = [sys.executable, "-m", "ulpfuzz", *map(str, arguments)]
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as process:
        while True:
            with suppress(psutil.Error):
                looks.append(megabytes([process, *process.children(recursive=True)]))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                assert process.wait(every) in (0, 1)
                return time.monotonic() - start, looks


def hour() -> str:
    """Memory over an hour

    A default run with one worker, in six equal parts. The memory of all its processes is read
    every five seconds, and what they share counts once.
    """
    with tempfile.TemporaryDirectory() as out:
        _, looks = _command(
            "run", "--workers", 1, "--time", "1h", "--seed", 1, "--out", out, every=5
        )
    parts = np.array_split(looks, 6)
    rows = [
        [name, *(f"{of(part):,.0f}" for part in parts)]
        for name, of in (("median MB", np.median), ("peak MB", np.max))
    ]
    return table(["Up to minute", *map(str, range(10, 61, 10))], rows)


def _tensors(folder: Path, rows: int) -> None:
    image, weight = (
        Tensor("float32", shape, Recipe("normal", 1)) for shape in ((rows, 4, 50, 50), (4, 4, 3, 3))
    )
    save_case(Case("softmax", {"input": image}, {"dim": -1}), folder / "softmax.json")
    save_case(Case("sum", {"input": image}, {"dim": [1]}), folder / "sum.json")
    save_case(Case("conv2d", {"input": image, "weight": weight}), folder / "conv2d.json")


def _corpus(folder: Path, count: int) -> None:
    stream = Stream(1, OPS, ["float32"])
    cases = (stream.config(number, 1)[0] for number in range(2 * count))
    for number, case in zip(range(count), (c for c in cases if c.work < 50_000), strict=False):
        save_case(case, folder / f"{number}.json")


def growth() -> str:
    rows = [
        [
            "ulpfuzz --help, the best of five",
            f"{min(_command('--help')[0] for _ in range(5)):.2f} s",
            "",
        ]
    ]
    for what, fill, sizes, command in (
        (
            "replay three cases of {} million elements",
            lambda f, n: _tensors(f, n * 100),
            (1, 10),
            ["replay"],
        ),
        ("run a corpus of {:,} cases", _corpus, (1000, 10_000), ["run", "--cases", 1, "--corpus"]),
    ):
        for size in sizes:
            with tempfile.TemporaryDirectory() as name:
                fill(cases := Path(name, "cases"), size)
                seconds, looks = _command(
                    *command, cases, "--backends", "aten", "--out", Path(name, "out")
                )
            rows.append([what.format(size), f"{seconds:.1f} s", f"{max(looks):,.0f} MB"])
    rows += map(_graph, (20, 200))
    one, two = (
        measure(EAGER, 1, cases=6000, searchers=n, known=["shipped"]).rate("cases", "wall")
        for n in (1, 2)
    )
    rows.append(
        [
            "cases a second with one worker and with two",
            f"{one:.0f} and {two:.0f}: {two / one:.2f} times",
            "",
        ]
    )
    return table(["", "Time", "Peak memory"], rows)
