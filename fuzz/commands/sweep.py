"""`ulpfuzz sweep`."""

import itertools
from collections.abc import Sequence

from rich.text import Text

from ulpfuzz.arithmetic.heap import keep_freed_memory
from ulpfuzz.checking import Outcome, gravest
from ulpfuzz.files.settings import Settings
from ulpfuzz.generation.sweep import SWEPT_DTYPES, SWEPT_OPS, sweep_cases
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import UsageError, unknown
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.starting import available

from .harness import Harness

_LEGEND = "\nA number is how many of the values are beyond their budget, in the worst output."


def _cell(outcomes: Sequence[Outcome]) -> Text:
    text, names = terminal.verdict_text(gravest(list(outcomes)).verdict), outcomes[0].case.outputs
    count = max(sum(outcome.of(name).failures for outcome in outcomes) for name in names)
    return text.append(f" {count:,}" * bool(count))


def sweep(settings: Settings, gradients: bool) -> int:
    ops = settings.ops or [op for op in SWEPT_OPS if op != "to" or settings.dtypes]
    dtypes = settings.dtypes or [dtype for dtype in SWEPT_DTYPES if DTYPES[dtype].narrow]
    for what, names, valid in (
        ("unary op", ops, SWEPT_OPS),
        ("dtype of 16 bits or fewer", dtypes, SWEPT_DTYPES),
    ):
        for name in set(names) - set(valid):
            raise UsageError(unknown(what, name, valid))
    keep_freed_memory()
    harness = Harness(settings)
    console, results = harness.console, harness.results
    with harness.working(), available(settings.backends, settings.limits) as started:
        runners = [r for r in started if r.backend.accountable] or started
        direct = harness.direct(runners, lambda entry: entry.op in ops)
        rows = terminal.table("op", "dtype", *(words.printable(r.backend.name) for r in runners))
        try:
            with terminal.Progress(console, None, 2 * len(ops) * len(dtypes)) as progress:
                for op, dtype in itertools.product(ops, dtypes):
                    if dtype not in OPS[op].dtypes:
                        continue
                    parts = [direct.check(case, None) for case in sweep_cases(op, dtype, gradients)]
                    cells = (_cell([part[r].outcome for part in parts]) for r in runners)
                    rows.add_row(op, dtype, *cells)
                    progress.update(results.tally, list(results.backends), results.news)
        finally:
            console.print(rows)
            terminal.say(console, _LEGEND)
    compared = any(counts["gradients"] for counts in results.tally.backends.values())
    left = ["--gradients: no backend gave a gradient"] if gradients and not compared else []
    return harness.finish(searched=True, left=left)
