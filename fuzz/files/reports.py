"""The reports at the top of an output folder, which are the only files that a command replaces."""

import re
from dataclasses import dataclass
from pathlib import Path

from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import write_whole

SUMMARY, EARLIER_SUMMARY = "summary.json", "summary.earlier.json"
_SUMMARY_MARK = rb'(?=.*"fail_on")(?=.*"findings")'
_CELLS_MARK = rb'\W*"format": ?\d+,\s*"cells"'
MARKS = {
    SUMMARY: _SUMMARY_MARK,
    EARLIER_SUMMARY: _SUMMARY_MARK,
    "coverage.json": _CELLS_MARK,
    "determinism.json": _CELLS_MARK,
    "compare.json": rb'\W*"format": ?\d+,\s*"backends"',
    "junit.xml": rb'.*<testsuites name="ulpfuzz"',
    "summary.md": rb"\W*# ulpfuzz: ",
    "report.html": rb".*<title>ulpfuzz: ",
}
"""What each report has held in every release. Other tools write files of the same names."""


@dataclass(frozen=True)
class Report:
    """One that an earlier command wrote."""

    path: Path
    content: bytes
    mode: int

    def restore(self) -> None:
        write_whole(self.path, self.content)
        self.path.chmod(self.mode)


def earlier_reports(folder: Path) -> dict[str, Report]:
    """By name. Refuses a folder in which something else has the name of a report."""
    reports = {}
    for name, mark in MARKS.items():
        if not (path := folder / name).exists():
            continue
        content = path.read_bytes() if path.is_file() else None
        if content is None or (content and not re.match(mark, content, re.DOTALL)):
            raise UsageError(
                f"{path}: ulpfuzz did not write this, and needs the name for a report; "
                f"move it, or name another folder, such as --out {folder / 'ulpfuzz'}"
            )
        reports[name] = Report(path, content, path.stat().st_mode)
    return reports
