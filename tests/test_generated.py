"""What ships beside the code agrees with it."""

import runpy

from support import ROOT

from ulpfuzz.strategies.ops import OPS
from ulpfuzz.triage.corpus import shipped_support
from ulpfuzz.triage.knownfile import load_known


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_the_table_has_every_op():
    assert list(shipped_support()["ops"]) == list(OPS)


def test_every_shipped_fault_has_an_entry_with_a_cause():
    entries = load_known(["shipped"], 1 << 28)
    assert {entry.id for entry in entries} == {
        p.stem for p in (ROOT / "corpus" / "faults").iterdir()
    }
    assert all(entry.case and entry.versions and "review" not in entry.reason for entry in entries)
