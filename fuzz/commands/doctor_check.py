"""`ulpfuzz doctor --check`: three stages, each with its own time and folder, and one archive."""

import json
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from ulpfuzz.analyses.claims import proof_of
from ulpfuzz.backends import BUILT_IN, DEFAULT, plugins, resolve
from ulpfuzz.backends.base import Backend
from ulpfuzz.backends.definition import Choice
from ulpfuzz.backends.installs import overwrites
from ulpfuzz.campaign.alarm import abandoned_at
from ulpfuzz.campaign.direct import Direct
from ulpfuzz.campaign.gaps import unexplored
from ulpfuzz.campaign.local import run_here
from ulpfuzz.campaign.manager import Manager
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.store import Store
from ulpfuzz.checking import Outcome
from ulpfuzz.files import corpus
from ulpfuzz.files.archive import write_archive
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import terminal, words
from ulpfuzz.report.check import BackendCheck, Check, show_check
from ulpfuzz.report.summary import result_entry
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.workers.device import gpu_driver
from ulpfuzz.workers.keeper import BackendMissing, OutOfTime
from ulpfuzz.workers.runner import Runner
from ulpfuzz.workers.starting import started

from .doctor import machine
from .harness import CLEAN, FINDINGS, INCOMPLETE, Harness

ARCHIVE = "ulpfuzz-check.zip"
_SECONDS = 420.0
"""The eighth minute is for starting, for ending workers and for the archive."""
_GRACE_SECONDS = 2
_SEED = 0
_QUICK_WORK = 1 << 22
_MOST_ELEMENTS = 1 << 24
"""A larger case takes minutes, and more memory than a laptop has."""

_Given = Mapping[Choice, Backend]
"""By the name or path that a searcher can resolve."""


def _shipped(folder: str) -> dict[str, Case]:
    top = corpus.shipped() / folder
    paths = sorted(top.rglob("*.json"))
    return {path.relative_to(top).with_suffix("").as_posix(): load_case(path) for path in paths}


def _replay(harness: Harness, direct: Direct, name: str, case: Case) -> list[Outcome]:
    checked = direct.check(case)
    entries = [result_entry(name, own.backend.name, checked[own]) for own in checked]
    harness.results.extra.setdefault("results", []).extend(entries)
    return [own.outcome for own in checked.values()]


def _prove(harness: Harness, check: Check, runner: Runner, cases: Mapping[str, Case]) -> None:
    """Run the easy cases on one backend. What it has finished is on record however this ends."""
    own, description = check.backends[runner.backend.name], runner.description
    own.version, own.gpu, own.missing = description.version, description.gpu, description.missing
    if own.missing:
        own.cut.clear()
        return
    direct, doubts, outcomes = harness.direct([runner]), len(harness.results.doubts), []
    try:
        for name, case in cases.items():
            outcomes += _replay(harness, direct, name, case)
            own.cut.remove(name)
    finally:
        # A case that was cut may be the one that proves its family.
        unfinished = {cases[name].spec.family for name in own.cut}
        proof = proof_of(runner, outcomes)
        own.proven = list(map(str, proof.proven))
        own.problems += proof.failures
        own.problems += [
            f"no output of {claim} was its own and passed"
            for claim in proof.unproven
            if claim.family not in unfinished
        ]
        if flaky := len(harness.results.doubts) - doubts:
            own.problems.append(f"{words.count(flaky, 'case')} failed, and then did not")
    # A compiler on the CPU runs with the GPU hidden, so a GPU backend's account is the one to keep.
    if description.gpu or runner.backend.probe.parent.name not in check.environments:
        check.environments[runner.backend.probe.parent.name] = runner.environment


def _missing_like(backend: Backend, check: Check) -> str:
    """Why its base is missing, if it is. A variant of that then costs no time."""
    base = check.backends.get(backend.row.base)
    plain = backend.name != backend.row.base and not (backend.row.setup or backend.row.python)
    return base.missing if base and plain else ""


def _easy(harness: Harness, check: Check, given: _Given, settings: Settings, end: float) -> None:
    cases = _shipped("easy")
    for own in check.backends.values():
        own.cut = list(cases)
    # The slowest come last, and none but the last may take more than half of the time left.
    backends = sorted(given.values(), key=lambda b: (b not in DEFAULT, b.slowness, b.fuses))
    with started(backends, settings.limits) as runners, abandoned_at(end + _GRACE_SECONDS):
        for runner in runners:
            runner.deadline = end if runner is runners[-1] else (time.monotonic() + end) / 2
            if _missing_like(runner.backend, check):
                continue
            try:
                _prove(harness, check, runner, cases)
            except OutOfTime:
                pass
            except BackendMissing as error:
                check.backends[runner.backend.name].problems.append(str(error))
            runner.refresh()  # A worker on a GPU holds memory there.
    if (driver := gpu_driver()) and not (
        settings.backends or any(b.gpu for b in check.backends.values())
    ):
        harness.gaps.append(f"there is a GPU's driver, {driver}, but no GPU backend started")
    for backend in backends:
        name, own = backend.name, check.backends[backend.name]
        if like := _missing_like(backend, check):
            own.missing, own.cut = like, []
        if own.cut:
            check.cut.append(f"{len(own.cut)} of {len(cases)} easy cases on {name}")
        if own.missing and settings.backends:
            harness.gaps.append(f"{name} is missing: {own.missing}")
        elif own.cut and (_is_main(backend, own, settings) or len(own.cut) == len(cases)):
            harness.gaps.append(f"{name} did not finish the easy cases")


def _is_main(backend: Backend, own: BackendCheck, settings: Settings) -> bool:
    """Whether it must finish the easy cases, and goes on to the later stages."""
    return bool(settings.backends) or backend in DEFAULT or own.gpu


