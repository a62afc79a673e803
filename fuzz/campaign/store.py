"""The history: an SQLite file that lasts between runs."""

import json
import sqlite3
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ulpfuzz.findings.known import Entry, Scope
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import from_json, to_text
from ulpfuzz.strategies.errors import UsageError

FORMAT = 1
NAME = "history.sqlite"
"""In a corpus."""
_APPLICATION = int.from_bytes(b"ulpf")
_PATIENCE_SECONDS = 60
"""For another run's write, which takes milliseconds."""
_TABLES = {
    "runs": "started TEXT PRIMARY KEY, seed TEXT, complete INTEGER, versions TEXT, counts TEXT",
    "faults": (
        "name TEXT PRIMARY KEY, status TEXT, example TEXT, dtypes TEXT, first_seen TEXT,"
        " first_version TEXT, last_seen TEXT, last_version TEXT, last_checked TEXT"
    ),
    "checks": "entry TEXT PRIMARY KEY, last_checked TEXT",
    "cursors": "scope TEXT PRIMARY KEY, first_seed TEXT, turns TEXT",
    "passes": "cell TEXT PRIMARY KEY, cases INTEGER",
    "unexamined": "signature TEXT PRIMARY KEY, backend TEXT, example TEXT",
}
_JSON = {"versions", "counts", "example", "dtypes", "turns"}
_EXAMPLE: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("id", "backend", "op", "output", "cause", "subject", "message"), str),
    **dict.fromkeys(("severity", "route", "storage", "hardware"), str),
    **dict.fromkeys(("triggers", "kernels"), tuple),
    "kind": Verdict,
    "covers": Scope,
    "shrunk": bool,
}
"""The keys of a fault's example, beside its case, each with its type."""
_KEPT = {"first_seen", "first_version", "first_seed"}
"""A later write never changes these, even one from a run that started before the first write."""

Record = dict[str, Any]


def example_of(entry: Entry) -> Record:
    assert entry.case is not None
    return {key: getattr(entry, key) for key in _EXAMPLE} | {
        "case": json.loads(to_text(entry.case))
    }


def case_of(stored: Record) -> Case:
    """It was within the size limit of the run that saw it."""
    return from_json(stored, sys.maxsize)


def entry_of(example: Record) -> Entry:
    """Raises `CaseError` if its case is no longer valid."""
    own = {key: read(example[key]) for key, read in _EXAMPLE.items()}
    return Entry(**own, case=case_of(example["case"]), reason="")


class StoreError(OSError):
    """The history could not be written, as on a full disk. It is as it was before."""


class Store:
    def __init__(self, path: Path | None, create: bool = True) -> None:
        """Without a path it lasts as long as the run. Raises `UsageError` for another's file."""
        self.path = path
        try:
            if path and create:
                path.parent.mkdir(parents=True, exist_ok=True)
            address = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}" if path else ""
            self._db = sqlite3.connect(
                address or ":memory:", _PATIENCE_SECONDS, isolation_level=None, uri=True
            )
            self._db.row_factory = sqlite3.Row
            if self._is_new():
                if not create:
                    raise UsageError(f"{path}: empty; no run has written to it yet")
                self._create()
        except (sqlite3.OperationalError, OSError) as error:
            raise UsageError(f"{path}: cannot be opened as a history: {error}") from None
        except sqlite3.DatabaseError as error:
            raise self._refusal(f"damaged, or no history at all ({error})") from None

    def _refusal(self, problem: str) -> UsageError:
        advice = "it is left as it is; move it away, or name another file with --history"
        return UsageError(f"{self.path}: {problem}; {advice}")

    def _is_new(self) -> bool:
        """Refuses a file that is not a whole history of this format, before any write to it."""
        marks = "SELECT * FROM pragma_application_id, pragma_user_version"
        tables = "SELECT count(*) AS tables FROM sqlite_master"
        application, version, count = self._db.execute(f"{marks}, ({tables})").fetchone()
        if (application, version, count) == (0, 0, 0):
            return True
        if version > FORMAT and application in (_APPLICATION, 0):
            raise self._refusal(f"its format is {version}, and this ulpfuzz reads up to {FORMAT}")
        if application != _APPLICATION:
            raise self._refusal("an SQLite file of another program")
        if (state := self._db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise self._refusal(f"damaged ({' '.join(state.split())})")
        stored = {table: self.read(table) for table in _TABLES}
        for name, fault in stored["faults"].items():
            if not isinstance(fault["example"], dict) or _EXAMPLE.keys() - fault["example"].keys():
                raise self._refusal(f"damaged (the fault {name!r} has no whole example)")
        return False

    def _create(self) -> None:
        with self.writing():
            for table, columns in _TABLES.items():
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
            self._db.execute(f"PRAGMA application_id = {_APPLICATION}")
            self._db.execute(f"PRAGMA user_version = {FORMAT}")
        self._db.execute("PRAGMA journal_mode = WAL")

    def read(self, table: str) -> dict[str, Record]:
        """By the first column, in the order of their first writing."""
        try:
            rows = self._db.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
            return {
                row[0]: {k: json.loads(v) if k in _JSON else v for k, v in dict(row).items()}
                for row in rows
            }
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            raise self._refusal(f"damaged, or no history at all ({error})") from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All that is written inside takes effect, or none of it."""
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.Error as error:
            raise StoreError(f"{self.path}: {error}") from None

    def write(self, table: str, record: Mapping[str, Any]) -> None:
        """Add a row, or change the given columns of the one that has its first value."""
        values = [json.dumps(v) if k in _JSON else v for k, v in record.items()]
        changes = ", ".join(f"{k} = excluded.{k}" for k in record if k not in _KEPT)
        self._db.execute(
            f"INSERT INTO {table} ({', '.join(record)}) VALUES ({', '.join('?' * len(values))})"
            f" ON CONFLICT DO UPDATE SET {changes}",
            values,
        )

    def delete(self, table: str, name: str) -> None:
        self._db.execute(f"DELETE FROM {table} WHERE {_TABLES[table].split()[0]} = ?", [name])

    def close(self) -> None:
        self._db.close()
