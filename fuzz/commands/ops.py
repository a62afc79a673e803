"""`ulpfuzz ops`."""

import json
from typing import Any

from ulpfuzz.report import terminal
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.params import REQUIRED
from ulpfuzz.strategies.ops.spec import Op

from .closing import CLEAN


def _entry(op: Op) -> dict[str, Any]:
    return {
        "name": op.name,
        "family": op.family,
        "inputs": op.inputs,
        "optional": op.optional,
        "params": list(op.params),
        "defaults": {k: p.default for k, p in op.params.items() if p.default is not REQUIRED},
        "dtypes": op.dtypes,
    }


def ops(as_json: bool) -> int:
    if as_json:
        print(json.dumps([_entry(op) for op in OPS.values()], indent=1))
        return CLEAN
    rows = terminal.table("op", "inputs", "parameters", "dtypes")
    for op in OPS.values():
        inputs = (f"[{name}]" if name in op.optional else name for name in op.inputs)
        rows.add_row(op.name, " ".join(inputs), " ".join(op.params), " ".join(op.dtypes))
    terminal.make_console().print(rows)
    return CLEAN
