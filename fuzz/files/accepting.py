"""Writing a run's findings into `known.toml`, and leaving the rest of the file as it was."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array, InlineTable, Table

from ulpfuzz.campaign.results import free_name
from ulpfuzz.findings.identity import message_of, nature
from ulpfuzz.findings.known import Entry, Scope, Status, fingerprint, hardware_of, release_of
from ulpfuzz.report import words
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import load_case, to_line, to_text
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import rewrite_text

from . import corpus
from .knownfile import FORMAT, TABLE, entries_of
from .tomlfile import TomlFile, plain_key

_HEADER = f"# Faults that ulpfuzz reports as known.\nformat = {FORMAT}\n"
_NO_REASON = "accepted without review"
_HEADROOM = 2
"""The same case on the same kernel gives the same error. This allows for another CPU's."""
_FAR, _FAR_MORE_OFTEN, _FEWEST_HITS = 8, 4, 4
"""How much smaller, wider or commoner a failure must be to be worse than those that were seen."""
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
        rows: Sequence[Record],
        remarks: Mapping[str, str],
        amend: bool,
    ) -> str:
        """Make one entry cover these rows. Returns what was done.

        `remarks` are a reason and a url. They replace an entry's own only if `amend` is set, as
        it is when the user has named the findings.
        """
        lead, amends = rows[0], dict(remarks) if amend else {}
        version = summary["backends"].get(lead["backend"], {}).get("version", "")
        # The run has compared its findings with this entry, and with more than its keys.
        own = next(((e, t) for e, t in self._held if _has_covered(e, lead)), None)
        if not Status(lead["status"]).news and (own or not lead.get("repro")):
            fixed = {"fixed": True} if lead["status"] == Status.FIXED else {}
            return "updated" if own and _update(own[1], fixed | amends) else "unchanged"
        case = load_case(run / lead["case"], max_elements=self._max_elements)
        facts = _facts(rows, case, version)
        # Whoever names a finding accepts that one, and not what other backends do on its case.
        facts["also_fails"] = None if amend else self._also_failing(run, rows) or None
        if own:
            entry, table = own
            facts = _widened(entry, facts, version) | {"case": self._stored(lead["id"], case)}
            return "updated" if _update(table, facts | amends) else "unchanged"
        consulted = {
            found.get("entry", found["id"]) for found in summary["findings"] if "reason" in found
        }
        for entry, table in self._held:
            twin = _is_twin(entry, lead, facts, case) and not entry.lapse(version)
            twin = twin and _has_all(entry, rows, facts)
            if twin and (entry.id not in consulted or entry.case == case):
                return "updated" if _update(table, amends) else "unchanged"
        self._add(lead, facts | {"case": self._stored(lead["id"], case)}, remarks)
        return "added"

    def _also_failing(self, run: Path, rows: Sequence[Record]) -> list[str]:
        """Without these, replaying the accepted cases on every backend would bring news."""
        found = []
        for row in rows:
            failures = [
                *row.get("also_fails", ()),
                *(f"untried {n}" for n in row.get("untried", ())),
            ]
            if row is not rows[0] and row.get("covers") == Scope.CASE:
                failures.append(f"{row['backend']} {row['output']} {row['kind']}")
            if failures:
                case = load_case(run / row["case"], max_elements=self._max_elements)
                found += [f"{fingerprint(case)} {failure}" for failure in failures]
        return found

    def _stored(self, id: str, case: Case) -> str:
        text = to_line(case)
        if len(text) <= _INLINE:
            return text
        real = self._path.resolve()
        folder = real.with_name(f"{real.stem}-cases")
        path = corpus.write_beside(folder / f"{id}.json", to_text(case, folder=folder).encode())
        return f"{folder.name}/{path.name}"

    def _add(self, found: Record, facts: Record, remarks: Mapping[str, str]) -> None:
        id = free_name(found["id"], self._ids)
        self._ids.add(id)
        inherited = {key: found[key] for key in ("reason", "url") if found.get(key)}
        values = {"id": id, "reason": _NO_REASON, **inherited, **remarks}
        values |= {"backend": found["backend"], **facts}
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


def _has_covered(entry: Entry, found: Record) -> bool:
    """The run may have had another list, in which this id stands for another fault."""
    named = "reason" in found and entry.id == found.get("entry", found["id"])
    # A trait that has done great harm in one kernel is a fault of its own there.
    harms = entry.covers == Scope.TRAIT and found.get("covers", Scope.TRAIT) != Scope.TRAIT
    return named and not harms and entry.reaches(found["backend"], found["op"], found["output"])


