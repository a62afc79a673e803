"""`ulpfuzz compare`."""

import itertools
import json
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulpfuzz.analyses.upgrade import Change, differences
from ulpfuzz.campaign.direct import Direct
from ulpfuzz.checking import Outcome, gravest
from ulpfuzz.files import corpus
from ulpfuzz.files.folder import note_version
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.severity import fails_on, severity
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report import terminal, upgrade, words
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import to_text
from ulpfuzz.strategies.draw import select, selects
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import write_whole
from ulpfuzz.workers.keeper import BackendMissing
from ulpfuzz.workers.process import InternalError
from ulpfuzz.workers.runner import Runner
from ulpfuzz.workers.starting import available

from .harness import Harness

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
    # One that is never a finding is ulpfuzz's own code.
    return {r.backend.name: r for r in runners if r.backend.accountable}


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
    harness = Harness(settings, bad_files, seed=seed if count else None)
    console, results = harness.console, harness.results
    changes: list[dict[str, Any]] = []
    versions = {}
    with harness.working(), ExitStack() as stack:
        before = _runners(stack, "--old", old, settings)
        after = _runners(stack, "--new", new, settings)
        pairs = {after[name]: before[name] for name in after if name in before}
        direct = harness.direct(list(pairs))
        for newer, older in pairs.items():
            name, first, second = newer.backend.name, older.description, newer.description
            versions[name] = {"old": first.version, "new": second.version}
            terminal.say(
                console, words.printable(f"{name}: {first.version} against {second.version}")
            )
        for name in sorted(before.keys() ^ after.keys()):
            terminal.say(console, f"{name}: left out, since only one environment has it")
        drawn = _drawn(settings, list(pairs), seed, count) if count else ()
        cases = itertools.chain(saved.items(), zip(itertools.repeat(""), drawn))
        with terminal.Progress(console, None, len(saved) + count) as progress:
            for path, case in cases if pairs else ():
                changes += _compare(harness, direct, pairs, path, Judge(case, settings.max_ulp))
                progress.update(results.tally, list(versions), results.news)
    report = {"format": 1, "backends": versions, "cases": results.tally.cases, "changes": changes}
    write_whole(harness.out / "compare.json", json.dumps(report, indent=1) + "\n")
    upgrade.show(console, changes)
    total = words.count(results.tally.cases, "case") + f", seed {seed}" * bool(count)
    terminal.say(console, f"{total}. See {harness.out}")
    regressed = {c["new"]["verdict"] for c in changes if c["change"] == Change.REGRESSED}
    found = results.findings.values()
    failed = any(fails_on(settings.fail_on, own.kind, severity(own)) for own in found)
    failed |= bool(regressed & set(settings.fail_on))
    return harness.finish(failed=failed, whole=bool(count))


def _compare(
    harness: Harness, direct: Direct, pairs: Mapping[Runner, Runner], path: str, judge: Judge
) -> Iterator[dict[str, Any]]:
    """A drawn case has no path until something about it changes."""
    case, tally = judge.case, harness.results.tally
    tally.count_case(case)
    for new, old in pairs.items():
        outcomes, found = differences(old, new, judge)
        tally.count_outcome(new.backend.name, gravest(outcomes))
        if path:
            _update_draft(harness, Path(path), new, outcomes)
        for difference in found:
            if not path:
                folder = harness.out / "cases"
                text = to_text(case, folder=folder).encode()
                path = str(corpus.write_beside(folder / f"{case.op}-{tally.cases}.json", text))
            yield upgrade.entry(path, new.backend.name, difference)
            if difference.change == Change.REGRESSED:
                direct.examined(new, difference.new, 0, confirmed=True)


def _update_draft(harness: Harness, case: Path, new: Runner, outcomes: Sequence[Outcome]) -> None:
    version = new.description.version
    try:
        if not note_version(case, new.backend.name, version, outcomes):
            return
        news = f"its draft now names {version}"
    except OSError as error:
        news = f"its draft cannot be updated: {error.strerror}"
    terminal.say(harness.console, words.printable(f"{case.parent}: {news}"))
