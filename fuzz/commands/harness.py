"""What every command that checks cases shares: its results, its folder and its exit status."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ulpfuzz.backends import BUILT_IN
from ulpfuzz.campaign.direct import Direct
from ulpfuzz.campaign.gaps import gaps
from ulpfuzz.campaign.results import Observer, Results, Row
from ulpfuzz.files.knownfile import SHIPPED, load_known
from ulpfuzz.files.runfolder import RunFolder
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.findings.known import Entry
from ulpfuzz.report import groups, terminal, words
from ulpfuzz.report.summary import Record, fails, summary_of
from ulpfuzz.strategies.case import MAX_ELEMENTS, Case
from ulpfuzz.strategies.errors import CaseError, UsageError
from ulpfuzz.workers.keeper import BackendMissing
from ulpfuzz.workers.runner import Runner

CLEAN, FINDINGS, BAD_INPUT, INCOMPLETE = range(4)


def complain(message: object, grade: str = "error") -> None:
    print(f"{grade}: {words.printable(str(message), 1000)}", file=sys.stderr)


class Harness(Observer):
    """A command supplies cases inside `working`, and then returns `finish()`."""

    def __init__(
        self,
        settings: Settings,
        bad_files: Sequence[CaseError] = (),
        *,
        seed: int | None = None,
        corpus: Path | None = None,
        writes: bool = True,
        announces: bool = False,
    ) -> None:
        self._settings, self._bad_files, self._announces = settings, bad_files, announces
        self.known = load_known(settings.known, settings.max_elements)
        self.console, self.results = terminal.make_console(), Results(self, seed)
        self._announced: set[str] = set()
        self.gaps: list[str] = []
        """Why what was asked for was not all compared."""
        self.folder: RunFolder | None = None
        if writes:
            self.folder = RunFolder(settings.make_out(), self.results, settings.fail_on, corpus)

    @property
    def out(self) -> Path:
        assert self.folder is not None
        return self.folder.path

    def recorded(self, id: str, row: Row, news: bool) -> None:
        if self.folder:
            self.folder.save(id, row)
        finding = row.finding if news and self._announces else None
        told = row.facts.get("group") in self._announced
        if finding and (finding.examined or finding.cause) and not told:
            self._announced.add(row.facts["group"])
            terminal.announce(self.console, id, finding)

    def withdrawn(self, id: str) -> None:
        if self.folder:
            self.folder.remove(id)

    def set_aside(self, reason: str, case: Case) -> str:
        return self.folder.set_aside(reason, case) if self.folder else ""

    def warned(self, warning: str) -> None:
        complain(warning, "warning")

    def direct(
        self, runners: Sequence[Runner], selected: Callable[[Entry], bool] | None = None
    ) -> Direct:
        """It has replayed the `selected` entries of the known list."""
        if selected:
            self.results.expect(self.known, selected)
        direct = Direct(runners, self.results, self._settings.max_ulp)
        direct.recheck()
        return direct

    def flush(self) -> None:
        if self.folder:
            self.folder.flush()

    def write_reports(self, complete: bool = False) -> Record:
        if self.folder is None:
            return summary_of(self.results, self._settings.fail_on, complete)
        return self.folder.write_reports(complete)

    @contextmanager
    def working(self) -> Iterator[None]:
        """However the work ends, each failure that it saw is saved."""
        try:
            yield
        except KeyboardInterrupt:
            self.results.stopping = True
        except (UsageError, BackendMissing):
            if self.folder:
                self.folder.withdraw()
            raise
        except BaseException:
            self.write_reports()
            raise

    def finish(
        self,
        *,
        failed: bool | None = None,
        searched: bool = False,
        whole: bool = True,
        left: Sequence[str] = (),
    ) -> int:
        """Write the reports, and return the exit status.

        A command that says itself whether it `failed` has also shown its own results. One that has
        `searched` owes every named backend a case, and owes every named op one if it was `whole`.
        `left` says what else it was asked for and did not compare.
        """
        results, settings = self.results, self._settings
        every_backend = searched and bool(settings.backends)
        named = settings.ops or (), settings.dtypes or ()
        self.gaps = self.gaps or [*gaps(results, *named, every_backend, whole), *left]
        results.extra["gaps"] = self.gaps
        self._mark_shipped()
        summary = self.write_reports(not (self.gaps or results.stopping or results.bugs))
        if failed is None:
            failed = any(fails(summary, finding) for finding in summary["findings"])
            self._show(summary, searched)
        else:
            grades = {"fail_on": [grade for grade in Severity if grade in settings.fail_on]}
            failed |= any(fails(grades, finding) for finding in summary["findings"])
        if self.folder:
            if self._bad_files and not results.tally.cases:
                self.folder.withdraw()
            self.folder.close()
        breakdown = self._breakdown()
        for problem in (*self._bad_files, *([breakdown] if breakdown else self.gaps)):
            complain(problem)
        if breakdown:
            return INCOMPLETE
        if self._bad_files:
            return BAD_INPUT
        return FINDINGS if failed else INCOMPLETE if self.gaps else CLEAN

    def _mark_shipped(self) -> None:
        """Say which news the shipped list knows, though it was not asked to accept any."""
        rows = [row for row in self.results.rows.values() if row.status.news]
        rows = [row for row in rows if row.finding and {*row.finding.owners} & {*BUILT_IN}]
        if not rows or SHIPPED in self._settings.known:
            return
        entries = load_known([SHIPPED], MAX_ELEMENTS)
        for row in rows:
            if entry := next(
                (e for e in entries if row.finding and e.is_fault_of(row.finding)), None
            ):
                row.facts["shipped"] = entry.id

    def _breakdown(self) -> str:
        """Why the command did not run its course, if so."""
        if self.results.unwritable:
            return f"cannot write to {self.results.unwritable}; what was saved is whole"
        if bugs := self.results.bugs:
            print(bugs[0], file=sys.stderr)
            return f"ulpfuzz itself failed on {words.count(len(bugs), 'case')}"
        return "interrupted; the findings so far are saved" * self.results.stopping

    def _show(self, summary: Record, searched: bool) -> None:
        console, results, backends = self.console, self.results, self._settings.backends
        terminal.show_findings(console, summary, self.out)
        console.print()
        console.print(terminal.coverage(results.tally, list(results.backends)))
        if searched:
            terminal.show_refusals(console, summary["backends"])
        terminal.say(console, f"\n{groups.overview(summary)} See {self.out / 'report.html'}")
        if results.news and summary["findings"][0]["backend"] in results.backends:
            folder = self.out / "findings" / summary["findings"][0]["id"]
            chosen = ["--backends", ",".join(map(str, backends))] if backends else []
            command = shlex.join(["ulpfuzz", "explain", str(folder), *chosen])
            terminal.say(console, "For details:", command)
        if advice := groups.advice(summary):
            terminal.say(console, advice)
        if results.doubts:
            note = f"{words.count(len(results.doubts), 'failure')} did not recur in a fresh worker"
            terminal.say(console, f"{note}. See {self.out / 'unconfirmed'}")
