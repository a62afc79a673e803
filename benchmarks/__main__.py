"""`python -m benchmarks [PART ...]` prints each part's table, in Markdown."""

import os
import sys
from importlib import import_module

PARTS = ("speed", "accuracy", "finding", "growth", "kernels", "alarms")

if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"the parts are {', '.join(PARTS)}")
    for part in sys.argv[1:] or PARTS:
        print(f"### {part}\n\n{getattr(import_module(f'benchmarks.{part}'), part)()}\n", flush=True)
