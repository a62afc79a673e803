"""`ulpfuzz replay`."""

from collections.abc import Sequence
from pathlib import Path

from ulpfuzz.campaign.gaps import refused
from ulpfuzz.files import corpus
from ulpfuzz.files.settings import Settings
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import terminal
from ulpfuzz.report.summary import result_entry
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.starting import available

from .harness import BAD_INPUT, Harness, complain


def replay(settings: Settings, paths: Sequence[str] | None) -> int:
    cases, bad_files = corpus.load_all(
        paths or [str(corpus.shipped() / "faults")], settings.max_elements
    )
    if not cases and not bad_files:
        raise UsageError(f"no case files (*.json) in {', '.join(paths or ())}")
    if not cases:
        for error in bad_files:
            complain(error)
        return BAD_INPUT
    harness, ops = Harness(settings, bad_files), {case.op for case in cases.values()}
    entries = harness.results.extra["results"] = []
    named, left = {Path(path).stem for path in paths or ()}, []
    with harness.working(), available(settings.backends, settings.limits) as runners:
        direct = harness.direct(runners, lambda entry: entry.op in ops)
        for path in list(cases):
            # A case's arrays go with it.
            found = direct.check(cases.pop(path))
            for runner, own in found.items():
                entries.append(result_entry(path, runner.backend.name, own))
                if settings.backends or own.kind != Verdict.UNSUPPORTED:
                    terminal.show_result(harness.console, entries[-1])
            outcomes = {runner.backend.name: own.outcome for runner, own in found.items()}
            if paths and (why := refused(harness.results, outcomes, Path(path).stem in named)):
                left.append(f"{path}: {why}")
            del found, outcomes
    return harness.finish(left=left)
