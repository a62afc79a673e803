"""What ships beside the code agrees with it."""

import runpy

from support import ROOT

from ulpfuzz.files.corpus import shipped_support
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.report.faults import causes
from ulpfuzz.strategies.ops import OPS


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_the_table_has_every_op():
    assert list(shipped_support()["ops"]) == list(OPS)


def test_every_cause_has_a_shipped_case_and_a_reason():
    entries = load_known(["shipped"], 1 << 28)
    firsts = {own[0].id for own in causes(entries)}
    assert firsts == {path.stem for path in (ROOT / "corpus" / "faults").iterdir()}
    assert len(firsts) >= 50
    assert all(entry.versions and "review" not in entry.reason for entry in entries)
