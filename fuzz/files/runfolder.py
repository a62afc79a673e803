"""The output folder of a command that is running. Findings are saved as they appear."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ulpfuzz.campaign.results import Results
from ulpfuzz.findings.known import Standing, Status
from ulpfuzz.report.summary import Record, cell_entries, summary_of
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError

from .corpus import write_beside
from .folder import Folder, case_text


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
        self.unwritable: OSError | None = None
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
            self.unwritable, self._results.stopping = error, True

    def save(self, id: str, standing: Standing, news: bool) -> None:
        with self._writing():
            if (finding := standing.finding) is None:
                if standing.status != Status.NOT_RUN and (case := self._results.entries[id].case):
                    self._files.write_case(id, case)
                return
            self._files.write_finding(id, finding)
            if news and self._corpus is not None and not finding.saved:
                write_beside(self._corpus / f"{id}.json", case_text(finding, self._corpus).encode())
            if standing.status.news:
                self._files.write_summary(summary_of(self._results, self._fail_on, False))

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
            standings = self._results.standings.items()
            self._files.update_drafts({id: own.finding for id, own in standings if own.finding})
        return summary
