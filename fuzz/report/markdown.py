"""The Markdown summary for a CI page, and the quoting that keeps other people's text as text."""

import re
from collections.abc import Iterable, Sequence

from ulpfuzz.findings.known import Status

from . import words
from .groups import UNEXAMINED, Section, advice, changes, overview, sections, verdict
from .summary import Record

_MOST_ROWS = 200
"""Of one status. GitHub drops a job summary of more than 1 MiB."""
_MARKUP = re.compile(r"[\\`*|#~$]|(?<=\])[(:]|(?<![^\W_])_|_(?![^\W_])")
"""Brackets are common in shapes, and make no link without what follows them."""
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;"}
"""The last keeps a message from notifying someone."""


def escaped(text: object) -> str:
    line = _MARKUP.sub(r"\\\g<0>", words.printable(str(text), 2000))
    return re.sub("[<>&@]", lambda found: _ENTITIES[found[0]], line)


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(escaped, header), ["---"] * len(header), *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _section(section: Section) -> list[str]:
    rows = [
        (
            group.severity,
            group.first["id"],
            f"{group.first['kind']}: {words.recorded_headline(group.first)}",
            ": ".join(filter(None, (group.cause, group.first.get("evidence")))),
            group.shapes,
            "; ".join((*group.notes, *group.table_lines)),
        )
        for group in section.rows[:_MOST_ROWS]
    ]
    body = [table(("Severity", "Id", "Finding", "Cause", "Inputs", "Notes"), rows)] * bool(rows)
    if len(section.rows) > _MOST_ROWS:
        body.append(f"summary.json has the other {len(section.rows) - _MOST_ROWS}.")
    if section.unexamined:
        body += [
            UNEXAMINED,
            table(("Severity", "Backend", "Kind", "Ops"), section.unexamined_rows()),
        ]
    if section.title in (Status.KNOWN, Status.NOT_RUN):
        return [f"<details><summary>{section.count}</summary>", *body, "</details>"]
    return [f"## {section.count}", *body]


def markdown(summary: Record) -> str:
    parts = [f"# ulpfuzz: {verdict(summary)}", overview(summary), *filter(None, [advice(summary)])]
    parts += [f"- {escaped(line)}" for line in (*summary.get("gaps", ()), *changes(summary))]
    for section in sections(summary):
        parts += _section(section)
    counts = ("compared", "undecided", "unsupported")
    rows = [
        (name, backend["version"], *(f"{backend[key]:,}" for key in counts))
        for name, backend in summary["backends"].items()
    ]
    parts += ["## Backends", table(("Backend", "Version", *map(str.capitalize, counts)), rows)]
    return "\n\n".join(parts) + "\n"
