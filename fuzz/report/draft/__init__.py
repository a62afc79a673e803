"""`issue.md`: a finding in the form that its project's tracker asks for. A person files it."""

import re
from collections.abc import Callable, Sequence

from ulpfuzz.checking import Outcome
from ulpfuzz.findings.finding import Finding
from ulpfuzz.importers.problems import Unrepresentable
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.tensor import Tensor

from ..markdown import escaped, fenced
from . import wording
from .trackers import (
    DRIVER,
    EXPECTED,
    FACTS,
    OUTPUT,
    SCRIPT,
    SUMMARY,
    Tracker,
    trackers_of,
)

NAMES = ("issue.md", "issue-onednn.md")
_MOST_LINES = 79
"""Apart from the fields on the environment."""
_MOST_CHARACTERS = 4000
"""Of a script. Nobody reads a longer one."""
_SEEN = "- Seen on "
_SUBJECT = re.compile(r"Finding: (.+), (\w+) -->$", re.MULTILINE)


def _script(finding: Finding, inline: bool) -> str:
    files = finding.files or {}
    text = finding.script.text if finding.script else str(files.get("repro.py", ""))
    data = [name for name in files if name.endswith(".npy") and not finding.script]
    if inline and len(text) <= _MOST_CHARACTERS and not data and "b64decode" not in text:
        return fenced(text, "python")
    needs = f" It loads {escaped(', '.join(data))}." * bool(data)
    return f"The attached `repro.py` shows it. It is too long to paste here.{needs}"


def _output(finding: Finding, inline: bool) -> str:
    """Only what the script above was seen to print."""
    printed = finding.script.printed if finding.script and inline else finding.printed
    if not printed:
        return "(Run the script, and paste its output here.)"
    printed = re.sub(r'File "[^"\n]*/site-packages/', 'File ".../site-packages/', printed)
    lines = (line[:4000] for line in printed.strip().split("\n") if line.strip(" ^~"))
    return fenced("\n".join("".join(filter(str.isprintable, line)) for line in lines))


def _driver(finding: Finding, driver: Callable[[Case], str]) -> str:
    case = finding.case
    log = [f"oneDNN's log: `{line}`" for line in finding.log[:1]]
    dense = {k: Tensor(t.dtype, t.shape, t.data) for k, t in case.tensors.items()}
    for problem, what in ((case, "problem"), (case.with_tensors(dense), "shapes, but contiguous,")):
        try:
            line = f"The same {what} on the driver's own values (not run): `{driver(problem)}`"
            break
        except Unrepresentable as error:
            line = f"There is no driver line for it: {escaped(error)}."
    return "\n\n".join([line, *log])


def _draft(finding: Finding, others: Sequence[str], tracker: Tracker, inline: bool = True) -> str:
    facts = [f"- {fact}" for fact in wording.facts(finding, others)]
    parts = {
        SUMMARY: wording.summary(finding),
        SCRIPT: _script(finding, inline),
        OUTPUT: _output(finding, inline),
        EXPECTED: wording.expected(finding),
        FACTS: "\n".join([*facts, f"{_SEEN}{escaped(finding.version)}."]),
        DRIVER: _driver(finding, tracker.driver) if tracker.driver else "",
    }
    advice = f"A draft for {tracker.name}. Run it, and look for duplicates first. {tracker.advice}"
    subject = f"Finding: {escaped(finding.backend)}, {finding.output}"
    blocks = [f"# {tracker.prefix}{wording.title(finding)}\n<!-- {advice.strip()} {subject} -->"]
    length = 2
    for heading, content in tracker.fields.items():
        if callable(content):
            blocks.append(f"### {heading}\n{content(finding)}")
        else:
            blocks.append(f"### {heading}\n" + "\n\n".join(filter(None, map(parts.get, content))))
            length += blocks[-1].count("\n") + 2
    # A traceback is never cut, and a short script is worth more than the limit.
    statements = sum(map(bool, parts[SCRIPT].split("\n")))
    if length > _MOST_LINES and inline and statements > _MOST_LINES // 2:
        return _draft(finding, others, tracker, inline=False)
    return "\n\n".join(blocks) + "\n"


def drafts(finding: Finding, others: Sequence[str] = ()) -> dict[str, str]:
    """By file name. `others` are the other ops of its group."""
    trackers = trackers_of(finding)
    return {name: _draft(finding, others, own) for name, own in zip(NAMES, trackers, strict=False)}


def with_version(text: str, backend: str, version: str, outcomes: Sequence[Outcome]) -> str:
    """A draft that also says how its case fares on this version, if it is about this backend."""
    subject, name = _SUBJECT.search(text), escaped(version)
    seen = re.search(rf"^{_SEEN}.*$", text, re.MULTILINE)
    if not (subject and seen) or subject[1] != escaped(backend) or f" on {name}." in seen[0]:
        return text
    verdicts = {outcome.of(subject[2]).verdict for outcome in outcomes}
    if any(verdict.reported for verdict in verdicts):
        news = f"It still fails on {name}."
    elif Verdict.PASS in verdicts:
        news = f"It passes on {name}."
    else:
        return text
    return f"{text[: seen.end()]} {news}{text[seen.end() :]}"
