"""What ships beside the code agrees with it."""

import runpy
from collections import Counter

from support import ROOT

from ulpfuzz.files.corpus import shipped_support
from ulpfuzz.files.knownfile import load_known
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
    assert firsts <= files <= {entry.id for entry in entries}
    assert len(firsts) >= 50
    assert all(entry.versions and "review" not in entry.reason for entry in entries)


def test_no_two_entries_have_one_cause_in_one_place():
    entries = [entry for entry in load_known(["shipped"], 1 << 28) if entry.cause]
    places = Counter((e.backend, e.op, e.output, e.cause, e.subject, e.reason) for e in entries)
    assert len(entries) > 300
    assert [place for place, count in places.items() if count > 1] == []
