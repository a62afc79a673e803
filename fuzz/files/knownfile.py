"""Reading `known.toml`."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ulpfuzz.backends import VARIANT_TRIGGERS
from ulpfuzz.campaign.results import free_name
from ulpfuzz.findings import causes
from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.findings.known import Entry, Scope
from ulpfuzz.oracle.verdict import KINDS, Verdict
from ulpfuzz.shrinking.features import EARLIER_CALLS
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import from_json, load_case
from ulpfuzz.strategies.errors import CaseError, UsageError, unknown
from ulpfuzz.strategies.ops.chain import op_named
from ulpfuzz.strategies.ops.spec import Op

from . import corpus
from .tomlfile import TomlFile, plain_key, refuse

FORMAT = 1
TABLE = "known"
SHIPPED = "shipped"
_LONGEST_NAME = 255
_REQUIRED = ("backend", "op", "kind", "reason")
_NEEDED: dict[object, str] = {Scope.TRAIT: "cause", Scope.CASE: "case"}
_TRIGGERS = (
    *("size", "values", "gradients", "threads", "deterministic", "mixed dtypes", "empty axis"),
    *("duplicates", "explicit_zeros", "dense_dims", "block", "route", "layout", "non-finite"),
    *("tangents", "second_tangents", "out", "in_place", EARLIER_CALLS),
)
_DTYPE_TRIGGERS = ("dtype=16-bit", "dtype=8-bit", "dtype=float64", "dtype=integer")


def _text(found: object) -> str:
    if not isinstance(found, str) or not found.strip():
        raise refuse(found, "some text in quotes")
    return found.strip()


def _optional_text(found: object) -> str:
    return "" if found == "" else _text(found)


def _texts(found: object) -> tuple[str, ...]:
    if not isinstance(found, list):
        raise refuse(found, 'a list, such as ["size"]')
    return tuple(map(_text, found))


def _one_of(what: str, valid: Sequence[str], found: object) -> str:
    if (name := _text(found).lower()) not in valid:
        raise UsageError(unknown(what, found, valid))
    return name


def _op(name: str, case: Case | None) -> Op:
    """A graph, or a user's kernel, is described by its case."""
    if case and case.graph and case.op.lower() == name.lower():
        return case.spec
    try:
        return op_named(name.lower())
    except CaseError as error:
        raise UsageError(error.problem) from None


def _id(found: object) -> str:
    """It names a folder."""
    id = _text(found)
    if not re.fullmatch(r"(?!\.+$)[\w.+-]+", id) or len(id.encode()) > _LONGEST_NAME:
        raise refuse(found, f"at most {_LONGEST_NAME} bytes of letters, digits, '.', '+', '-', '_'")
    return id


def _versions(found: object) -> str:
    try:
        SpecifierSet(text := _optional_text(found))
    except InvalidSpecifier:
        raise refuse(found, "a range such as '>=2.13,<2.15' or '==2.13.*'") from None
    return text


def _ceiling(found: Any) -> float:
    if type(found) not in (int, float) or not found >= 0:
        raise refuse(found, "a number, or inf, without quotes")
    return float(found)


def _flag(found: object) -> bool:
    if not isinstance(found, bool):
        raise refuse(found, "true or false, without quotes")
    return found


_READERS: dict[str, Callable[[Any], Any]] = {
    "id": _id,
    "backend": _text,
    "op": _text,
    "output": _text,
    "kind": lambda found: Verdict(_one_of("kind", [kind.value for kind in KINDS], found)),
    "triggers": _texts,
    "reason": _text,
    "url": _optional_text,
    "versions": _versions,
    "max_ulp": _ceiling,
    "kernels": _texts,
    "route": _optional_text,
    "storage": _optional_text,
    "hardware": _optional_text,
    "fixed": _flag,
    "base_fails": _flag,
    "cause": lambda found: _one_of("cause", causes.NAMES, found),
    "subject": _text,
    "severity": lambda found: _one_of("severity", [grade.value for grade in Severity], found),
    "max_error": _ceiling,
    "covers": lambda found: Scope(_one_of("scope", [scope.value for scope in Scope], found)),
    "message": _text,
    "ops": _texts,
    "spoils": _texts,
    "also_fails": _texts,
    **dict.fromkeys(("min_size", "max_failing", "max_share", "max_rate"), _ceiling),
    "case": _text,
}


