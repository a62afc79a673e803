"""The life of a finding: new, accepted, known, worse, fixed."""

import json
import shutil
import tomllib

import jax
import numpy as np
import pytest
from frameworks import needs_fault
from support import case, kernel_file, ulpfuzz

from ulpfuzz import save_case

KERNEL = """
def relu(input):
    result = np.maximum(input, input.dtype.type(0))
    {}
    return result
"""
SLIGHT = "if input.dtype == np.float64: result = result * (1 - 1e-14)"
GLARING = "if input.dtype == np.float64: result = result * 0.5"


def night(folder, fault, *options, seed=2):
    backend = kernel_file(folder, KERNEL.format(fault))
    options = "--cases", 160, "--workers", 1, "--corpus", "corpus", "--seed", seed, *options
    return ulpfuzz("run", "--backends", backend, *options, cwd=folder)


def accept(folder, *options):
    done = ulpfuzz("accept", "out", "--known", "known.toml", *options, cwd=folder)
    assert done.status == 0, done.stderr
    return tomllib.loads((folder / "known.toml").read_text())["known"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    done = night(folder, SLIGHT, seed=1)
    assert (done.status, done.statuses) == (1, ["new"])
    (folder / "known.toml").write_text("# Ours.\n")
    accept(folder, "--reason", 'a "slight" loss', "--url", "https://example.org/1")
    return folder


@pytest.fixture
def folder(first, tmp_path):
    shutil.copytree(first, tmp_path, dirs_exist_ok=True)
    (tmp_path / "ulpfuzz.toml").write_text('known = "known.toml"')
    return tmp_path


@pytest.mark.slow
def test_an_accepted_fault_is_known_under_another_seed(folder):
    (before,) = accept(folder)
    done = night(folder, SLIGHT)
    (finding,) = done.findings
    assert (done.status, finding["status"], finding["id"]) == (0, "known", before["id"])
    assert (finding["reason"], finding["hits"] > 5) == ('a "slight" loss', True)
    assert len(list((folder / "corpus").glob("*.json"))) == 1


@pytest.mark.slow
def test_an_entry_written_by_hand_needs_no_case(folder):
    entry = (
        'backend = "mine"\nop = "relu"\nkind = "wrong"\nreason = "x"\ntriggers = ["dtype=Float64"]'
    )
    (folder / "known.toml").write_text(f"[[known]]\n{entry}\nmax_ulp = 200")
    assert night(folder, SLIGHT).statuses == ["known"]
    assert night(folder, GLARING).statuses == ["worse"]


@pytest.mark.parametrize("where", ["True", "input.dtype == np.float64"])
@pytest.mark.slow
def test_a_second_fault_in_the_same_op_is_new(folder, where):
    second = f"if {where} and input.size > 32: result.flat[-1] = 7"
    done = night(folder, f"{SLIGHT}\n    {second}", "--cases", 400)
    assert (done.status, done.statuses) == (1, ["known", "new"])


@pytest.mark.slow
def test_a_larger_error_is_worse_until_it_is_accepted_and_comments_stay(folder):
    path = folder / "known.toml"
    path.write_text(path.read_text().replace("\ncase", " # mine\ncase"))
    done = night(folder, GLARING)
    assert (done.status, done.statuses) == (1, ["worse"])
    (entry,) = accept(folder)
    assert (entry["reason"], entry["max_ulp"] > 1e15) == ('a "slight" loss', True)
    assert path.read_text().startswith("# Ours.\n")
    assert "# mine\ncase" in path.read_text()
    assert night(folder, GLARING).status == 0


@pytest.mark.slow
def test_a_glaring_fault_is_no_worse_for_looking_slight_on_its_own_case(folder):
    night(folder, GLARING)
    accept(folder)
    varying = "result * (0.5 if result.size > 1 else 1 - 1e-14)"
    done = night(folder, GLARING.replace("result * 0.5", varying))
    assert (done.status, done.statuses) == (0, ["known"])


def entry_by_hand(op, values, **keys):
    inputs = {"input": {"dtype": "float64", "shape": [len(values)], "values": values}}
    case = json.dumps({"format": 1, "op": op, "inputs": inputs})
    keys |= {"id": op, "backend": "mine", "op": op, "reason": "x", "case": case}
    return "[[known]]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in keys.items())


def test_a_worse_finding_keeps_the_case_that_is_worse(folder):
    keys = {"kind": "wrong", "triggers": ["dtype=float64"], "max_ulp": 120}
    (folder / "known.toml").write_text(entry_by_hand("relu", [77.0, 77.0], **keys))
    done = night(folder, SLIGHT.replace("1e-14", "np.where(input == 77, 3e-14, 1e-14)"))
    (finding,) = done.findings
    assert (finding["status"], finding["error_ulps"] > 120) == ("worse", True)


def test_the_ceiling_of_a_cause_holds_only_for_its_own_case(folder):
    keys = {"kind": "wrong", "cause": "float32_in_float64", "max_ulp": 2, "hardware": "another"}
    (folder / "known.toml").write_text(entry_by_hand("relu", [1.0], **keys))
    (folder / "corpus").rename(folder / "unused")
    narrow = "result = result.astype('float32').astype(input.dtype)"
    done = night(folder, narrow, "--dtypes", "float64", "--cases", 30)
    assert [f["status"] for f in done.findings if f["cause"] == keys["cause"]] == ["known"]


@pytest.mark.slow
@pytest.mark.parametrize("symptom", [SLIGHT, "if input.tolist() == [1.0]: raise KeyError('heap')"])
def test_a_known_crash_stays_known_when_its_own_case_has_another_symptom(folder, symptom):
    keys = {"kind": "crash", "triggers": ["dtype=float64"]}
    (folder / "known.toml").write_text(entry_by_hand("relu", [1.0], **keys))
    crash = "if input.dtype == np.float64 and input.size > 32: import os; os.abort()"
    done = night(folder, f"{symptom}\n    {crash}", "--dtypes", "float64", "--cases", 60)
    assert done.status == 0
    assert "crash" in [finding["kind"] for finding in done.findings]


def test_an_entry_is_not_worse_for_what_another_left_in_the_worker(tmp_path):
    spoils = "\ndef neg(input):\n    relu.spoilt = True\n    return -input\n"
    fault = f"if hasattr(relu, 'spoilt'): import os; os.abort()\n    {SLIGHT}"
    entries = (entry_by_hand(op, [1.0], kind="wrong") for op in ("neg", "relu"))
    (tmp_path / "known.toml").write_text("".join(entries))
    backend = kernel_file(tmp_path, KERNEL.format(fault) + spoils)
    options = "--known", "known.toml", "--cases", 1, "--seed", 1, "--workers", 1
    done = ulpfuzz("run", "--backends", backend, *options, cwd=tmp_path)
    assert {f["id"]: f["status"] for f in done.findings} == {"neg": "fixed", "relu": "known"}


def test_a_repaired_kernel_is_fixed_and_its_case_guards_against_a_return(folder):
    done = night(folder, "")
    assert (done.status, done.statuses) == (0, ["fixed"])
    assert (done.out / done.findings[0]["case"]).is_file()
    assert accept(folder)[0]["fixed"]
    done = night(folder, SLIGHT)
    assert (done.status, done.statuses) == (1, ["new"])


def test_a_case_that_is_not_run_on_the_same_kernel_is_not_fixed(folder):
    refusal = "if input.dtype == np.float64: raise NotImplementedError"
    assert night(folder, refusal).statuses == ["not run"]
    with (folder / "known.toml").open("a") as file:
        file.write('kernels = ["jit:avx512"]\n')
    (finding,) = night(folder, "").findings
    assert (finding["status"], "jit:avx512" in finding["note"]) == ("not run", True)


@pytest.mark.slow
def test_a_fault_that_moves_to_another_output_is_not_fixed(tmp_path):
    source = """
def neg(input):
    return -(input - {})

def neg_backward(grad_output, input):
    return -grad_output + {}
"""
    options = "--cases", 40, "--seed", 1, "--dtypes", "float32", "--workers", 1
    ulpfuzz("run", "--backends", kernel_file(tmp_path, source.format(0, 1)), *options, cwd=tmp_path)
    (entry,) = accept(tmp_path)
    options = *options, "--known", "known.toml"
    backend = kernel_file(tmp_path, source.format(1, 0))
    done = ulpfuzz("run", "--backends", backend, *options, cwd=tmp_path)
    (old,) = (finding for finding in done.findings if finding["id"] == entry["id"])
    assert (old["status"], old["note"]) == ("not run", "its case is now wrong in output")


def test_a_known_fault_that_comes_and_goes_is_flaky(folder):
    counted = "relu.calls = getattr(relu, 'calls', 0) + 1\n    "
    sometimes = counted + SLIGHT.replace(":", " and relu.calls % 3 == 0:")
    backend = kernel_file(folder, KERNEL.format(sometimes))
    done = ulpfuzz("replay", "corpus", "--backends", backend, cwd=folder)
    assert (done.status, done.statuses) == (0, ["flaky"])


def test_two_separate_runs_give_one_entry(folder):
    (folder / "ulpfuzz.toml").unlink()
    shutil.rmtree(folder / "corpus")
    assert night(folder, SLIGHT, seed=3).statuses == ["new"]
    before = (folder / "known.toml").read_bytes()
    accept(folder, "--reason", "another")
    assert (folder / "known.toml").read_bytes() == before


@pytest.mark.parametrize(
    ("named", "result"),
    [(False, "input.max() * 2"), (True, "input.max() * 2"), (False, "input.sum() / input.size")],
)
def test_accepting_a_whole_run_accepts_what_its_other_backends_did_on_its_cases(
    tmp_path, named, result
):
    source = f"def mean(input): return {result}"
    backends = [kernel_file(tmp_path, source, name) for name in ("first", "second", "third")]
    save_case(case("mean", dtype="float16", input=[500.0] * 144), tmp_path / "case.json")
    ulpfuzz("replay", "case.json", "--backends", ",".join(backends[:2]), cwd=tmp_path)
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    (first,) = (own for own in summary["findings"] if own["backend"] == "first")
    assert first["also_fails"] == ["second output wrong"]
    # A timed run may have had no time to make a finding of that.
    (tmp_path / "out" / "summary.json").write_text(json.dumps(summary | {"findings": [first]}))
    ulpfuzz("accept", "out", *[first["id"]] * named, "--known", "known.toml", cwd=tmp_path)
    options = "--backends", ",".join(backends), "--known", "known.toml"
    done = ulpfuzz("replay", "case.json", *options, cwd=tmp_path)
    statuses = {own["backend"]: own["status"] for own in done.findings}
    assert statuses == {"first": "known", "second": "new" if named else "known", "third": "new"}


@pytest.mark.parametrize("same_release", [True, False])
def test_a_compiler_that_was_spared_a_case_is_accepted_on_it_in_that_release(
    tmp_path, same_release
):
    source = "def amax(input, dim, keepdim): return input[0] + np.float32(1)"
    backends = f"{kernel_file(tmp_path, source)},jax"
    values = np.ones(4096, np.float32)
    values[-1] = np.nan
    needs_fault(not np.isnan(jax.jit(jax.numpy.max)(values)), "XLA keeps the NaN of a long maximum")
    save_case(case("amax", input=values), tmp_path / "case.json")
    ulpfuzz("replay", "case.json", "--backends", backends, cwd=tmp_path)
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    (mine,) = (own for own in summary["findings"] if own["backend"] == "mine")
    mine |= {"also_fails": [], "untried": [f"jax {jax.__version__ if same_release else '0.1'}"]}
    (tmp_path / "out" / "summary.json").write_text(json.dumps(summary | {"findings": [mine]}))
    ulpfuzz("accept", "out", "--known", "known.toml", cwd=tmp_path)
    done = ulpfuzz(
        "replay", "case.json", "--backends", backends, "--known", "known.toml", cwd=tmp_path
    )
    statuses = {own["backend"]: own["status"] for own in done.findings}
    assert statuses == {"mine": "known", "jax": "known" if same_release else "new"}
