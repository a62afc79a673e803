"""How many of PyTorch's functions show a planted scale: that of `tests/scaled.py`."""

import sys
from collections import defaultdict
from pathlib import Path

from ulpfuzz.strategies.menu import chosen
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from scaled import verdict

SEED = 7


def functions():
    """A planted fault in each of PyTorch's functions

    Each function's results of floats are scaled by 1.001, in up to twelve drawn cases of float32
    that pass without the scale. A random function is judged by its shape alone.
    """
    names = defaultdict(list)
    with available(["aten"], Limits()) as (aten,):
        for name in chosen(None, None):
            names[verdict(aten, name, SEED)].append(name)
    rows = [f"| {own} | {len(names[own])} |" for own in sorted(names)]
    missed = ", ".join(f"`{name}`" for name in names["missed"]) or "none"
    return "\n".join(["| Outcome | Functions |", "|---|---|", *rows, "", f"Missed: {missed}."])
