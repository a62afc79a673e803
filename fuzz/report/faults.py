"""The page of known faults: the entries that share a reason are one fault."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence

from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.findings.known import Entry
from ulpfuzz.findings.severity import by_kind
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.tensorfile import short_numbers

from . import words
from .markdown import escaped

_LISTED = 8


def _severity(entry: Entry) -> Severity:
    return Severity(entry.severity or by_kind(entry.kind))


def faults(entries: Sequence[Entry]) -> list[list[Entry]]:
    """From the gravest, each with the smallest of its gravest cases first."""

    def harm(entry: Entry) -> tuple[int, int]:
        return _severity(entry).rank, entry.kind.rank

    groups: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(
        entries, key=lambda e: (harm(e), e.case.size if e.case else math.inf, e.id)
    ):
        groups[entry.reason].append(entry)
    return sorted(groups.values(), key=lambda own: (harm(own[0]), own[0].backend, own[0].op))


def _spelt_out(case: Case) -> str:
    parts = []
    for name, tensor in case.tensors.items():
        values = json.dumps(short_numbers(tensor.array)) if tensor.size <= _LISTED else ""
        parts.append(f"{name} {words.tensor(tensor)}{f' = {values}' if values else ''}")
    return f"`{words.call(case)}` on {escaped('; '.join(parts))}"


def _fault(own: Sequence[Entry]) -> str:
    first = own[0]
    backends = dict.fromkeys(f"{entry.backend} {entry.versions}" for entry in own)
    causes = ", ".join(dict.fromkeys(f"`{entry.cause}`" for entry in own if entry.cause))
    lines = [
        f"- **{escaped(first.reason)}** ({first.kind}; {escaped(', '.join(backends))})",
        f"  In {', '.join(sorted({f'`{op}`' for entry in own for op in (entry.op, *entry.ops)}))}."
        + f" Cause: {causes}." * bool(causes),
    ]
    if first.case:
        lines.append(f"  Smallest: {_spelt_out(first.case)}.")
    lines += [f"  Upstream: <{url}>" for url in dict.fromkeys(entry.url for entry in own) if url]
    lines.append(f"  `ulpfuzz replay {first.id} --backends {first.backend}`")
    return "\n".join(lines)


def document(entries: Sequence[Entry]) -> str:
    found = faults(entries)
    parts = [
        "# Faults in the pinned frameworks",
        "`make docs` generates this page from `corpus/known.toml`."
        f" Its {len(entries)} entries are {len(found)} faults, listed by the"
        " [severity](verdicts.md#severity) of the gravest entry. A cause is the result of an"
        " [experiment](causes.md). The sentence in bold is model-labelled: a model read each case"
        " and its triggers, and not the kernel's source. A link goes to a thread upstream that the"
        " model has read, and takes for the same fault. We have filed none of them. They were seen"
        " on CPUs from AVX2 to AMX, so some do not show on every machine.",
    ]
    for grade in Severity:
        if own := [fault for fault in found if _severity(fault[0]) == grade]:
            parts += [f"## {grade.capitalize()} ({len(own)})", "\n".join(map(_fault, own))]
    return "\n\n".join(parts) + "\n"
