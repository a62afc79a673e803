"""A summary's findings as people read them: in groups, each of which one fix would mend."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.findings.known import Scope, Status
from ulpfuzz.strategies.dtypes import DTYPES

from . import words
from .summary import Record, fails

NEWS, INHERITED = "to look at", "in which the base fails too"
_NAMED = 8
UNEXAMINED = (
    "There was no time to examine these failures, so they are neither confirmed nor shrunk."
    " A longer run, the next run with the same history, or `ulpfuzz shrink ID` examines them."
)


@dataclass(frozen=True)
class Group:
    findings: Sequence[Record]
    """From the gravest."""

    @property
    def first(self) -> Record:
        return self.findings[0]

    @property
    def severity(self) -> Severity:
        return Severity(self.first["severity"])

    @property
    def cause(self) -> str:
        return str(self.first["cause"] or "no cause found")

    @property
    def shapes(self) -> str:
        return "; ".join(f"{name} {own}" for name, own in self.first.get("inputs", {}).items())

    @property
    def notes(self) -> list[str]:
        notes = words.recorded_notes(self.first)
        others = [finding["id"] for finding in self.findings[1:]]
        if others and not self.table:
            more = f" and {len(others) - _NAMED} more" if len(others) > _NAMED else ""
            notes.append(f"the same fix: {', '.join(others[:_NAMED])}{more}")
        return notes

    @property
    def table(self) -> dict[str, list[Record]]:
        """Of a trait that shows in several places: its findings by dtype."""
        if len(self.findings) == 1 or self.first.get("covers") != Scope.TRAIT:
            return {}
        rows = sorted(self.findings, key=lambda finding: finding["op"])
        table = {name: [row for row in rows if name in row["dtypes"]] for name in DTYPES}
        return {name: own for name, own in table.items() if own}

    @property
    def table_lines(self) -> list[str]:
        return [f"{dtype}: {_ops(rows)}" for dtype, rows in self.table.items()]


def is_bare(finding: Record) -> bool:
    """Whether there was no time even to find its cause."""
    return not (finding.get("examined", True) or finding["cause"])


def _ops(findings: Sequence[Record]) -> str:
    return ", ".join(sorted({finding["op"] for finding in findings}))


@dataclass(frozen=True)
class Section:
    """The news, or the groups of one other status."""

    title: str
    groups: Sequence[Group]

    @property
    def news(self) -> bool:
        return self.title in (NEWS, INHERITED)

    @property
    def rows(self) -> list[Group]:
        return [group for group in self.groups if not is_bare(group.first)]

    @property
    def unexamined(self) -> dict[tuple[str, str, str], list[Record]]:
        """The findings of the other groups, by severity, backend and kind."""
        found = defaultdict(list)
        for finding in (own for group in self.groups for own in group.findings):
            if is_bare(finding):
                found[finding["severity"], finding["backend"], finding["kind"]].append(finding)
        return found

    def unexamined_rows(self) -> list[list[str]]:
        return [[*key, _ops(findings)] for key, findings in self.unexamined.items()]

    @property
    def count(self) -> str:
        """Such as "3 groups to look at (1 high, 2 low; 1 not examined)"."""
        text = f"{words.count(len(self.groups), 'group')} {self.title}"
        counts = Counter(group.severity for group in self.rows)
        parts = [", ".join(f"{counts[grade]} {grade}" for grade in Severity if counts[grade])]
        if left := len(self.groups) - len(self.rows):
            parts.append(f"{left} not examined")
        return f"{text} ({'; '.join(filter(None, parts))})" if self.news else text


def sections(summary: Record) -> list[Section]:
    """In the summary's own order, which has the gravest first."""
    found: defaultdict[str, defaultdict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for finding in summary["findings"]:
        title = NEWS if Status(finding["status"]).news else finding["status"]
        title = INHERITED if title == NEWS and finding.get("base_fails") else title
        found[title][finding.get("group", finding["id"])].append(finding)
    return [Section(title, [*map(Group, own.values())]) for title, own in found.items()]


def changes(summary: Record) -> list[str]:
    """What differs from the earlier runs of its history, as sentences."""
    history = summary.get("history")
    if not history or len(history["runs"]) == 1:
        return []
    lines = [
        f"{name} has changed from {own['old']} to {own['new']}."
        for name, own in history["versions"].items()
    ]
    for key, label in (
        ("new", "First seen in this run"),
        ("returned", "Came back"),
        ("gone", "Gone"),
    ):
        names = history[key]
        more = f"; and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        lines += [f"{label}: {'; '.join(names[:_NAMED])}{more}."] if names else []
    return lines or ["No fault has come or gone since the last run."]


def verdict(summary: Record) -> str:
    if any(fails(summary, finding) for finding in summary["findings"]):
        return sections(summary)[0].count
    return "nothing new that fails the build" if summary["complete"] else "incomplete"


def overview(summary: Record) -> str:
    cases, configs = (
        words.count(summary["cases"], "case"),
        words.count(summary["configs"], "config"),
    )
    seed = "" if summary["seed"] is None else f", seed {summary['seed']}"
    found = ", ".join(section.count for section in sections(summary)) or "no findings"
    return f"{cases} in {configs}{seed}: {found}." + " The run is incomplete." * (
        not summary["complete"]
    )


def advice(summary: Record) -> str:
    """What to do about news that is no news to the list which ships with ulpfuzz."""
    if any(f.get("shipped") and Status(f["status"]).news for f in summary["findings"]):
        return "ulpfuzz's own list knows some of these. `--known shipped` accepts those."
    return ""
