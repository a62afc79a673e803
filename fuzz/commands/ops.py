"""`ulpfuzz ops`."""

import json
from collections.abc import Sequence
from typing import Any

from ulpfuzz.analyses.support import support
from ulpfuzz.files.corpus import shipped_support
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import ops as report
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.functions import PYTORCH, Function, functions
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


def _function_entry(name: str, function: Function) -> dict[str, Any]:
    """Its inputs and parameters differ from sample to sample."""
    facts = {"dtypes": function.dtypes, "aliases": function.aliases, "backends": {}}
    unknown: dict[str, Any] = {"inputs": [], "optional": [], "params": [], "defaults": {}}
    return {"name": name, "family": PYTORCH, **unknown, **facts}


def _show_functions(names: Sequence[str], named: bool) -> None:
    console, table = terminal.make_console(), functions()
    drawn = [name for name in names if not table[name].why_not]
    if drawn and named:
        rows = terminal.table("function", "dtypes on PyTorch's backends")
        for name in drawn:
            rows.add_row(name, " ".join(table[name].dtypes))
        console.print(rows)
    elif drawn:
        terminal.say(console, f"\nPyTorch's backends also run {len(drawn)} functions from OpInfo.")
        terminal.say(console, f"`ulpfuzz ops --ops {PYTORCH}` lists them. These cannot be drawn:")
    for name in (name for name in names if name not in drawn):
        terminal.say(console, f"{name}: {table[name].why_not}")


def ops(settings: Settings, as_json: bool, measure: bool) -> int:
    asked = settings.ops or [*OPS, PYTORCH]
    names = [name for name in asked if name in OPS]
    theirs = [k for k in functions() if k not in names and (k in asked or PYTORCH in asked)]
    if not (names or theirs):
        raise UsageError("--ops: graphs are not in the table")
    anew = names and (measure or settings.backends)
    measured = measure_support(settings, names) if anew else shipped_support()
    if as_json:
        entries = [_entry(OPS[name], measured["ops"][name]) for name in names]
        entries += [
            _function_entry(k, functions()[k]) for k in theirs if not functions()[k].why_not
        ]
        print(json.dumps(entries, indent=1))
        return CLEAN
    if names:
        _show_ours(measured, names)
    _show_functions(theirs, bool(settings.ops))
    return CLEAN


def _show_ours(measured: dict[str, Any], names: list[str]) -> None:
    console, rows = (
        terminal.make_console(),
        terminal.table("op", *map(words.printable, measured["backends"])),
    )
    for row in report.rows(measured, names):
        rows.add_row(*row)
    console.print(rows)
    versions = "; ".join(dict.fromkeys(measured["backends"].values()))
    terminal.say(console, f"\n{report.LEGEND} Measured with {words.printable(versions)}.")
