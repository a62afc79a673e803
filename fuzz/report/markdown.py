"""The Markdown summary for a CI page, and the quoting that keeps other people's text as text."""

import re
from collections.abc import Iterable, Sequence

from ulpfuzz.findings.known import Status

from . import words
from .summary import Record, fails, statuses

_MOST_ROWS = 200
"""Of one status. GitHub drops a job summary of more than 1 MiB."""
_MARKUP = re.compile(r"[\\`*|#~$]|(?<=\])[(:]|(?<![^\W_])_|_(?![^\W_])")
"""Brackets are common in shapes, and make no link without what follows them."""
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;"}
"""The last keeps a message from notifying someone."""


def escaped(text: object) -> str:
    line = _MARKUP.sub(r"\\\g<0>", words.printable(str(text), 500))
    return re.sub("[<>&@]", lambda found: _ENTITIES[found[0]], line)


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(escaped, header), ["---"] * len(header), *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _section(status: Status, findings: Sequence[Record]) -> list[str]:
    rows = [
        (f["kind"], words.recorded_headline(f), "; ".join(words.recorded_notes(f)), f["id"])
        for f in findings[:_MOST_ROWS]
    ]
    body = [table(("Kind", "Finding", "Notes", "Id"), rows)]
    if len(findings) > _MOST_ROWS:
        body.append(f"summary.json has the other {len(findings) - _MOST_ROWS}.")
    title = f"{status.capitalize()} ({len(findings)})"
    if status in (Status.KNOWN, Status.NOT_RUN):
        return [f"<details><summary>{title}</summary>", *body, "</details>"]
    return [f"## {title}", *body]


def verdict(summary: Record) -> str:
    if count := sum(fails(summary, finding) for finding in summary["findings"]):
        return f"{words.count(count, 'finding')} to look at"
    return "nothing new that fails the build" if summary["complete"] else "incomplete"


def overview(summary: Record) -> str:
    covered = (
        f"{words.count(summary['cases'], 'case')} in {words.count(summary['configs'], 'config')}"
    )
    seed = "" if summary["seed"] is None else f", seed {summary['seed']}"
    return f"{covered}{seed}: {statuses(summary)}." + " The run is incomplete." * (
        not summary["complete"]
    )


def markdown(summary: Record) -> str:
    parts = [f"# ulpfuzz: {verdict(summary)}", overview(summary)]
    for status in Status:
        if findings := [f for f in summary["findings"] if f["status"] == status]:
            parts += _section(status, findings)
    counts = ("compared", "undecided", "unsupported")
    rows = [
        (name, backend["version"], *(f"{backend[key]:,}" for key in counts))
        for name, backend in summary["backends"].items()
    ]
    parts += ["## Backends", table(("Backend", "Version", *map(str.capitalize, counts)), rows)]
    return "\n\n".join(parts) + "\n"
