"""`python -m benchmarks [PART ...]` prints each part's table, in Markdown."""

import os
import sys
from importlib import import_module

PARTS = {
    **{own: own for own in ("speed", "profile", "overhead", "growth", "accuracy", "kernels")},
    "sampled": "kernels",
    **{own: own for own in ("deep", "alarms", "functions", "value_sets", "release")},
}
ON_REQUEST = {"night": "night", "cluster": "night"}
"""Each with its module."""

if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    modules = PARTS | ON_REQUEST
    if sys.argv[1:] - modules.keys():
        sys.exit(f"the parts are {', '.join(modules)}")
    for part in sys.argv[1:] or PARTS:
        measure = getattr(import_module(f"benchmarks.{modules[part]}"), part)
        print(f"### {part}\n\n{measure()}\n", flush=True)
