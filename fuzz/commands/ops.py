"""`ulpfuzz ops`."""

import json
from typing import Any

from ulpfuzz.analyses.support import support
from ulpfuzz.files.corpus import shipped_support
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import ops as report
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.params import REQUIRED
from ulpfuzz.strategies.ops.spec import Op
from ulpfuzz.workers.starting import available

from .harness import CLEAN


def _entry(op: Op, backends: object) -> dict[str, Any]:
    return {
        "name": op.name,
        "family": op.family,
        "inputs": op.inputs,
        "optional": op.optional,
        "params": list(op.params),
        "defaults": {k: p.default for k, p in op.params.items() if p.default is not REQUIRED},
        "dtypes": op.dtypes,
        "backends": backends,
    }


def measure_support(settings: Settings, names: list[str]) -> dict[str, Any]:
    with available(settings.backends, settings.limits) as started:
        runners = [runner for runner in started if runner.backend.accountable]
        return {
            "backends": {runner.backend.name: runner.description.version for runner in runners},
            "ops": {name: support(name, runners) for name in names},
        }


def ops(settings: Settings, as_json: bool, measure: bool) -> int:
    names = [name for name in settings.ops or OPS if name in OPS]
    if not names:
        raise UsageError("--ops: graphs are not in the table")
    measured = (
        measure_support(settings, names) if measure or settings.backends else shipped_support()
    )
    if as_json:
        print(json.dumps([_entry(OPS[name], measured["ops"][name]) for name in names], indent=1))
        return CLEAN
    console, rows = (
        terminal.make_console(),
        terminal.table("op", *map(words.printable, measured["backends"])),
    )
    for row in report.rows(measured, names):
        rows.add_row(*row)
    console.print(rows)
    versions = "; ".join(dict.fromkeys(measured["backends"].values()))
    terminal.say(console, f"\n{report.LEGEND} Measured with {words.printable(versions)}.")
    return CLEAN
