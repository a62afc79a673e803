"""The output folder of a command that is running. Findings are saved as they appear."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ulpfuzz.campaign.results import Results, Row
from ulpfuzz.findings.identity import is_trait
from ulpfuzz.findings.known import Status
from ulpfuzz.report.summary import Record, cell_entries, summary_of
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError

from .corpus import write_beside
from .folder import Folder, case_text

_SUMMARY_SECONDS = 2


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its holder dies, so none is ever stale."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                problem = "another run is writing there; name another folder with --out"
                raise UsageError(f"{folder}: {problem}") from None
        yield
    finally:
        os.close(descriptor)


class RunFolder:
    def __init__(
        self, path: Path, results: Results, fail_on: Sequence[str], corpus: Path | None
    ) -> None:
        """New findings also go to `corpus`."""
        self.path, self._results, self._fail_on, self._corpus = path, results, fail_on, corpus
        self._groups: set[str] = set()
        self._kept: set[str] = set()
        self._stale, self._due = False, 0.0
        with ExitStack() as stack:
            stack.enter_context(locked(path))
            self._files = Folder(path)
            self._lock = stack.pop_all()
        with self._writing():
            self._files.begin(summary_of(results, fail_on, complete=False))

    def close(self) -> None:
        self._lock.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A full disk ends the run, which can still say what it found."""
        try:
            yield
        except OSError as error:
            self._results.unwritable, self._results.stopping = f"{self.path}: {error}", True

    def save(self, id: str, row: Row) -> None:
        with self._writing():
            if (finding := row.finding) is None:
                if row.status != Status.NOT_RUN and row.entry and row.entry.case:
                    self._files.write_case(id, row.entry.case)
                return
            if finding.files is not None:
                self._files.write_finding(id, finding)
            first = finding.examined and row.facts["group"] not in self._groups
            if finding.examined:
                self._groups.add(row.facts["group"])
                self._keep(id, row, first)
        self._stale |= row.status.news
        if first:
            self._due = 0
            self.flush()

    def _keep(self, id: str, row: Row, first: bool) -> None:
        """The corpus is replayed whole every night, so it gets only one example of a trait."""
        if self._corpus and row.status.news and id not in self._kept and (finding := row.finding):
            self._kept.add(id)
            if not finding.saved and (first or not is_trait(finding)):
                write_beside(self._corpus / f"{id}.json", case_text(finding, self._corpus).encode())

    def remove(self, id: str) -> None:
        """The summary must never name a file that is gone."""
        self._stale, self._due = True, 0
        self.flush()
        with self._writing():
            self._files.remove_finding(id)

    def flush(self) -> None:
        """Put the news into the summary, at most once in a while."""
        if self._stale and time.monotonic() >= self._due:
            with self._writing():
                self._files.write_summary(summary_of(self._results, self._fail_on, False))
            self._stale, self._due = False, time.monotonic() + _SUMMARY_SECONDS

    def set_aside(self, reason: str, case: Case) -> str:
        with self._writing():
            return self._files.set_aside(reason, case).relative_to(self.path).as_posix()
        return ""

    def withdraw(self) -> None:
        """End a run that was refused. Unless it has news, the earlier reports come back."""
        with self._writing():
            if self._results.news or not self._files.restore_earlier():
                self.write_reports(complete=False)

    def write_reports(self, complete: bool) -> Record:
        """Returns the summary."""
        summary = summary_of(self._results, self._fail_on, complete)
        with self._writing():
            self._files.write_summary(summary)
            self._files.write_reports(summary, cell_entries(self._results.tally))
            self._files.update_drafts(self._results.findings)
        return summary
