"""Writes the generated pages. With --measure, first measures the table of ops anew."""

import json
import sys
from pathlib import Path

from ulpfuzz.commands.ops import measure_support
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import faults, ops
from ulpfuzz.strategies.case import MAX_ELEMENTS
from ulpfuzz.strategies.ops import OPS

ROOT = Path(__file__).parent.parent
SUPPORT = ROOT / "corpus" / "support.json"
BACKENDS = ("aten", "mkldnn", "nnpack", "jax", "onnxruntime", "tensorflow")


def pages() -> dict[Path, str]:
    entries = load_known([str(ROOT / "corpus" / "known.toml")], MAX_ELEMENTS)
    return {
        ROOT / "docs" / "ops.md": ops.document(json.loads(SUPPORT.read_text())),
        ROOT / "docs" / "faults.md": faults.document(entries),
    }


if __name__ == "__main__":
    if "--measure" in sys.argv:
        measured = measure_support(Settings(backends=BACKENDS), list(OPS))
        rows = ",\n".join(f'  "{op}": {json.dumps(own)}' for op, own in measured["ops"].items())
        SUPPORT.write_text(
            f'{{"backends": {json.dumps(measured["backends"])},\n"ops": {{\n{rows}\n}}}}\n'
        )
    for path, text in pages().items():
        path.write_text(text)
