"""What a user installs."""

import os
import shutil
import subprocess
import sys
import zipfile

from support import ROOT

import ulpfuzz
from ulpfuzz import strategies
from ulpfuzz.files import corpus


def test_the_public_names_exist_and_are_these():
    assert sorted(ulpfuzz.__all__) == [
        *("BackendMissing", "Case", "CaseError", "Fuzzed", "Kernel", "Mismatch", "Result"),
        *("Shrunk", "Tensor", "UsageError", "Verdict", "assert_matches", "assert_snapshot"),
        *("check", "draw_case", "load_case", "save_case", "shrink"),
    ]
    assert all(getattr(home, name) for home in (ulpfuzz, strategies) for name in home.__all__)


def test_every_shipped_case_opens():
    cases, errors = corpus.load_all([str(corpus.shipped())], 1 << 28)
    assert not errors
    assert len(cases) == len(list((ROOT / "corpus").glob("*/**/*.json"))) > 100


def test_the_wheel_works_outside_the_checkout(tmp_path):
    for name in ("fuzz", "strategies", "corpus"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    build = "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", "./source"
    subprocess.run([sys.executable, *build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"ulpfuzz"}
    done = subprocess.run(
        [sys.executable, "-m", "ulpfuzz", "replay", "stable_values", "--backends", "naive"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert str(tmp_path / "site" / "ulpfuzz" / "corpus") in done.stdout
