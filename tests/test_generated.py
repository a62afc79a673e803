"""What ships beside the code agrees with it."""

import runpy
from collections import Counter

from support import ROOT

from ulpfuzz.files.corpus import find_case, shipped_support
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.findings.identity import kernel_of
from ulpfuzz.report.faults import faults
from ulpfuzz.strategies.ops import OPS


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_the_table_has_every_op():
    assert list(shipped_support()["ops"]) == list(OPS)


def test_every_fault_has_a_shipped_case_and_a_reason():
    entries = load_known(["shipped"], 1 << 28)
    firsts = {own[0].id for own in faults(entries)}
    files = {path.stem for path in (ROOT / "corpus" / "faults").iterdir()}
    assert firsts <= files
    assert len(firsts) >= 50
    assert all(entry.versions and "review" not in entry.reason for entry in entries)


def test_no_two_entries_have_one_cause_in_one_kernel():
    entries = [entry for entry in load_known(["shipped"], 1 << 28) if entry.cause]
    places = Counter(
        (e.backend, e.covers == "trait" or kernel_of(e.op), e.cause, e.subject) for e in entries
    )
    assert len(entries) > 100
    assert [place for place, count in places.items() if count > 1] == []


def test_the_name_of_every_case_that_was_ever_shipped_still_resolves():
    names = (ROOT / "tests" / "data" / "shipped_names.txt").read_text().split()
    assert len(names) == 194
    assert [name for name in names if find_case(name).stem != name] == []
