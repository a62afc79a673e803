"""Writing a run's findings into `known.toml`, and leaving the rest of the file as it was."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array, InlineTable, Table

from ulpfuzz.findings.known import Entry, Status, hardware_of, release_of
from ulpfuzz.findings.registry import free_name
from ulpfuzz.report import words
from ulpfuzz.report.summary import cause_of
from ulpfuzz.shrinking.features import triggers_named
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import load_case, to_line, to_text
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import rewrite_text

from . import corpus
from .knownfile import FORMAT, TABLE, entries_of
from .tomlfile import TomlFile, plain_key

_HEADER = (
    f"# Faults that ulpfuzz reports as known. See docs/nightly.md in ulpfuzz.\nformat = {FORMAT}\n"
)
_NO_REASON = "accepted without review"
_HEADROOM = 2
"""The same case on the same kernel gives the same error. This allows for another CPU's."""
_INLINE = 1000
"""A longer case goes into a file of its own."""

Record = Mapping[str, Any]
"""A finding, as `summary.json` has it."""


class KnownList:
    def __init__(self, path: Path, max_elements: int) -> None:
        self._path, self._max_elements = path, max_elements
        file = TomlFile.read(path) if path.exists() else TomlFile(path, _HEADER, {})
        entries = entries_of(file, max_elements)
        self._document, self._added = tomlkit.parse(file.text), ""
        tables: Any = self._document.get(TABLE, ())
        self._held: list[tuple[Entry, Table | InlineTable]] = list(
            zip(entries, tables, strict=True)
        )
        self._ids = {entry.id for entry, _ in self._held}

    def accept(
        self,
        run: Path,
        summary: Record,
        chosen: Sequence[Record],
        remarks: Mapping[str, str],
        by_id: bool,
    ) -> dict[str, str]:
        """What was done with each chosen finding.

        `remarks` are a reason and a url. They replace an entry's own only if it was chosen `by_id`.
        """
        amends = dict(remarks) if by_id else {}
        # The run has compared its findings with these entries, and with more than their triggers.
        consulted = {found["id"] for found in summary["findings"] if "reason" in found}
        done = {}
        for found in chosen:
            version = summary["backends"].get(found["backend"], {}).get("version", "")
            own = [(e, t) for e, t in self._held if e.id in consulted and _is_of(e, found)]
            if found["status"] in (Status.FIXED, Status.NOT_RUN) or not found.get("case"):
                case = None
            else:
                case = load_case(run / found["case"], max_elements=self._max_elements)
            if own:
                ((entry, table),) = own
                changes = self._changes(entry, found, case, version) | amends
                done[found["id"]] = "updated" if _update(table, changes) else "unchanged"
            elif case is None:
                done[found["id"]] = "unchanged"
            elif twin := self._twin(found, case, version, consulted):
                done[found["id"]] = "updated" if _update(twin, amends) else "unchanged"
            else:
                self._add(found, case, version, remarks)
                done[found["id"]] = "added"
        return done

    def _twin(
        self, found: Record, case: Case, version: str, skip: set[str]
    ) -> Table | InlineTable | None:
        triggers, cause = triggers_named(case, found["triggers"]), cause_of(found)
        for entry, table in self._held:
            named = entry.names((found["backend"], found["op"], found["output"]), triggers, cause)
            alike = named and entry.kind == found["kind"] and not entry.lapse(version)
            if alike and (entry.id not in skip or entry.case == case):
                return table
        return None

    def _changes(
        self, entry: Entry, found: Record, case: Case | None, version: str
    ) -> dict[str, Any]:
        if found["status"] == Status.FIXED:
            return {"fixed": True}
        if case is None or not Status(found["status"]).news:
            return {}
        changes = {"fixed": None, **self._facts(found, case, version)}
        if entry.versions and not replace(entry, fixed=False).lapse(version):
            del changes["versions"]  # The user may have chosen when the entry expires.
        return changes

    def _facts(self, found: Record, case: Case, version: str) -> dict[str, Any]:
        """The keys that describe the fault as it is now. None stands for no such key."""
        release = release_of(version)
        return {
            "kind": found["kind"],
            "triggers": found["triggers"],
            "versions": release and f">={release}",
            **{key: found.get(key) for key in ("cause", "subject", "severity")},
            **_ceilings(found, case),
            "kernels": found["kernels"] or None,
            "route": found["route"],
            "storage": found["storage"],
            "hardware": hardware_of(version) or None,
            "case": self._stored(found["id"], case),
        }

    def _stored(self, id: str, case: Case) -> str:
        text = to_line(case)
        if len(text) <= _INLINE:
            return text
        real = self._path.resolve()
        folder = real.with_name(f"{real.stem}-cases")
        path = corpus.write_beside(folder / f"{id}.json", to_text(case, folder=folder).encode())
        return f"{folder.name}/{path.name}"

    def _add(self, found: Record, case: Case, version: str, remarks: Mapping[str, str]) -> None:
        id = free_name(found["id"], self._ids)
        self._ids.add(id)
        inherited = {key: found[key] for key in ("reason", "url") if found.get(key)}
        values = {"id": id, "reason": _NO_REASON, **inherited, **remarks}
        values |= {key: found[key] for key in ("backend", "op", "output")}
        values |= self._facts(found, case, version)
        items = {key: _item(value) for key, value in values.items() if value is not None}
        tables: Any = self._document.get(TABLE)
        if tables == [] and "#" not in tables.as_string() + tables.trivia.comment:
            del self._document[TABLE]  # Tables are easier to read, and no comment is lost.
        if isinstance(self._document.get(TABLE), Array):  # TOML allows no [[known]] after it.
            (table := tomlkit.inline_table()).update(items)
            tables.add_line(table)
        else:
            symptom = words.printable(found["symptom"], 200)
            self._added += f"\n[[{TABLE}]]\n# {symptom}\n{tomlkit.dumps(items)}"

    def save(self) -> None:
        """Writes only a list that a run can read."""
        text = tomlkit.dumps(self._document)
        text += "\n" * (not text.endswith("\n")) + self._added
        try:
            entries_of(TomlFile.parse(self._path, text), self._max_elements)
        except UsageError as error:
            problem = f"left as it was, since it would no longer open: {error}"
            raise UsageError(f"{self._path}: {problem}") from None
        rewrite_text(self._path, text)


