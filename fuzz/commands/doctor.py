"""`ulpfuzz doctor`."""

import platform
from importlib.metadata import version

import numpy as np

from ulpfuzz.backends import BUILT_IN, DEFAULT, plugins
from ulpfuzz.checking import check, gravest
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.workers.runner import Limits
from ulpfuzz.workers.starting import started

from .harness import CLEAN, INCOMPLETE


def doctor() -> int:
    console, status = terminal.make_console(), CLEAN
    bits = np.finfo(np.longdouble).nmant + 1
    terminal.say(
        console,
        f"ulpfuzz {version('ulpfuzz')}, Python {platform.python_version()}, {platform.platform()}",
    )
    terminal.say(
        console,
        f"The reference for float64 has {bits} bits" + ", so its budget is doubled" * (bits <= 53),
    )
    # Every backend has a convolution.
    shapes = {"input": (2, 3, 6, 6), "weight": (4, 3, 3, 3)}
    case = Case(
        "conv2d",
        {name: Tensor("float32", shape, np.arange(-3, 4)) for name, shape in shapes.items()},
    )
    rows = terminal.table("backend", "status", "detail")
    with started([*BUILT_IN.values(), *plugins().values()], Limits()) as runners:
        for runner in runners:
            if missing := runner.description.missing:
                rows.add_row(runner.backend.name, "missing", words.printable(missing))
                continue
            if runner.backend not in DEFAULT:  # A trial would take a compiler a minute.
                version_text = words.printable(runner.description.version)
                rows.add_row(runner.backend.name, "on request", version_text)
                continue
            outcome = gravest(check(runner, Judge(case)))
            works = outcome.verdict == Verdict.PASS
            status = status if works else INCOMPLETE
            notes = [
                runner.description.version,
                *outcome.execution.kernels,
                outcome.execution.message,
            ]
            notes += [f"traits: {', '.join(sorted(runner.traits))}"] * bool(runner.traits)
            state = "ok" if works else f"a trial convolution is {outcome.verdict}"
            rows.add_row(
                runner.backend.name, state, words.printable("; ".join(filter(None, notes)))
            )
    console.print()
    console.print(rows)
    return status
