"""Progress and results for a person: live on a terminal, plain lines in a log."""

import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from rich.console import Console
from rich.console import Group as Stack
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ulpfuzz.campaign.tally import Tally
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.known import Status
from ulpfuzz.oracle.verdict import Verdict

from . import words
from .groups import UNEXAMINED, Group, changes, sections
from .summary import Record

_LOG_SECONDS = 15
_LIVE_SECONDS = 0.25
_LOG_WIDTH = 200
_REFUSALS = 2
_STYLES = {
    Verdict.IMPRECISE: "yellow",
    Verdict.EXTREMAL: "blue",
    Verdict.ADVISORY: "cyan",
    Verdict.PASS: "green",
    Verdict.UNDECIDED: "dim",
    Verdict.UNSUPPORTED: "dim",
}


_SEVERITY_STYLES = {"high": "bold red", "medium": "yellow", "low": "dim"}


def make_console() -> Console:
    """Text from a case, kernel or exception is printed as it is, never as markup."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


def say(console: Console, *parts: str | Text) -> None:
    console.print(*parts, soft_wrap=True)


def verdict_text(verdict: Verdict, width: int = 0) -> Text:
    return Text(verdict.ljust(width), _STYLES.get(verdict, "bold red"))


def table(*columns: str, numeric: bool = False) -> Table:
    """With `numeric`, every column after the first is aligned to the right."""
    result = Table(box=None, pad_edge=False, header_style="bold")
    for position, name in enumerate(columns):
        result.add_column(
            name, justify="right" if numeric and position else "left", overflow="fold"
        )
    return result


def coverage(tally: Tally, backends: list[str]) -> Table:
    result = table(
        "backend",
        "compared",
        "undecided",
        "unsupported",
        "passes all zero",
        "kernels",
        numeric=True,
    )
    for name in backends:
        counts = tally.backends[name]
        trivial = f"{counts['trivial'] / counts['passed']:.1%}" if counts["passed"] else "-"
        numbers = (f"{counts[key]:,}" for key in ("compared", "undecided", "unsupported"))
        result.add_row(
            words.printable(name), *numbers, trivial, str(len(tally.kernels(name)) or "-")
        )
    return result


def show_refusals(console: Console, backends: Mapping[str, Any]) -> None:
    """The commonest reasons for `unsupported`, of a summary's backends."""
    rows = table("backend", "unsupported", "because")
    for name, backend in backends.items():
        for reason, count in list(backend.get("refusals", {}).items())[:_REFUSALS]:
            rows.add_row(words.printable(name), f"{count:,}", words.printable(reason))
    if rows.row_count:
        console.print()
        console.print(rows)


class Progress:
    def __init__(self, console: Console, seconds: float | None, cases: int | None) -> None:
        self._console, self._seconds, self._cases = console, seconds, cases
        self._start = self._shown = time.monotonic()
        live = console.is_terminal and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False, transient=True) if live else None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._live:
            self._live.stop()

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._shown + (_LIVE_SECONDS if self._live else _LOG_SECONDS)

    def update(self, tally: Tally, backends: list[str], groups: int, doing: str = "") -> None:
        if not self.due:
            return
        now = time.monotonic()
        self._shown, elapsed = now, now - self._start
        line = f"{elapsed:.0f} s: {tally.cases:,} cases, {words.count(groups, 'group')} to look at"
        line += f"; {doing}" if doing else ""
        if not self._live:
            say(self._console, line)
            return
        done = max(
            elapsed / (self._seconds or float("inf")), tally.cases / (self._cases or float("inf"))
        )
        parts = (
            Text(),
            ProgressBar(1, done, width=60),
            Text(),
            Text(line),
            coverage(tally, backends),
        )
        self._live.update(Stack(*parts), refresh=True)


def announce(console: Console, id: str, finding: Finding) -> None:
    say(
        console,
        verdict_text(finding.kind, 9),
        words.printable(words.headline(finding)),
        Text(f"[{id}]", "dim"),
    )


def _show_group(console: Console, group: Group, out: Path) -> None:
    first, indent = group.first, " " * 6
    headline = words.printable(f"{first['kind']}: {words.recorded_headline(first)}")
    grade = Text(group.severity.ljust(6), _SEVERITY_STYLES[group.severity])
    say(console, grade, Text(headline, "bold"), Text(f"[{first['id']}]", "dim"))
    cause = f"{group.cause}: {first['evidence']}" if first.get("evidence") else ""
    for line in filter(None, (cause, group.shapes, "; ".join(group.notes), *group.table_lines)):
        say(console, indent, words.printable(line, 1500))
    say(console, indent, Text(str(out / (first["repro"] or first["case"])), "dim"))


def show_findings(console: Console, summary: Record, out: Path) -> None:
    """Those that call for a look. The reports list the rest."""
    for section in sections(summary):
        if section.title in (Status.KNOWN, Status.NOT_RUN):
            continue
        say(console, Text(f"\n{section.count}:", "bold"))
        for group in section.rows:
            _show_group(console, group, out)
        if section.unexamined:
            rows = table("severity", "backend", "kind", "ops")
            for row in section.unexamined_rows():
                rows.add_row(*(words.printable(cell, 2000) for cell in row))
            say(console, f"\n{UNEXAMINED}")
            console.print(rows)
    if lines := changes(summary):
        say(console, "\n" + "\n".join(words.printable(line, 1500) for line in lines))


def show_result(console: Console, result: dict[str, Any]) -> None:
    notes = [text for key in ("symptom", "storage") if (text := result.get(key))]
    if undecided := result.get("undecided"):
        notes.append(f"not decided: {', '.join(undecided)}")
    line = f"{result['case']} on {result['backend']}" + (f": {'; '.join(notes)}" if notes else "")
    say(console, verdict_text(result["verdict"], 11), words.printable(line, 500))
