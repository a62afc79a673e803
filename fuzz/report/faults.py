"""The page of known faults: the entries that share a reason are one cause."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence

from ulpfuzz.findings.known import Entry
from ulpfuzz.oracle.verdict import KINDS
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import short_numbers

from . import words
from .markdown import escaped

_LISTED = 8


def causes(entries: Sequence[Entry]) -> list[list[Entry]]:
    """From the gravest, each with its smallest case of that kind first."""

    def order(entry: Entry) -> tuple[int, float, str]:
        return entry.kind.rank, entry.case.size if entry.case else math.inf, entry.id

    groups: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=order):
        groups[entry.reason].append(entry)
    return sorted(groups.values(), key=lambda own: (own[0].kind.rank, own[0].backend, own[0].op))


def _spelt_out(case: Case) -> str:
    parts = []
    for name, tensor in case.tensors.items():
        values = json.dumps(short_numbers(tensor.array)) if tensor.size <= _LISTED else ""
        parts.append(f"{name} {words.tensor(tensor)}{f' = {values}' if values else ''}")
    return f"`{words.call(case)}` on {escaped('; '.join(parts))}"


def _cause(own: Sequence[Entry]) -> str:
    first = own[0]
    backends = dict.fromkeys(f"{entry.backend} {entry.versions}" for entry in own)
    lines = [
        f"- **{escaped(first.reason)}** ({escaped(', '.join(backends))})",
        f"  In {', '.join(sorted({f'`{entry.op}`' for entry in own}))}.",
    ]
    if first.case:
        lines.append(f"  Smallest: {_spelt_out(first.case)}.")
    lines.append(f"  `ulpfuzz replay {first.id} --backends {first.backend}`")
    return "\n".join(lines)


def document(entries: Sequence[Entry]) -> str:
    found = causes(entries)
    parts = [
        "# Faults in the pinned frameworks",
        "`make docs` generates this page from `corpus/known.toml`."
        f" Its {len(entries)} entries have {len(found)} causes. The causes are model-labelled: a"
        " model read each case and its triggers, and named the likely cause from what the kernel"
        " does, without reading its source. None has been confirmed upstream. They were seen on"
        " two AVX-512 CPUs, one with bfloat16 instructions, so some do not show on every machine.",
    ]
    for kind in KINDS:
        if own := [cause for cause in found if cause[0].kind == kind]:
            parts += [f"## {kind.capitalize()} ({len(own)})", "\n".join(map(_cause, own))]
    return "\n\n".join(parts) + "\n"
