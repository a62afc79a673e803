"""The determinism table, for a terminal and as JSON."""

import math
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from ulpfuzz.analyses.batches import Invariance
from ulpfuzz.analyses.determinism import Column, depends_on_threads
from ulpfuzz.strategies.case import Case

from . import words
from .terminal import say, table, verdict_text


def _heading(column: Column) -> str:
    case = column.case
    mode = "deterministic" if case.deterministic else "default"
    if not column.backend.has_threads:
        return mode
    return f"{mode}\n{case.threads} thread{'s' * (case.threads > 1)}"


def _cell(column: Column, output: str) -> Text:
    if column.stopped is not None and column.stopped.verdict is not None:
        return verdict_text(column.stopped.verdict)
    if (cell := column.cells.get(output)) is None:
        return Text("-", "dim")
    if cell.distinct == 1:
        return Text(f"D {len(cell.digests)}", "green")
    return Text(
        f"ND {cell.distinct}/{len(cell.digests)} {words.ulps(cell.spread_ulps)} ULP", "bold red"
    )


def _batch_cell(batches: Invariance | None) -> Text:
    if batches is None:
        return Text("-", "dim")
    if batches.differing:
        return Text(" ≠ ".join(map(str, batches.differing)), "yellow")
    return Text(f"same to {batches.largest}", "green")


def show_heading(console: Console, label: str, case: Case) -> None:
    inputs = "; ".join(f"{name} {words.tensor(tensor)}" for name, tensor in case.inputs.items())
    say(console, Text(f"\n{words.printable(label)}: {words.call(case)}", "bold"))
    say(console, inputs)


def show_backend(console: Console, own: Sequence[Column], batches: Invariance | None) -> None:
    """The columns of one backend on one case."""
    first = own[0]
    outputs = [name for name in first.case.outputs if any(name in c.cells for c in own)]
    if not outputs and first.stopped is not None:
        reason = words.printable(first.stopped.message, 100)
        say(console, f"\n{first.backend.name}: {first.stopped.verdict}: {reason}")
        return
    rows = table(first.backend.name, *(_heading(column) for column in own), "batch")
    for name in outputs:
        cells = [*(_cell(c, name) for c in own), _batch_cell(batches if name == "output" else None)]
        rows.add_row("forward" if name == "output" else name, *cells)
    console.print()
    console.print(rows)
    if threaded := [name for name in outputs if depends_on_threads(own, name)]:
        say(console, f"The bits depend on the thread count: {', '.join(threaded)}")
    if tuned := [
        n for n in outputs if any(n in c.cells and c.only_between_processes(n) for c in own)
    ]:
        say(
            console,
            f"The bits repeat within a process, but not between processes: {', '.join(tuned)}",
        )


def entries(label: str, own: Sequence[Column], batches: Invariance | None) -> list[dict[str, Any]]:
    return [
        {
            "case": label,
            "backend": column.backend.name,
            "output": name,
            "deterministic_mode": column.case.deterministic,
            "threads": column.case.threads,
            "result": "D" if cell.distinct == 1 else "ND",
            "runs": len(cell.digests),
            "distinct": cell.distinct,
            "spread_ulps": cell.spread_ulps if math.isfinite(cell.spread_ulps) else "inf",
            "only_between_processes": column.only_between_processes(name),
            "depends_on_threads": depends_on_threads(own, name),
            "batch_invariant": not batches.differing if batches and name == "output" else None,
            "batch_sizes": batches.differing if batches and name == "output" else None,
        }
        for column in own
        for name, cell in column.cells.items()
    ]
