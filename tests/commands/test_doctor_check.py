"""`ulpfuzz doctor --check`, its archive, and the launcher for a bare checkout."""

import getpass
import json
import os
import platform
import re
import subprocess
import sysconfig
import time
import venv
import zipfile
from pathlib import Path

import pytest
from support import ROOT, case, kernel_file, ulpfuzz

from ulpfuzz import load_case
from ulpfuzz.analyses.claims import Claim, proof_of
from ulpfuzz.backends import BUILT_IN
from ulpfuzz.campaign.alarm import abandoned_at
from ulpfuzz.checking import check, gravest
from ulpfuzz.files.archive import write_archive
from ulpfuzz.files.corpus import shipped
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.casefile import to_text
from ulpfuzz.strategies.ops import FAMILIES
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import started

EASY = [load_case(path) for path in sorted((shipped() / "easy").iterdir())]
USER, HOST = "ada_lovelace", "engine-7.analytical.example"

TELLS_ALL = """
import os, platform, traceback

def relu(input):
    names = platform.node(), os.environ["USER"], os.environ["HOSTNAME"], os.getcwd(), np.__file__
    raise RuntimeError(" ".join([*names, *traceback.format_stack(limit=2)]))

def tanh(input):
    return np.tanh(input)
"""


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def assert_anonymous(files, *secrets):
    for name, text in files.items():
        text = f"{name} {text}".replace("\\n", " ").replace("\\", "")
        assert not re.search(r"(?<![\w/~)\]])/[a-z]+/\w", text), name
        for secret in (*secrets, ROOT, getpass.getuser(), platform.node()):
            assert not re.search(rf"(?<!\w){re.escape(str(secret))}(?!\w)", text), (name, secret)


def test_the_easy_cases_have_every_family_and_all_have_gradients():
    assert {easy.spec.family for easy in EASY} == set(FAMILIES)
    assert all(easy.grad_output is not None for easy in EASY if easy.differentiable)


def test_a_library_that_leaves_a_family_to_pytorch_has_not_proven_it():
    idle = BUILT_IN["mkldnn"].without_library(EASY[0], "dense")
    idle.routes = ("dense",)
    convolutions = [easy for easy in EASY if easy.spec.family == "conv"]
    proofs = []
    with started([*map(BUILT_IN.get, ("aten", "mkldnn", "nnpack")), idle], Limits()) as runners:
        for runner in runners:
            cases = convolutions if runner.backend is idle else EASY
            proofs.append(proof_of(runner, [gravest(check(runner, Judge(c))) for c in cases]))
    aten, onednn, nnpack, absent = proofs
    both = [Claim("conv", False), Claim("conv", True)]
    assert not any(proof.unproven or proof.failures for proof in (aten, onednn, nnpack))
    assert len(aten.proven) == 2 * len(FAMILIES) - 1  # Quantised ops have no gradients.
    assert set(both) < set(onednn.proven)
    assert nnpack.proven == both[:1]
    assert (absent.proven, absent.unproven) == ([], both)


def test_a_failing_kernel_exits_1_and_the_archive_names_nobody(tmp_path):
    (home := tmp_path / "secret project").mkdir()
    arguments = "--backends", kernel_file(home, TELLS_ALL), "--time", "12s", "--out", "out"
    done = ulpfuzz("doctor", "--check", *arguments, cwd=home, env={"USER": USER, "HOSTNAME": HOST})
    assert done.status == 1, done.stderr
    assert "Failed: mine: relu float32 output: error" in done.stdout
    assert USER in (done.out / "easy" / "summary.json").read_text()
    files = members(done.out / "ulpfuzz-check.zip")
    assert {"repro.py", "issue.md", "case.json"} < {Path(name).name for name in files}
    assert "HOST USER HOST" in files["easy/summary.json"]
    assert json.loads(files["check.json"])["backends"]["mine"]["proven"] == ["unary forward"]
    assert_anonymous(files, USER, "engine-7", "secret", "project/")


