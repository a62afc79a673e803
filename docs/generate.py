"""Writes the generated pages. With --measure, first measures the table of ops anew."""

import json
import sys
from pathlib import Path

from ulpfuzz.analyses.functions import why_not_drawn
from ulpfuzz.commands.ops import measure_support
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import causes, faults, ops
from ulpfuzz.strategies import functions
from ulpfuzz.strategies.case import MAX_ELEMENTS
from ulpfuzz.strategies.functions import Function
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "docs" / "reference"
SUPPORT = ROOT / "corpus" / "support.json"
FUNCTIONS = ROOT / "corpus" / "pytorch.json"
BACKENDS = ("aten", "mkldnn", "nnpack", "jax", "onnxruntime", "tensorflow", "openvino")


def pages() -> dict[Path, str]:
    entries = load_known([str(ROOT / "corpus" / "known.toml")], MAX_ELEMENTS)
    return {
        REFERENCE / "ops.md": ops.document(json.loads(SUPPORT.read_text())),
        REFERENCE / "causes.md": causes.document(),
        REFERENCE / "faults.md": faults.document(entries),
    }


def _write_functions(table: dict[str, Function]) -> None:
    fields = {name: {k: v for k, v in row._asdict().items() if v} for name, row in table.items()}
    rows = ",\n".join(f'  "{name}": {json.dumps(own)}' for name, own in fields.items())
    FUNCTIONS.write_text(f"{{\n{rows}\n}}\n")
    for cached in (functions.functions, functions.paths, functions.methods):
        cached.cache_clear()


def measure_functions() -> None:
    """A function can be tried only once the table has it, so the table is written twice."""
    with available(["aten"], Limits()) as (runner,):
        assert runner.pytorch is not None
        _write_functions(table := runner.pytorch.table())
    with available(["aten"], Limits()) as (runner,):
        assert runner.pytorch is not None
        for name, row in table.items():
            if why := row.why_not or why_not_drawn(runner.pytorch, name, row):
                table[name] = Function(why_not=why)
    _write_functions(table)


if __name__ == "__main__":
    if "--measure" in sys.argv:
        measure_functions()
        measured = measure_support(Settings(backends=BACKENDS), list(OPS))
        rows = ",\n".join(f'  "{op}": {json.dumps(own)}' for op, own in measured["ops"].items())
        SUPPORT.write_text(
            f'{{"backends": {json.dumps(measured["backends"])},\n"ops": {{\n{rows}\n}}}}\n'
        )
    for path, text in pages().items():
        path.write_text(text)
