"""`ulpfuzz doctor`."""

import platform
import sys
from importlib.metadata import version
from shutil import which

import numpy as np

from ulpfuzz.backends import BUILT_IN, DEFAULT, build, plugins
from ulpfuzz.backends.installs import overwrites
from ulpfuzz.checking import check, gravest
from ulpfuzz.files.settings import defined_here
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.runner import Runner
from ulpfuzz.workers.starting import started

from .harness import CLEAN, INCOMPLETE


def _examine(runner: Runner) -> tuple[str, str]:
    """A backend's status, and the detail."""
    if missing := runner.description.missing:
        return "missing", missing
    if runner.backend not in DEFAULT:  # A trial would take a compiler a minute.
        return "on request", runner.description.version
    # Every backend has a convolution.
    shapes = {"input": (2, 3, 6, 6), "weight": (4, 3, 3, 3)}
    inputs = {name: Tensor("float32", shape, np.arange(-3, 4)) for name, shape in shapes.items()}
    outcome = gravest(check(runner, Judge(Case("conv2d", inputs))))
    notes = [runner.description.version, *outcome.execution.kernels, outcome.execution.message]
    if runner.traits:
        notes.append(f"traits: {', '.join(sorted(runner.traits))}")
    works = outcome.verdict == Verdict.PASS
    state = "ok" if works else f"a trial convolution is {outcome.verdict}"
    return state, "; ".join(filter(None, notes))


def machine() -> list[str]:
    """The lines that say what ulpfuzz runs on."""
    bits = np.finfo(np.longdouble).nmant + 1
    return [
        f"ulpfuzz {version('ulpfuzz')}, Python {platform.python_version()}, {platform.platform()}",
        f"The reference for float64 has {bits} bits" + ", so its budget is doubled" * (bits <= 53),
    ]


def doctor() -> int:
    console, status = terminal.make_console(), CLEAN
    terminal.say(console, "\n".join(machine()))
    rows = terminal.table("backend", "status", "detail")
    own = [build(row) for row in defined_here().values() if not row.python or which(row.python)]
    with started([*BUILT_IN.values(), *plugins().values(), *own], Limits()) as runners:
        for runner in runners:
            state, detail = _examine(runner)
            runner.refresh()  # A worker on a GPU holds memory there.
            rows.add_row(runner.backend.name, state, words.printable(detail))
            if state not in ("ok", "missing", "on request"):
                status = INCOMPLETE
    console.print()
    console.print(rows)
    for warning in overwrites(sys.path):
        terminal.say(console, f"\n{warning}")
    return status