def _in_turns(cases: Mapping[str, Case]) -> list[str]:
    """The quick cases first. Then the disputes take turns, so that a cut leaves some of each."""
    taken: Counter[str] = Counter()
    turns = {}
    for name in sorted(cases, key=lambda name: cases[name].work):
        dispute = name.partition("/")[0]
        taken[dispute] += (slow := cases[name].work > _QUICK_WORK)
        turns[name] = taken[dispute] * slow
    return sorted(turns, key=turns.__getitem__)


def _disputes(
    harness: Harness, check: Check, given: _Given, settings: Settings, end: float
) -> None:
    cases = _shipped("disputes")
    left = _in_turns(cases)
    with (
        started(list(given.values()), settings.limits) as runners,
        abandoned_at(end + _GRACE_SECONDS),
        suppress(OutOfTime),
    ):
        for runner in runners:
            runner.deadline = end
        ops = {case.op for case in cases.values()}
        direct = harness.direct([r for r in runners if ops & {*r.backend.ops(r.description)}])
        for name in [name for name in left if cases[name].size <= _MOST_ELEMENTS]:
            _replay(harness, direct, name, cases.pop(name))  # A case's arrays go with it.
            left.remove(name)
    harness.results.extra["cut"] = left
    counts = Counter(name.partition("/")[0] for name in left)
    if named := ", ".join(f"{count} of {dispute}" for dispute, count in counts.items()):
        check.cut.append(f"the disputes' cases: {named}")


def _search(harness: Harness, check: Check, given: _Given, settings: Settings, end: float) -> None:
    # One searcher needs no count of the GPU's memory.
    plan, seconds = Plan(_SEED, end, backends=list(given)), round(end - time.monotonic())
    run_here(Manager(plan, harness.results, Store(None)), 1, lambda: not harness.results.stopping)
    if not harness.results.tally.explored:
        harness.gaps.append(unexplored(harness.results, seconds))


_Stage = Callable[[Harness, Check, _Given, Settings, float], None]
_STAGES: dict[str, tuple[_Stage, float]] = {
    "easy": (_easy, 0.5),
    "disputes": (_disputes, 0.3),
    "search": (_search, 0.2),
}
"""Each with its share of the time."""


def _run_stage(stage: str, check: Check, given: _Given, settings: Settings, end: float) -> Harness:
    start, harness = time.monotonic(), Harness(settings, seed=_SEED)
    results = harness.results
    terminal.say(harness.console, f"{stage}: at most {max(end - start, 0):.0f} s")
    try:
        with harness.working():
            _STAGES[stage][0](harness, check, given, settings, end)
    except BackendMissing as error:
        harness.gaps.append(str(error))
    except Exception:  # On hardware that we lack, our own failures are what the archive is for.
        results.bugs.append(traceback.format_exc())
    if harness.finish(failed=False) == INCOMPLETE:
        reason = "ulpfuzz itself failed" if results.bugs else "it was stopped"
        stopped = results.bugs or results.stopping
        check.gaps += [f"{stage}: {gap}" for gap in ([reason] if stopped else harness.gaps)]
    check.tracebacks += results.bugs
    found = Counter(own.backend for own in results.findings.values())
    for name in results.backends:
        check.backends[name].compared[stage] = results.tally.backends[name]["compared"]
        check.backends[name].findings[stage] = found[name]
    check.seconds[stage] = round(time.monotonic() - start, 1)
    return harness


def _written(harness: Harness) -> Iterator[Path]:
    """What this stage wrote, except the reports, which the two JSON files make again."""
    findings = [f"findings/{id}/*" for id in harness.results.rows]
    for pattern in ("summary.json", "coverage.json", "unconfirmed/*", "internal/*", *findings):
        paths = sorted(harness.out.glob(pattern))
        yield from (path for path in paths if path.is_file() and ".earlier" not in path.name)


def _backends(names: Sequence[Choice] | None) -> _Given:
    if not names:
        return {own.name: own for own in (*BUILT_IN.values(), *plugins().values())}
    resolve(names)  # It refuses two that would share a name.
    return {name: resolve([name])[0] for name in names}


def doctor_check(settings: Settings, started: float) -> int:
    console, given = terminal.make_console(), _backends(settings.backends)
    out, seconds = settings.make_out(), settings.time or _SECONDS
    backends = {backend.name: BackendCheck() for backend in given.values()}
    check = Check([*machine(), *overwrites(sys.path)], backends)
    terminal.say(console, "\n".join(check.machine))
    members: dict[str, bytes] = {}
    for stage, (_, share) in _STAGES.items():
        end = min(time.monotonic() + share * seconds, started + seconds)
        harness = _run_stage(stage, check, given, replace(settings, out=str(out / stage)), end)
        # A script's arrays may be tens of megabytes, and its case file gives them again.
        sent = [path for path in _written(harness) if path.suffix != ".npy"]
        members |= {str(path.relative_to(out)): path.read_bytes() for path in sent}
        given = {
            name: backend
            for name, backend in given.items()
            if (own := backends[backend.name]).present and _is_main(backend, own, settings)
        }
        if harness.results.stopping or not given:
            check.cut += [f"the stage '{name}'" for name in _STAGES if name not in check.seconds]
            break
    failed = any(own.problems for own in backends.values())
    check.status = FINDINGS if failed else INCOMPLETE if check.gaps else CLEAN
    write_archive(out / ARCHIVE, {"check.json": json.dumps(asdict(check)).encode(), **members})
    show_check(console, check)
    terminal.say(console, f"\nThe archive to send is {out / ARCHIVE}")
    return check.status
