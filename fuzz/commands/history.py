"""`ulpfuzz history`."""

import json
from contextlib import closing
from pathlib import Path

from ulpfuzz.campaign.store import FORMAT, NAME, Record, Store
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.errors import UsageError

from .harness import CLEAN

_SHOWN = ("id", "backend", "op", "output", "kind", "severity")
_COUNTS = ("cases", "faults", "new", "returned", "gone")


def _fault(stored: Record) -> Record:
    example, own = stored.pop("example"), {"group": stored.pop("name")}
    return (
        own | {key: example[key] for key in _SHOWN} | {"cause": example["cause"] or None} | stored
    )


def _show(faults: list[Record], runs: list[Record]) -> None:
    console = terminal.make_console()
    rows = terminal.table("fault", "id", "severity", "status", "first seen", "last seen")
    for fault in faults:
        seen = (
            f"{words.when(fault[f'{end}_seen'])} {fault[f'{end}_version']}"
            for end in ("first", "last")
        )
        cells = fault["group"], fault["id"], fault["severity"], fault["status"], *seen
        rows.add_row(*map(words.printable, cells))
    console.print(rows if faults else "No faults.")
    console.print()
    rows = terminal.table("run", "seed", *_COUNTS, numeric=True)
    for run in runs:
        started = words.when(run["started"]) + ("" if run["complete"] else " (cut short)")
        rows.add_row(started, str(run["seed"]), *(f"{run[key]:,}" for key in _COUNTS))
    console.print(rows if runs else "No runs.")


def history(file: str, as_json: bool) -> int:
    path = Path(file, NAME) if Path(file).is_dir() else Path(file)
    if not path.is_file():
        raise UsageError(f"{path}: no such file; `ulpfuzz run --history {path}` starts one")
    with closing(Store(path, create=False)) as store:
        faults = [_fault(stored) for stored in store.read("faults").values()]
        runs = sorted(store.read("runs").values(), key=lambda run: run["started"])
        left = len(store.read("unexamined"))
    for run in runs:
        run |= {"seed": int(run["seed"]), "complete": bool(run["complete"]), **run.pop("counts")}
    if as_json:
        print(
            json.dumps(
                {"format": FORMAT, "faults": faults, "runs": runs, "unexamined": left}, indent=1
            )
        )
    else:
        _show(faults, runs)
    return CLEAN
