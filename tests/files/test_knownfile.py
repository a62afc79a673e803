"""Known lists and config files, as people type them."""

import codecs
import math
import re
from dataclasses import replace

import pytest
from support import DATA, case

from ulpfuzz import UsageError
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.files.settings import SHARED, settings_for
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.known import Entry
from ulpfuzz.oracle.verdict import Comparison
from ulpfuzz.shrinking.features import Axis, Trigger

KNOWN = (DATA / "known_format1.toml").read_text()
CONFIG = 'time = "2m"\ndtypes = ["float32", "bfloat16"]\nknown = "known.toml"\nmax-ulp = 4\n'
SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "letter case": lambda text: text.replace("float", "Float").replace("wrong", "WRONG").encode(),
}


def known(folder, content):
    (folder / "known.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_known([str(folder / "known.toml")], 100)


def settings(command="run", **flags):
    return settings_for(command, dict.fromkeys(SHARED) | flags, None)


def test_format_1_opens_whole(tmp_path):
    assert known(tmp_path, KNOWN) == [
        Entry(
            *("mine-relu-1", "mine", "relu", "output", "wrong", ("dtype=float64",)),
            *("doubles float64", "https://example.org/1", ">=2.13,<3"),
            max_ulp=1e16,
            kernels=("jit:avx2",),
            route="dense",
            hardware="AVX2",
            storage="sparse kernel",
            fixed=True,
            case=case("relu", "float64", input=[1]),
        ),
        Entry(
            *("aten-batch_norm", "aten", "batch_norm", "output", "imprecise", ()),
            "the least that an entry needs",
            max_ulp=math.inf,
        ),
    ]


@pytest.mark.parametrize("variant", SAVED_AS)
def test_files_read_alike_however_they_were_saved(tmp_path, monkeypatch, variant):
    text = KNOWN.replace("doubles float64", "doubles")
    assert known(tmp_path, SAVED_AS[variant](text)) == known(tmp_path, text)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ulpfuzz.toml").write_bytes(SAVED_AS[variant](CONFIG))
    found = settings()
    assert (found.time, found.dtypes, found.max_ulp) == (120, ["float32", "bfloat16"], 4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"batch_norm"', '"batchnorm"', "line 24: op: unknown op 'batchnorm'; did you mean 'batch"),
        ('kind = "imprecise"\n', "", "line 22: kind: missing"),
        ("max_ulp", "max_upl", "line 14: max_upl: unknown key 'max_upl'; did you mean 'max_ulp'?"),
        ("1e16", '"1e16"', "line 14: max_ulp: found '1e16'; expected a number"),
        (">=2.13,<3", "2.13", "line 13: versions: found '2.13'; expected a range"),
        ("dtype=float64", "layuot=sliced", "line 12: triggers: unknown relu trigger 'layuot'"),
        ('"mine"', "“mine”", "line 8, column 11: not valid TOML"),
        (
            "format = 1",
            "format =\xa01",
            r"line 2, column 9: not valid TOML: Invalid value, in 'format =\xa01'",
        ),
        ('"shape": [1]', '"shape": [2]', "line 20: case: inputs.input.values"),
        ("mine-relu-1", "../up", "line 5: id: found '../up'"),
        ("format = 1", "format = 2", "line 2: format: found 2"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=re.escape(f"known.toml: {message}")):
        known(tmp_path, KNOWN.replace(old, new))


def test_an_entry_holds_for_its_versions_alone():
    entry = Entry("id", "aten", "relu", "output", "wrong", (), "why", versions="==2.13.*")
    assert not entry.lapse("torch 2.13.0+cpu, AVX2")
    assert "this is 2.14.1" in entry.lapse("torch 2.14.1+cu130, AVX2")


def test_an_entry_names_no_fault_with_other_triggers():
    entry = Entry("id", "aten", "add", "output", "wrong", ("alpha",), "why")
    alpha, size = Trigger(Axis.ARGUMENT, "alpha"), Trigger(Axis.DATA, "size")
    sliced = Trigger(Axis.PATH, "layout", "sliced")
    found = Finding(
        "aten", "", case("add", input=[1], other=[2]), "output", Comparison("wrong"), ()
    )
    triggers = (alpha, size), (size,), (alpha, sliced)
    named = [entry.is_fault_of(replace(found, triggers=own)) for own in triggers]
    assert named == [True, False, False]


def test_flags_outrank_the_nearest_config_whose_paths_start_from_itself(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(f'[project]\nname = "x"\n[tool.ulpfuzz]\n{CONFIG}')
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    found = settings(cases=5, dtypes="int64")
    assert (found.time, found.cases, found.dtypes) == (None, 5, ["int64"])
    assert found.known == ["../known.toml"]
    assert settings("shrink").time is None


def test_a_bad_setting_is_named_with_its_line(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(
        "[a]\ndtypes = 1\n[tool.ulpfuzz]\n\ndtypes = ['flaot16']"
    )
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"line 5: dtypes: .* did you mean 'float16'"):
        settings()
