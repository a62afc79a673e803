"""`ulpfuzz accept`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ulpfuzz.files.accepting import KnownList
from ulpfuzz.files.folder import read_summary
from ulpfuzz.files.knownfile import SHIPPED
from ulpfuzz.files.locking import exclusive
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.known import Status
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.errors import UsageError, shown, unknown

from .harness import CLEAN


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
    changed = (Status.NEW, Status.WORSE, Status.FIXED)
    chosen = dict.fromkeys(ids or (id for id, f in findings.items() if f["status"] in changed))
    with exclusive(path := Path(files[-1])):
        known = KnownList(path, settings.max_elements)
        done = known.accept(folder, summary, [findings[id] for id in chosen], remarks, bool(ids))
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
