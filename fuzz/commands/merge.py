"""`ulpfuzz merge`."""

from collections.abc import Sequence
from pathlib import Path

from ulpfuzz.files.merging import Merged
from ulpfuzz.files.runfolder import locked
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import groups, terminal
from ulpfuzz.report.summary import fails
from ulpfuzz.strategies.errors import UsageError

from .harness import CLEAN, FINDINGS, INCOMPLETE, complain


def merge(settings: Settings, runs: Sequence[str], kinds_given: bool) -> int:
    merged = Merged(settings.max_elements)
    for run in runs:
        merged.add(Path(run))
    out = settings.make_out()
    if any(out.resolve() == run.resolve() for run in merged.summaries):
        raise UsageError(f"--out: {out} is one of the runs; name another folder")
    with locked(out):
        summary = merged.write(out, settings.fail_on if kinds_given else None)
    console = terminal.make_console()
    terminal.show_findings(console, summary, out)
    console.print()
    console.print(terminal.coverage(merged.tally, list(summary["backends"])))
    terminal.say(console, f"\n{groups.overview(summary)} See {out / 'report.html'}")
    for gap in merged.gaps:
        complain(gap)
    if merged.gaps:
        return INCOMPLETE
    return FINDINGS if any(fails(summary, finding) for finding in summary["findings"]) else CLEAN
