"""A summary's findings as people read them: in groups, each of which one fix would mend."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.findings.known import Status
from ulpfuzz.strategies.dtypes import DTYPES

from . import words
from .summary import Record, fails

NEWS = "to look at"
_FOLDED_FROM = 6
"""Fewer low findings than this are shown in full."""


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
        if others := [finding["id"] for finding in self.findings[1:]]:
            more = f" and {len(others) - 8} more" * (len(others) > 8)
            notes.append(f"the same fix: {', '.join(others[:8])}{more}")
        return notes

    def ops(self, dtype: str) -> list[str]:
        return sorted({finding["op"] for finding in self.findings if finding["dtype"] == dtype})


@dataclass(frozen=True)
class Section:
    """The news, or the groups of one other status."""

    title: str
    rows: Sequence[Group]
    folded: Sequence[Group]
    """The low ones, where they are many. They share one table of ops by dtype."""

    @property
    def groups(self) -> list[Group]:
        return [*self.rows, *self.folded]

    @property
    def dtypes(self) -> list[str]:
        return [dtype for dtype in DTYPES if any(group.ops(dtype) for group in self.folded)]

    @property
    def count(self) -> str:
        """Such as "3 groups to look at (1 high, 2 low)"."""
        counts = Counter(group.severity for group in self.groups)
        grades = ", ".join(f"{counts[grade]} {grade}" for grade in Severity if counts[grade])
        return f"{words.count(len(self.groups), 'group')} {self.title}" + f" ({grades})" * (
            self.title == NEWS
        )

    def folded_rows(self) -> list[list[str]]:
        """Each is a backend, a cause, and the ops in each of `dtypes`."""
        return [
            [group.first["backend"], group.cause, *(", ".join(group.ops(d)) for d in self.dtypes)]
            for group in self.folded
        ]


def sections(summary: Record) -> list[Section]:
    """In the summary's own order, which has the gravest first."""
    found: defaultdict[str, defaultdict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for finding in summary["findings"]:
        title = NEWS if Status(finding["status"]).news else finding["status"]
        found[title][finding.get("group", finding["id"])].append(finding)
    result = []
    for title, own in found.items():
        groups = [Group(findings) for findings in own.values()]
        low = [
            group for group in groups if group.severity == Severity.LOW and group.first.get("repro")
        ]
        folded = low if sum(len(group.findings) for group in low) >= _FOLDED_FROM else []
        result.append(Section(title, [group for group in groups if group not in folded], folded))
    return result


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
