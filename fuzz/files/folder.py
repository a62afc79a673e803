"""The files of an output folder."""

import hashlib
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulpfuzz.checking import Outcome
from ulpfuzz.findings.causes import SHARED
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import group
from ulpfuzz.report import draft, junit, markdown, page, summary, words
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import to_text
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import read_text, rewrite_text, write_whole

from .corpus import DEFAULT_PARENT, write_beside
from .reports import EARLIER_SUMMARY, MARKS, SUMMARY, earlier_reports


def make_folder(path: Path | None) -> Path:
    """The folder that was asked for, or a new one named after the time."""
    try:
        if path is not None:
            path.mkdir(parents=True, exist_ok=True)
            return path
        stamp = time.strftime("%Y%m%d-%H%M%S")
        for suffix in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
            try:
                (path := DEFAULT_PARENT / f"{stamp}{suffix}").mkdir(parents=True)
            except FileExistsError:
                continue
            return path
    except OSError as error:
        raise UsageError(f"{path}: cannot be used as a folder: {error.strerror}") from None
    raise AssertionError("the names never run out")


def case_text(finding: Finding, folder: Path) -> str:
    note = f"{finding.kind}: {words.printable(words.headline(finding))}"
    return to_text(finding.case, note, folder)


def _kin(finding: Finding) -> str:
    """A draft names the other ops with its cause of precision, however each of them is graded."""
    shared = finding.cause and finding.cause.name in SHARED
    return f"{finding.backend} {finding.cause.name}" if finding.cause and shared else group(finding)


def read_summary(run: Path) -> dict[str, Any]:
    path = run / SUMMARY if run.is_dir() else run
    try:
        data: dict[str, Any] = json.loads(read_text(path))
        known_format = data["format"] == summary.FORMAT and isinstance(data["findings"], list)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        known_format = False
    if not known_format:
        raise UsageError(f"{path}: not a summary of a run, in format {summary.FORMAT}")
    return data


def note_version(case: Path, backend: str, version: str, outcomes: Sequence[Outcome]) -> bool:
    """Say in the drafts beside a case how it fares on this version. True if one has changed."""
    changed = False
    for path in (case.with_name(name) for name in draft.NAMES if case.name == "case.json"):
        if path.is_file():
            before = read_text(path)
            if (text := draft.with_version(before, backend, version, outcomes)) != before:
                rewrite_text(path, text)
                changed = True
    return changed


class Folder:
    def __init__(self, path: Path) -> None:
        """Raises `UsageError` if a report would replace a file that is not ours."""
        self.path, self._earlier = path, earlier_reports(path)
        self._written: dict[Path, bytes] = {}
        """The digest of what each file of a finding was last given."""
        self._drafted: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {}
        """By id: the other ops and the models that its drafts name."""

    def write_finding(self, id: str, finding: Finding) -> None:
        folder = self.path / "findings" / id
        files = {"case.json": case_text(finding, folder), **(finding.files or {})}
        for name, content in {**files, **draft.drafts(finding)}.items():
            self._write(folder / name, content)
        self._drafted[id] = (), finding.networks

    def remove_finding(self, id: str) -> None:
        """Only what this run has written there, and nobody has edited."""
        folder = self.path / "findings" / id
        for path in (path for path in folder.glob("*") if path in self._written):
            if hashlib.sha1(path.read_bytes()).digest() == self._written.pop(path):
                path.unlink()
        if not any(folder.glob("*")):
            folder.rmdir()

    def update_drafts(self, findings: Mapping[str, Finding]) -> None:
        """Rewrite those whose group has gained an op, or that have since been seen in a model."""
        groups = {id: _kin(finding) for id, finding in findings.items()}
        ops: defaultdict[str, set[str]] = defaultdict(set)
        for id, finding in findings.items():
            ops[groups[id]].add(finding.case.op)
        for id, finding in findings.items():
            others = tuple(sorted(ops[groups[id]] - {finding.case.op}))
            if id in self._drafted and self._drafted[id] != (others, finding.networks):
                self._rewrite_drafts(self.path / "findings" / id, finding, others)
                self._drafted[id] = others, finding.networks

    def _rewrite_drafts(self, folder: Path, finding: Finding, others: Sequence[str]) -> None:
        """A finding that is already written no longer holds its files."""
        if finding.script is None:
            files = {path.name: "" for path in folder.glob("*.npy")}
            finding = replace(finding, files={"repro.py": read_text(folder / "repro.py"), **files})
        for name, text in draft.drafts(finding, others).items():
            self._write(folder / name, text)

    def write_case(self, id: str, case: Case) -> None:
        folder = self.path / "findings" / id
        self._write(folder / "case.json", to_text(case, folder=folder))

    def copy_into(self, id: str, file: Path) -> None:
        self._write(self.path / "findings" / id / file.name, file.read_bytes())

    def _write(self, path: Path, content: str | bytes) -> None:
        """What an earlier run or the user has put there stays, under a numbered name."""
        data = content.encode() if isinstance(content, str) else content
        if path.is_file() and (old := path.read_bytes()) != data:
            if hashlib.sha1(old).digest() != self._written.get(path):
                write_beside(path.with_name(f"{path.stem}.earlier{path.suffix}"), old)
            if path.is_symlink():  # The file that it names is not this folder's to change.
                path.unlink()
        write_whole(path, data)
        self._written[path] = hashlib.sha1(data).digest()

    def set_aside(self, subfolder: str, case: Case) -> Path:
        folder = self.path / subfolder
        return write_beside(folder / f"{case.op}.json", to_text(case, folder=folder).encode())

    def _report(self, name: str, content: str | bytes) -> None:
        write_whole(self.path / name, content)
        if earlier := self._earlier.get(name):  # `begin` has removed some, with their modes.
            earlier.path.chmod(earlier.mode)

    def write_summary(self, data: Mapping[str, Any]) -> None:
        self._report(SUMMARY, json.dumps(data, indent=1) + "\n")

    def begin(self, data: Mapping[str, Any]) -> None:
        """If this run is killed, the reports of an earlier one must not speak for it."""
        if earlier := self._earlier.get(SUMMARY):
            replace(earlier, path=self.path / EARLIER_SUMMARY).restore()
        for name in ("report.html", "coverage.json"):
            (self.path / name).resolve().unlink(missing_ok=True)
        self.write_summary(data)
        self._report("junit.xml", junit.junit(data, []))
        self._report("summary.md", markdown.markdown(data))

    def restore_earlier(self) -> bool:
        """Undo `begin`, and the reports since. False if no run had written here before."""
        if SUMMARY not in self._earlier:
            return False
        for name in MARKS:
            if name in self._earlier:
                self._earlier[name].restore()
            else:
                (self.path / name).resolve().unlink(missing_ok=True)
        return True

    def write_reports(self, data: Mapping[str, Any], cells: list[dict[str, Any]]) -> None:
        """All are made from the two JSON files alone."""
        coverage = {"format": summary.FORMAT, "cells": cells}
        self._report("coverage.json", json.dumps(coverage) + "\n")
        self._report("junit.xml", junit.junit(data, cells))
        self._report("summary.md", markdown.markdown(data))
        self._report("report.html", page.page(data, cells))
