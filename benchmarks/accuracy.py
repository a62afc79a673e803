"""Alarms on correct kernels, and planted faults caught."""

import os
import runpy
import sys
from pathlib import Path
from typing import Any

from ulpfuzz.report.markdown import table

from . import baseline
from .campaign import measure
from .scope import OPS

_HERE = Path(__file__).parent
_FILES = _HERE.parent / "tests" / "kernels" / "correct.py", _HERE / "planted.py"
_CASES = 1800


def _backend(path: Path) -> baseline.Backend:
    kernels = runpy.run_path(str(path))

    def run(op: str, inputs: baseline.Arrays, params: baseline.Params) -> Any:
        result = kernels[op](**inputs, **params)
        return result["output"] if isinstance(result, dict) else result

    return run


def accuracy() -> str:
    """Alarms and catches

    The baseline is the test that a user writes by hand: Hypothesis and `assert_close` against
    PyTorch's own kernels, forward only, on six ops and three dtypes. Both get the correct kernels
    of `tests/kernels/correct.py`, and then the faulty ones of `benchmarks/planted.py`.
    """
    sys.path.append(folder := str(_FILES[0].parent))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), folder]))
    found = baseline.survey({path.stem: _backend(path) for path in _FILES}, _CASES // 18)
    # An alarm that the correct kernel raises too has caught nothing.
    caught = {op for op, _ in found.alarms["planted"] - found.alarms["correct"]}
    rows = [("baseline", len(found.alarms["correct"]), found.compared["correct"], caught)]
    correct, planted = (measure([str(path)], 1, cases=_CASES).summary for path in _FILES)
    alarms, compared = (
        sum(f["hits"] for f in correct["findings"]),
        correct["backends"]["correct"]["compared"],
    )
    rows.append(("ulpfuzz", alarms, compared, {f["op"] for f in planted["findings"]}))
    return table(
        ["", "Alarms on correct kernels", "Planted faults caught", "Missed"],
        [
            [
                name,
                f"{n} in {total:,} cases",
                f"{len(ops)} of {len(OPS)}",
                ", ".join(op for op in OPS if op not in ops),
            ]
            for name, n, total, ops in rows
        ],
    )
