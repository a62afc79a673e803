"""What `compare` found, for a terminal and as JSON."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rich.console import Console

from ulpfuzz.analyses.upgrade import Change, Difference
from ulpfuzz.checking import Failure

from . import words
from .summary import Record
from .terminal import say, table


def _side(result: Failure) -> dict[str, Any]:
    run, dtype = result.outcome.execution, result.case.outputs[result.output].dtype
    return {
        "verdict": result.kind,
        "symptom": words.symptom(result.comparison, dtype) if result.kind.failed else "",
        "kernels": [*sorted(run.kernels), *filter(None, [run.program and run.program.storage])],
    }


def entry(path: str, backend: str, found: Difference) -> dict[str, Any]:
    return {
        "change": found.change,
        "case": path,
        "backend": backend,
        "op": found.new.case.op,
        "dtype": found.new.case.dtype,
        "output": found.new.output,
        "route": found.new.outcome.execution.route or None,
        "old": _side(found.old),
        "new": _side(found.new),
        "apart_ulps": found.apart_ulps if math.isfinite(found.apart_ulps) else "inf",
    }


def _example(changes: Sequence[Record]) -> str:
    first = changes[0]
    old, new = first["old"], first["new"]
    if first["change"] == Change.BITS:
        return f"up to {words.ulps(max(float(c['apart_ulps']) for c in changes))} ULP apart"
    if first["change"] == Change.KERNEL:
        return " to ".join(", ".join(side["kernels"]) or "none" for side in (old, new))
    symptom = new["symptom"] or old["symptom"]
    return f"{old['verdict']} to {new['verdict']}" + f": {symptom}" * bool(symptom)


def show(console: Console, changes: Sequence[Record]) -> None:
    groups: defaultdict[tuple[int, str, str], list[Record]] = defaultdict(list)
    for change in changes:
        groups[list(Change).index(change["change"]), change["backend"], change["op"]].append(change)
    rows = table("change", "backend", "op", "dtypes", "cases", "example", "case")
    for (_, backend, op), own in sorted(groups.items()):
        dtypes = " ".join(sorted({change["dtype"] for change in own}))
        cells = (
            own[0]["change"],
            backend,
            op,
            dtypes,
            len({c["case"] for c in own}),
            _example(own),
            own[0]["case"],
        )
        rows.add_row(*(words.printable(str(cell), 150) for cell in cells))
    console.print()
    if changes:
        console.print(rows)
        console.print()
    counts = {sort: len({c["case"] for c in changes if c["change"] == sort}) for sort in Change}
    say(console, "Cases: " + ", ".join(f"{count} {sort}" for sort, count in counts.items()))
