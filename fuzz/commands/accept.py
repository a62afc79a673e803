"""`ulpfuzz accept`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ulpfuzz.files.accepting import KnownList
from ulpfuzz.files.folder import read_summary
from ulpfuzz.files.knownfile import SHIPPED
from ulpfuzz.files.locking import exclusive
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.causes import HIGH
from ulpfuzz.findings.known import Scope, Status
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import terminal, words
from ulpfuzz.report.summary import Record
from ulpfuzz.strategies.errors import UsageError, shown, unknown

from .harness import CLEAN


def _mild_sort(row: Record) -> tuple[object, ...] | None:
    """What a new finding that is not `high` shares with others for which one entry will do."""
    if row["status"] != Status.NEW or "reason" in row or row.get("severity", HIGH) == HIGH:
        return None
    own = row["backend"], row["severity"], bool(row.get("base_fails")), row.get("covers")
    if row.get("covers") == Scope.KERNEL and row["cause"]:
        return *own, row["cause"], row.get("subject"), row["kind"] == Verdict.ADVISORY
    return own if row.get("covers") == Scope.CASE else None


def _chosen(findings: Sequence[Record], ids: Sequence[str] | None) -> Iterator[list[Record]]:
    """The rows for each entry, of which the first is its example.

    With ids, those are the groups that the reports show. Otherwise they are all that has changed.
    """
    groups: defaultdict[str, list[Record]] = defaultdict(list)
    for finding in findings:
        groups[finding.get("group", finding["id"])].append(finding)
    parts: defaultdict[object, list[Record]] = defaultdict(list)
    for name, rows in groups.items():
        if ids and not any(row["id"] in ids for row in rows):
            continue
        sorts = {None} if ids else set(map(_mild_sort, rows))
        shared = sorts.pop() if len(sorts) == 1 else None
        # Each entry that the run has consulted is raised by itself. So is each row of an earlier
        # release, whose groups were not one fault each.
        for row in rows:
            whole = row.get("covers") in (Scope.KERNEL, Scope.TRAIT)
            parts[shared or (name, row.get("entry") if whole else row["id"])].append(row)
    for part in parts.values():
        if ids or part[0]["status"] in (Status.NEW, Status.WORSE, Status.FIXED):
            yield part


def accept(
    settings: Settings, run: str, ids: Sequence[str] | None, reason: str | None, url: str | None
) -> int:
    files = [name for name in settings.known if name != SHIPPED]
    if not files:
        raise UsageError("--known: missing; name the file to write to, such as known.toml")
    if reason is not None and not reason.strip():
        raise UsageError("--reason: found no text")
    remarks = {key: text for key, text in (("reason", reason), ("url", url)) if text}
    for key, text in remarks.items():
        if text.encode(errors="replace").decode() != text:
            raise UsageError(f"--{key}: found {shown(text)}; expected text in UTF-8")
    summary, folder = read_summary(Path(run)), Path(run) if Path(run).is_dir() else Path(run).parent
    findings = {finding["id"]: finding for finding in summary["findings"]}
    for id in ids or ():
        if id not in findings:
            raise UsageError(f"{run}: {unknown('finding', id, findings)}")
    with exclusive(path := Path(files[-1])):
        known = KnownList(path, settings.max_elements)
        done = {
            rows[0]["id"]: known.accept(folder, summary, rows, remarks, amend=bool(ids))
            for rows in _chosen(list(findings.values()), ids)
        }
        known.save()
    console = terminal.make_console()
    for id, what in done.items():
        if what != "unchanged":
            terminal.say(
                console, words.printable(f"{what} {id}: {words.recorded_headline(findings[id])}")
            )
    counts = ", ".join(f"{count} {what}" for what, count in Counter(done.values()).items())
    terminal.say(console, f"{files[-1]}: {counts or 'nothing to accept'}")
    return CLEAN