def test_a_slow_backend_is_cut_and_the_check_is_incomplete(tmp_path):
    slow = kernel_file(tmp_path, "import time\ndef relu(input):\n    time.sleep(60)\n")
    arguments = "--backends", slow, "--time", "2s", "--out", "out"
    done = ulpfuzz("doctor", "--check", *arguments, cwd=tmp_path)
    assert done.status == 3
    assert re.search(rf"Cut: \d+ of {len(EASY)} easy cases on mine", done.stdout)
    report = json.loads(members(done.out / "ulpfuzz-check.zip")["check.json"])
    assert "easy_relu" in report["backends"]["mine"]["cut"]
    assert sum(report["seconds"].values()) < 5


def test_work_that_heeds_no_deadline_is_abandoned():
    start = time.monotonic()
    with abandoned_at(start + 0.05):
        time.sleep(10)
    assert time.monotonic() < start + 5


def test_the_archive_loses_paths_and_names_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("USER", "sum")
    monkeypatch.setenv("HOSTNAME", HOST)
    kept = "x = a / b + f(c)/d  # https://example.org/a/b </details> findings/id/repro.py 1/2"
    censored = {
        'File "/srv/team/model.py", line 3': 'File "PATH/model.py", line 3',
        "-I/opt/team/include PATHS=/a/b:/c/d file:///e/f": "-IPATH PATHS=PATH:PATH file://PATH",
        r"'x\n/srv/my\_team/libdnn.so.9'": r"'x\nPATH/libdnn.so.9'",
        f"sum@{HOST} ENGINE-7 cache_sum summary": "USER@HOST HOST cache_USER summary",
        kept: kept,
    }
    saved = case("sum", input=[1, 2])
    contents = {
        "log.txt": "\n".join(censored),
        "log.json": json.dumps({text: [f"\n{text}"] for text in censored}),
        "case.json": to_text(saved, note="in /srv/team"),
    }
    write_archive(tmp_path / "a.zip", {name: text.encode() for name, text in contents.items()})
    files = members(tmp_path / "a.zip")
    assert files["log.txt"].splitlines() == list(censored.values())
    assert json.loads(files["log.json"]) == {text: [f"\n{text}"] for text in censored.values()}
    (tmp_path / "case.json").write_text(files["case.json"])
    assert load_case(tmp_path / "case.json") == saved
    assert "team" not in files["case.json"]


def test_the_flags_of_the_check_need_it(tmp_path):
    done = ulpfuzz("doctor", "--out", "out", cwd=tmp_path)
    assert (done.status, list(tmp_path.iterdir())) == (2, [])
    assert "need --check" in done.stderr


@pytest.fixture
def launch(tmp_path):
    """Runs the launcher in a Python that has our dependencies, but no ulpfuzz and no tomlkit."""
    venv.create(tmp_path / "bare", symlinks=True)
    site = next((tmp_path / "bare").glob("lib/*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "ulpfuzz" not in entry.name and "tomlkit" not in entry.name:
            (site / entry.name).symlink_to(entry)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def python(*arguments):
        command = [tmp_path / "bare" / "bin" / "python", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "No module named ulpfuzz" in python("-m", "ulpfuzz").stderr
    return lambda *arguments: python(ROOT / "launch.py", *arguments, "--out", "out")


def test_a_bare_checkout_starts_searchers_and_workers(launch, tmp_path):
    done = launch("run", "--backends", "naive", "--ops", "relu", "--cases", "2", "--seed", "0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["cases"] == 2


@pytest.mark.long
def test_the_whole_check_passes_in_under_eight_minutes(launch, tmp_path):
    start, done = time.monotonic(), launch("doctor", "--check")
    print(done.stdout)
    assert time.monotonic() - start < 480
    assert done.returncode == 0, done.stdout + done.stderr
    files = members(tmp_path / "out" / "ulpfuzz-check.zip")
    report = json.loads(files["check.json"])
    assert "conv backward" in report["backends"]["mkldnn"]["proven"]
    assert "node='HOST'" in report["environments"]["jax"]
    assert_anonymous(files, tmp_path)
