"""The commands, as scripts see them."""

import json
import os
import subprocess
from typing import get_type_hints

import pytest
from support import case, command, kernel_file, ulpfuzz
from typer.models import OptionInfo

from ulpfuzz import BackendMissing, check, load_case, save_case
from ulpfuzz.cli import app, model
from ulpfuzz.strategies.ops import OPS

DOUBLES = "def relu(input): return np.maximum(input, input.dtype.type(0)) * input.dtype.type(2)"
RELU = case("relu", input=[1, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "--ops", "softmx"), "did you mean 'softmax'?"),
        (("run", "--backends", "aten,onxruntime"), "did you mean 'onnxruntime'?"),
        (("run", "--dtypes", "bfloat"), "did you mean 'bfloat16'?"),
        (("run", "--fail-on", "wrng"), "did you mean 'wrong'?"),
        (("run", "--ops", "gelu", "--dtypes", "int32"), "none of the ops gelu takes int32"),
        (("run", "--time", "soon"), "expected a time such as 90s"),
        (("run", "--backends", "absent.py"), "absent.py: no such kernel file"),
        (("replay", "absent.json"), "absent.json: cannot be read"),
        (("replay", "."), "no case files"),
        (("explain", "absent"), "absent: cannot be read"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(tmp_path, arguments, message):
    done = ulpfuzz(*arguments, cwd=tmp_path)
    assert done.status == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_missing_backend_exits_3_and_doctor_says_why(tmp_path):
    # No machine has both cuDNN and MIOpen.
    for backend in ("miopen", "cudnn"):
        try:
            check(RELU, [backend])
        except BackendMissing as error:
            reason = str(error).partition("missing: ")[2]
            break
    done, doctor = (
        ulpfuzz("run", "--backends", backend, cwd=tmp_path),
        ulpfuzz("doctor", cwd=tmp_path),
    )
    assert (done.status, doctor.status) == (3, 0)
    assert reason in done.stderr
    assert reason in doctor.stdout


def test_a_run_that_compares_nothing_exits_3(tmp_path):
    backend = kernel_file(tmp_path, "def relu(input): raise NotImplementedError")
    done = ulpfuzz("run", "--backends", backend, "--cases", 20, cwd=tmp_path)
    assert (done.status, done.summary["backends"]["mine"]["unsupported"]) == (3, 20)


def test_ops_lists_every_op_as_json(tmp_path):
    names = [op["name"] for op in json.loads(ulpfuzz("ops", "--json", cwd=tmp_path).stdout)]
    assert names[: len(OPS)] == list(OPS) and len(set(names)) == len(names)
    assert {"linalg.cholesky", "fft.rfft", "ldexp"} <= set(names)


def test_a_seed_gives_the_same_cases_on_any_number_of_workers(tmp_path):
    source = """
import hashlib
def relu(input):
    with open("seen", "a") as log:
        log.write(hashlib.sha1(input.tobytes()).hexdigest() + str(input.shape) + "\\n")
    return np.maximum(input, input.dtype.type(0))
"""
    seen = []
    for workers, seed in ((1, 7), (2, 7), (1, 8)):
        options = "--cases", 50, "--seed", seed, "--workers", workers
        done = ulpfuzz("run", "--backends", kernel_file(tmp_path, source), *options, cwd=tmp_path)
        assert (done.status, done.summary["cases"], done.summary["seed"]) == (0, 50, seed)
        seen.append(sorted((tmp_path / "seen").read_text().splitlines()))
        (tmp_path / "seen").unlink()
    assert seen[0] == seen[1] != seen[2]


def test_a_bad_file_does_not_stop_its_folder(tmp_path):
    save_case(RELU, tmp_path / "cases" / "good.json")
    (tmp_path / "cases" / "bad.json").write_text('{"format": 1, "op": "rellu", "inputs": {}}')
    done = ulpfuzz("replay", "cases", "--backends", "naive", cwd=tmp_path)
    assert (done.status, done.verdicts) == (2, {("good", "naive"): "pass"})
    assert "cases/bad.json: op: unknown op 'rellu'; did you mean 'relu'?" in done.stderr


def test_fail_on_and_max_ulp_decide_the_status(tmp_path):
    save_case(RELU, tmp_path / "case.json")
    replay = "replay", "./case.json", "--backends", kernel_file(tmp_path, DOUBLES)
    done = ulpfuzz(*replay, cwd=tmp_path)
    assert (done.status, done.summary["results"][0]["case"]) == (1, "./case.json")
    assert ulpfuzz(*replay, "--fail-on", "crash,hang", cwd=tmp_path).status == 0
    assert ulpfuzz(*replay, "--max-ulp", 1e7, cwd=tmp_path).verdicts == {("case", "mine"): "pass"}


def test_a_corpus_gains_each_finding_once_and_loses_nothing(tmp_path):
    save_case(case("exp", input=[1]), tmp_path / "corpus" / "users.json")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("mine")
    before = (tmp_path / "corpus" / "users.json").read_bytes()
    for seed in (1, 2):
        options = "--cases", 12, "--seed", seed, "--corpus", "corpus", "--workers", 1
        (finding,) = ulpfuzz(
            "run", "--backends", kernel_file(tmp_path, DOUBLES), *options, cwd=tmp_path
        ).findings
    assert sorted(p.stem for p in (tmp_path / "corpus").glob("*.json")) == [finding["id"], "users"]
    assert load_case(tmp_path / "corpus" / f"{finding['id']}.json").size == 1
    assert (tmp_path / "corpus" / "users.json").read_bytes() == before
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


def test_explain_shows_the_exact_value_every_backend_and_the_triggers(tmp_path):
    save_case(case("relu", "float64", input=[1.5]), tmp_path / "case.json")
    backend = kernel_file(tmp_path, "def relu(input): return input * (input.itemsize // 4)")
    assert ulpfuzz("shrink", "case.json", "--backends", backend, cwd=tmp_path).status == 1
    (folder,) = (tmp_path / "out" / "findings").iterdir()
    done = ulpfuzz("explain", folder.name, "--backends", f"naive,{backend}", cwd=tmp_path)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["exact", "1"] in rows
    assert ["naive", "1", "0", "1", "pass"] in rows
    assert ["mine", "2", "4.5e+15", "1", "wrong"] in rows
    assert "Triggers of output on mine: dtype=float64" in done.stdout


def test_text_from_a_kernel_stays_text(tmp_path):
    save_case(RELU, tmp_path / "case.json")
    backend = kernel_file(
        tmp_path,
        r"def relu(input): raise ValueError('[/bold] \x1b[2J \'\'\' \n import os')",
        "it's",
    )
    done = ulpfuzz("replay", "case.json", "--backends", backend, cwd=tmp_path)
    assert (done.status, done.findings[0]["reproduced"]) == (1, True)
    assert "[/bold]" in done.stdout
    assert "\x1b" not in done.stdout


def test_a_terminal_that_takes_only_ascii_gets_the_report(tmp_path):
    line = command("explain", "stable_values", "--backends", "naive")
    done = subprocess.run(
        line, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "ascii"}
    )
    assert (done.returncode, rb"\xb1" in done.stdout) == (0, True)


def test_an_option_that_is_named_like_its_metavar_spells_its_flag_out():
    """Or Typer 0.27 would call it `--TIME`."""
    alike = [
        (name, getattr(option, "default", None))
        for own in (*app.registered_commands, *model.app.registered_commands)
        for name, hint in get_type_hints(own.callback, include_extras=True).items()
        for option in getattr(hint, "__metadata__", ())
        if isinstance(option, OptionInfo) and name.upper() == option.metavar
    ]
    assert alike and all(flag == f"--{name}" for name, flag in alike)