def _is_twin(entry: Entry, found: Record, facts: Record, case: Case) -> bool:
    """Whether an entry that the run did not have says the same."""
    if (entry.covers, entry.base_fails) != (
        facts["covers"] or Scope.OUTPUT,
        bool(facts["base_fails"]),
    ):
        return False
    if entry.covers == Scope.CASE:
        return (entry.backend, entry.case, entry.output) == (
            found["backend"],
            case,
            found["output"],
        )
    keys = "kind", "message", "triggers", "cause", "subject"
    own = nature(*(getattr(entry, key) for key in keys))
    alike = own == nature(facts["kind"], facts["message"] or "", *(facts[key] for key in keys[2:]))
    alike &= entry.covers == Scope.TRAIT or entry.kind == found["kind"]
    return alike and entry.reaches(found["backend"], found["op"], found["output"])


def _has_all(twin: Entry, rows: Sequence[Record], facts: Record) -> bool:
    """Whether it covers the further rows too."""
    if twin.covers == Scope.CASE:
        return len(rows) == 1 or set(facts["also_fails"] or ()) <= set(twin.also_fails)
    return all(twin.reaches(row["backend"], row["op"]) for row in rows)


def _facts(rows: Sequence[Record], case: Case, version: str) -> dict[str, Any]:
    """The keys that describe a group's fault as it is now. None stands for no such key."""
    lead, release = rows[0], release_of(version)
    trait = lead.get("covers") == Scope.TRAIT
    several = lead.get("covers") == Scope.KERNEL and len({row["group"] for row in rows}) > 1
    ops = {row["op"] for row in rows if several or (trait and "+" not in row["op"])}
    return {
        **{key: lead.get(key) for key in ("op", "output", "covers", "kind", "triggers")},
        "versions": release and f">={release}",
        **{key: lead.get(key) for key in ("cause", "subject", "severity")},
        "message": message_of(lead["kind"], lead.get("problem", "")) or None,
        "ops": sorted(ops) if ops or trait else None,
        "spoils": sorted({cell for row in rows for cell in row.get("spoils", ())}) or None,
        **_ceilings(lead, case),
        **dict.fromkeys(("min_size", "max_failing", "max_share", "max_rate")),
        **({} if trait else _limits(rows)),
        "base_fails": lead.get("base_fails") or None,
        "kernels": lead["kernels"] or None,
        "route": lead["route"],
        "storage": lead["storage"],
        "hardware": hardware_of(version) or None,
    }


def _limits(rows: Sequence[Record]) -> dict[str, float]:
    """Where the fault was seen to end. Each limit is left out if the run cannot say."""
    lead, limits = rows[0], {}
    # A narrow sum's example is made long on purpose.
    small = all(row["shrunk"] and "size" in row["triggers"] for row in rows)
    if small and lead.get("cause") != "narrow_accumulator":
        limits["min_size"] = min(row["elements"] for row in rows) // _FAR
    by_value = any(key.startswith(("values", "non-finite")) for key in lead["triggers"])
    if (
        sum(row["hits"] for row in rows) >= _FEWEST_HITS
        and lead.get("most_failing")
        and not by_value
    ):
        share = _FAR * max(row["most_share"] for row in rows)
        failing = _FAR * max(row["most_failing"] for row in rows)
        limits |= {"max_failing": failing, "max_share": float(f"{share:.2g}")} if share < 1 else {}
    if (drawn := lead.get("drawn")) and drawn["configs"]:
        rate = _FAR_MORE_OFTEN * (drawn["failing"] + 1) / drawn["configs"]
        limits |= {"max_rate": float(f"{rate:.2g}")} if rate < 1 else {}
    return {key: limit for key, limit in limits.items() if limit}


def _widened(entry: Entry, facts: dict[str, Any], version: str) -> dict[str, Any]:
    """The keys of an entry that covers both what it did and these facts."""
    facts = {"fixed": None, **facts} | ({} if entry.base_fails else {"base_fails": None})
    for key in ("ops", "spoils", "also_fails"):
        facts[key] = sorted({*getattr(entry, key), *(facts[key] or ())}) or None
    if list(Scope).index(entry.covers) > list(Scope).index(facts["covers"] or Scope.OUTPUT):
        del facts["covers"]
    if entry.versions and not replace(entry, fixed=False).lapse(version):
        del facts["versions"]  # The user may have chosen when the entry expires.
    return facts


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
