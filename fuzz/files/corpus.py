"""Folders of case files."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.files import write_whole

from .locking import exclusive
from .reports import MARKS

DEFAULT_PARENT = Path("ulpfuzz-out")


def shipped() -> Path:
    return Path(str(files("ulpfuzz.corpus")))


def shipped_support() -> dict[str, Any]:
    """What `analyses.support` measured on the pinned versions."""
    return dict(json.loads((shipped() / "support.json").read_text()))


def locate(name: str) -> Path:
    """A path as given, or else the shipped case or folder of that name."""
    path = Path(name)
    if path.exists() or len(path.parts) != 1:
        return path
    named = (p for p in sorted(shipped().rglob("*")) if p.name in (name, f"{name}.json"))
    return next(named, path)


def case_files(names: Sequence[str]) -> Iterator[str]:
    """The files among `names` as they were given, and the case files in the folders."""
    for name in names:
        if not (path := locate(name)).is_dir():
            yield name if Path(name).exists() else str(path)
            continue
        for file in sorted(path.rglob("*")):
            hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            ours = file.name in MARKS or file.parent == shipped()  # Reports, and tables of ops.
            if file.suffix.lower() == ".json" and not (ours or hidden):
                yield str(file)


def load_all(names: Sequence[str], max_elements: int) -> tuple[dict[str, Case], list[CaseError]]:
    """The cases by path, and the errors of the files that could not be read."""
    cases, errors = {}, []
    for path in case_files(names):
        try:
            cases[path] = load_case(path, max_elements=max_elements)
        except CaseError as error:
            errors.append(error)
    return cases, errors


def write_beside(path: Path, content: bytes) -> Path:
    """Write to `path`, or to a numbered name next to it if another file is there."""
    numbered = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(2))
    with exclusive(path):  # Another run may share the folder.
        for candidate in itertools.chain([path], numbered):
            if not os.path.lexists(candidate):
                write_whole(candidate, content)
            if candidate.is_file() and candidate.read_bytes() == content:
                return candidate
    raise AssertionError("the names never run out")


def find_case(name: str) -> Path:
    """A case file, a finding's folder, or the id of a finding in the latest run that has it."""
    path = Path(name)
    if not path.exists() and len(path.parts) == 1:
        runs = [Path(), *sorted(DEFAULT_PARENT.glob("*"), reverse=True), *sorted(Path().glob("*/"))]
        folders = (run / "findings" / name for run in runs)
        path = next((folder for folder in folders if folder.is_dir()), locate(name))
    return path / "case.json" if path.is_dir() else path