def _trigger(op: Op, text: str) -> str:
    key = re.sub(r"\s*=\s*", "=", text)
    name = key.lower().partition("=")[0]
    if name == "dtype" and "dtype" not in op.params:
        return _one_of("trigger", _DTYPE_TRIGGERS, key)
    own = *op.params, *op.optional, *(f"{input}.storage" for input in op.inputs)
    _one_of(f"{op.name} trigger", (*map(str.lower, own), *_TRIGGERS, *VARIANT_TRIGGERS), name)
    return key


def _output(op: Op, name: str, kind: Verdict) -> str:
    first = "output", *(f"grad_{name}" for name in op.inputs)
    further = (f"tangent_{name}" for name in (*first, "tangent_output"))
    outputs = *first, "indices", *op.without_gradient, *further
    outputs += tuple(op.graph.outputs if op.graph else ())
    if name in outputs:  # A user's kernel may take both `X` and `x`.
        return name
    spelling = {own.lower(): own for own in outputs}
    if kind == Verdict.ERROR:  # That may be an output that the op does not have.
        return spelling.get(name.lower(), name.lower())
    return spelling[_one_of(f"{op.name} output", list(spelling), name)]


def _case(text: str, known: Path, max_elements: int) -> Case:
    """A path starts from the list's folder, which for a symbolic link may mean either end."""
    folder = known.parent
    if not text.startswith("{"):
        folder = folder if (folder / text).exists() else known.resolve().parent
        return load_case(folder / text, max_elements=max_elements)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"not valid JSON: {error}") from None
    return from_json(data, max_elements, folder)


def _entry(file: TomlFile, position: int, table: dict[str, Any], max_elements: int) -> Entry:
    fields: dict[str, Any] = {"output": "output", "triggers": ()}
    spelt = {plain_key(key): key for key in table}

    def blaming(key: str) -> Any:
        return file.blaming(spelt.get(key, key), TABLE, position)

    for key, original in spelt.items():
        with blaming(key):
            fields[key] = _READERS[_one_of("key", list(_READERS), key)](table[original])
    for key in _REQUIRED:
        with blaming(key):
            if key not in fields:
                raise UsageError(f"missing; each entry needs {', '.join(_REQUIRED)}")
    with blaming("covers"):
        if (needed := _NEEDED.get(fields.get("covers"))) and needed not in fields:
            raise UsageError(f"an entry that covers a {fields['covers']} needs a {needed}")
    if "case" in fields:
        with blaming("case"):
            fields["case"] = _case(fields["case"], file.path, max_elements)
    with blaming("op"):
        op = _op(fields["op"], case := fields.get("case"))
    with blaming("case"):
        if case and case.op != op.name:
            raise refuse(case.op, f"a case of {op.name}")
    fields["op"] = op.name
    with blaming("triggers"):
        fields["triggers"] = tuple(_trigger(op, text) for text in fields["triggers"])
    with blaming("output"):
        fields["output"] = _output(op, fields["output"], fields["kind"])
    fields.setdefault("id", re.sub(r"[^\w.-]", "_", f"{fields['backend']}-{op.name}", flags=re.A))
    return Entry(**fields)


def entries_of(file: TomlFile, max_elements: int) -> list[Entry]:
    """One for each table, in order, and each with an id of its own."""
    for key, value in file.data.items():
        with file.blaming(key):
            if key not in ("format", TABLE):
                raise UsageError(f"unknown key; each entry starts with a line [[{TABLE}]]")
            if key == "format" and value != FORMAT:
                raise refuse(
                    value, f"{FORMAT}, without quotes; a later format needs a later ulpfuzz"
                )
            if key == TABLE and not (type(value) is list and all(type(v) is dict for v in value)):
                raise UsageError(f"each entry starts with a line [[{TABLE}]], in double brackets")
    entries: dict[str, Entry] = {}
    for position, table in enumerate(file.data.get(TABLE, ())):
        entry = _entry(file, position, table, max_elements)
        id = free_name(entry.id, entries)
        entries[id] = replace(entry, id=id)
    return list(entries.values())


def load_known(names: Sequence[str], max_elements: int) -> list[Entry]:
    """The entries of some files. Of two files' entries with one id, the later holds."""
    result: dict[str, Entry] = {}
    for name in names:
        path = corpus.shipped() / "known.toml" if name == SHIPPED else Path(name)
        for entry in entries_of(TomlFile.read(path), max_elements):
            result[entry.id] = replace(entry, shipped=name == SHIPPED)
    return list(result.values())
