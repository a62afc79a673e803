"""`ulpfuzz compare`."""

import itertools
import json
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulpfuzz.analyses.upgrade import Change, differences
from ulpfuzz.backends import BUILT_IN
from ulpfuzz.campaign.results import Ledger
from ulpfuzz.checking import gravest
from ulpfuzz.files import corpus
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.triage import Investigator
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report import terminal, upgrade, words
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import to_text
from ulpfuzz.strategies.draw import select, selects
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import write_whole
from ulpfuzz.workers.process import InternalError
from ulpfuzz.workers.runner import BackendMissing, Runner
from ulpfuzz.workers.starting import available

from .harness import INCOMPLETE, complain, exit_status

_DRAWN = 1000
"""How many cases are drawn if none are given."""


def _runners(stack: ExitStack, flag: str, python: str, settings: Settings) -> dict[str, Runner]:
    if (path := shutil.which(python)) is None:
        raise UsageError(f"{flag}: {python}: no such program; expected the path of a Python")
    try:
        runners = stack.enter_context(available(settings.backends, settings.limits, path))
    except BackendMissing as error:
        raise BackendMissing(f"{flag}: {error}") from None
    except (InternalError, OSError) as error:
        raise UsageError(f"{flag}: {python}: not a Python of 3.10 or later: {error}") from None
    # The naive backend is ulpfuzz's own code.
    return {r.backend.name: r for r in runners if r.backend is not BUILT_IN["naive"]}


def _drawn(settings: Settings, runners: Sequence[Runner], seed: int, count: int) -> Iterator[Case]:
    runnable = {op for runner in runners for op in runner.backend.ops(runner.description)}
    ops = [op for op in select(settings.ops, settings.dtypes) if op in runnable]
    stream = Stream(seed, ops or settings.ops, settings.dtypes)
    return (replace(stream.config(number, 1)[0], repeats=1) for number in range(count))


def compare(settings: Settings, paths: Sequence[str] | None, old: str, new: str) -> int:
    saved, bad_files = corpus.load_all(
        paths or [str(corpus.shipped() / "faults")], settings.max_elements
    )
    menu = select(settings.ops, settings.dtypes)
    saved = {path: case for path, case in saved.items() if selects(menu, case.op, case.dtype)}
    count = settings.cases or (0 if paths else _DRAWN)
    seed = secrets.randbelow(10**9) if settings.seed is None else settings.seed
    console = terminal.make_console()
    changes: list[dict[str, Any]] = []
    with ExitStack() as stack:
        before = _runners(stack, "--old", old, settings)
        after = _runners(stack, "--new", new, settings)
        pairs = {name: (before[name], after[name]) for name in after if name in before}
        ledger = Ledger(settings.make_out(), seed=seed if count else None, fail_on=settings.fail_on)
        versions = {name: [r.description.version for r in pair] for name, pair in pairs.items()}
        ledger.introduce({name: second for name, (_, second) in versions.items()})
        for name, (first, second) in versions.items():
            terminal.say(console, words.printable(f"{name}: {first} against {second}"))
        for name in sorted(before.keys() ^ after.keys()):
            terminal.say(console, f"{name}: left out, since only one environment has it")
        drawn = (
            (("", case) for case in _drawn(settings, list(after.values()), seed, count))
            if count
            else ()
        )
        try:
            with terminal.Progress(console, None, len(saved) + count) as progress:
                for path, case in itertools.chain(saved.items(), drawn) if pairs else ():
                    changes += _compare(
                        ledger, pairs, path, Judge(case, settings.max_ulp), settings
                    )
                    progress.update(ledger.tally, list(pairs), ledger.news)
        except KeyboardInterrupt:
            ledger.stopping = True
    compared = any(ledger.tally.backends[name]["compared"] for name in pairs) or bool(changes)
    ledger.write_reports(compared and not ledger.stopping)
    sides = {name: {"old": first, "new": second} for name, (first, second) in versions.items()}
    report = {"format": 1, "backends": sides, "cases": ledger.tally.cases, "changes": changes}
    write_whole(ledger.out / "compare.json", json.dumps(report, indent=1) + "\n")
    upgrade.show(console, changes)
    drawing = f", seed {seed}" if count else ""
    terminal.say(console, f"{words.count(ledger.tally.cases, 'case')}{drawing}. See {ledger.out}")
    if ledger.stopping:
        complain("interrupted; the changes so far are saved")
        return INCOMPLETE
    regressed = {c["new"]["verdict"] for c in changes if c["change"] == Change.REGRESSED}
    return exit_status(bad_files, compared, bool(regressed & set(settings.fail_on)))


def _compare(
    ledger: Ledger,
    pairs: dict[str, tuple[Runner, Runner]],
    path: str,
    judge: Judge,
    settings: Settings,
) -> Iterator[dict[str, Any]]:
    """A drawn case has no path until something about it changes."""
    case = judge.case
    ledger.tally.count_case(case)
    for name, (old, new) in pairs.items():
        outcomes, found = differences(old, new, judge)
        ledger.tally.count_outcome(name, gravest(outcomes))
        for difference in found:
            if not path:
                path = str(ledger.out / "cases" / f"{case.op}-{ledger.tally.cases}.json")
                write_whole(Path(path), to_text(case))
            yield upgrade.entry(path, name, difference)
            if difference.change == Change.REGRESSED:
                Investigator(new, ledger, settings.max_ulp).record(difference.new)