def _is_of(entry: Entry, found: Record) -> bool:
    """The run may have had another list, in which this id stands for another fault."""
    own = entry.id, entry.backend.lower(), entry.op, entry.output
    return own == (found["id"], found["backend"].lower(), found["op"], found["output"])


def _item(value: Any) -> Any:
    """tomlkit writes escapes of TOML 1.1, which tomllib refuses. Those of JSON are in TOML 1.0."""
    if not isinstance(value, str):
        return value
    if '"' in value and "'" not in value and value.isprintable():
        return tomlkit.string(value, literal=True)
    return tomlkit.value(json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f"))


def _ceilings(found: Record, case: Case) -> dict[str, float | None]:
    def above(error: float) -> float:
        return float(f"{error * _HEADROOM:.2g}") if case.repeats == 1 else math.inf

    exact, actual = (float(found.get(key, math.nan)) for key in ("expected", "actual"))
    if found.get("near_zero") or (exact == 0 and math.isfinite(actual)):
        return {"max_ulp": None, "max_error": above(abs(actual - exact))}
    return {"max_ulp": above(max(float(found.get("error_ulps", math.inf)), 1)), "max_error": None}


def _update(table: Table | InlineTable, changes: Mapping[str, Any]) -> bool:
    """Whether anything changed. A key keeps its spelling, its place and its comment."""
    spelt, before = {plain_key(key): key for key in table}, table.as_string()
    for key, value in changes.items():
        name = spelt.get(key, key)
        if value is None and name in table:
            removed: Any = table.item(name)
            del table[name]
            if remark := removed.trivia.comment.removeprefix("#").strip():
                table.add(tomlkit.comment(remark))
        elif table.get(name) != value:
            table[name] = _item(value)
    return table.as_string() != before
