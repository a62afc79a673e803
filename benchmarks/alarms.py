"""False alarms on correct kernels of every op: those of `tests/rounded_once.py`."""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ulpfuzz.arithmetic.heap import keep_freed_memory
from ulpfuzz.report import words
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from rounded_once import judged

SEEDS, CONFIGS, VALUE_SETS = range(1, 11), 2300, 28


def on_seed(seed):
    keep_freed_memory()
    with available(["aten"], Limits()) as (aten,):
        counts, found = judged(aten, seed, CONFIGS, VALUE_SETS)
    for wide, own in found:
        symptom = words.symptom(own.of(own.output), own.case.dtype)
        print(seed, wide, own.case.dtype, words.call(own.case), own.output, symptom, flush=True)
    return counts


def alarms():
    with ProcessPoolExecutor(2) as pool:
        counts = sum(pool.map(on_seed, SEEDS), Counter())
    verdicts = Counter({"alarm": 0})
    verdicts.update(verdict for _, verdict in counts.elements())
    ops = Counter(op for op, _ in counts.elements())
    vaguest = max(ops, key=lambda op: counts[op, "undecided"] / ops[op])
    rows = [f"| {verdict} | {count:,} |" for verdict, count in verdicts.most_common()]
    rows += [f"| undecided in {vaguest} | {counts[vaguest, 'undecided'] / ops[vaguest]:.1%} |"]
    return "\n".join([f"| Verdict | Cases of {len(ops)} ops |", "|---|---|", *rows])
