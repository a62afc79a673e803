"""An accepted fault stays known, and hides no failure that is far smaller, worse or commoner."""

import tomllib

import pytest
from support import kernel_file, ulpfuzz

NEG = 'def neg(input):\n    out = np.array(-input, order="C")\n    {}\n    {}\n    return out\n'
LAST_OF_MANY = "if out.size > 4096: out.reshape(-1)[-1] += 1"
NIGHTS = {
    "smaller": (LAST_OF_MANY, "if 8 < out.size < 4000: out[...] = 42", "elements on"),
    "smaller exception": (
        "if out.size > 4096: raise RuntimeError('launch failed')",
        "if out.size > 1: raise RuntimeError('launch failed')",
        "and is high",
    ),
    "wider": (
        "if out.size > 256: out.reshape(-1)[-1] += 1",
        "if out.size > 1000: out[...] = 42",
        "wrong elements",
    ),
    "commoner": (
        "if out.size % 64 == 7: raise RuntimeError('launch failed')",
        "if out.size > 7: raise RuntimeError('launch failed')",
        "of drawn configs",
    ),
}


def night(folder, source, *options, seed=1, cases=400):
    (folder / "known.toml").touch()
    fixed = "--cases", cases, "--workers", 1, "--seed", seed, "--known", "known.toml"
    return ulpfuzz("run", "--backends", kernel_file(folder, source), *fixed, *options, cwd=folder)


def accept(folder, *ids):
    assert ulpfuzz("accept", "out", *ids, "--known", "known.toml", cwd=folder).status == 0
    return tomllib.loads((folder / "known.toml").read_text())["known"]


@pytest.mark.parametrize("name", NIGHTS)
@pytest.mark.slow
def test_a_fault_beside_an_accepted_one_is_worse_until_it_is_accepted_too(tmp_path, name):
    accepted, added, note = NIGHTS[name]
    before, after = NEG.format(accepted, "pass"), NEG.format(accepted, added)
    options = "--dtypes", "float32"
    assert night(tmp_path, before, *options).status == 1
    accept(tmp_path)
    assert night(tmp_path, before, *options, seed=2).status == 0
    done = night(tmp_path, after, *options, seed=2)
    assert done.status == 1
    assert any(note in finding.get("note", "") for finding in done.findings)
    accept(tmp_path)
    assert night(tmp_path, after, *options, seed=2).status == 0


STEPS = """
def hardswish(input):
    three, six = input.dtype.type(3), input.dtype.type(6)
    return input * np.minimum(np.maximum(input + three, three - three), six) / six
def softsign(input):
    return input * (input.dtype.type(1) / (input.dtype.type(1) + np.abs(input)))
def tanhshrink(input):
    x = {}
    return np.asarray(x - np.tanh(x)).astype(input.dtype)
"""
ONCE, EACH_STEP = "input.astype(np.longdouble)", "input"
HALF = "--dtypes", "float16"


@pytest.mark.slow
def test_one_id_accepts_a_trait_in_every_op(tmp_path):
    done = night(tmp_path, STEPS.format(ONCE), *HALF)
    rows = [finding for finding in done.findings if finding["cause"] == "narrow_intermediates"]
    assert {row["op"] for row in rows} == {"hardswish", "softsign"}
    (entry,) = accept(tmp_path, rows[-1]["id"])
    assert (entry["covers"], entry["ops"]) == ("trait", ["hardswish", "softsign"])
    done = night(tmp_path, STEPS.format(EACH_STEP), *HALF, seed=2)
    rows = [finding for finding in done.findings if finding["cause"] == "narrow_intermediates"]
    assert {(row["op"], row["status"]) for row in rows} == {
        (op, "known") for op in ("hardswish", "softsign", "tanhshrink")
    }


@pytest.mark.slow
def test_a_trait_that_spoils_an_op_which_used_to_pass_is_worse(tmp_path):
    options = *HALF, "--history", "history.sqlite"
    night(tmp_path, STEPS.format(ONCE), *options)
    accept(tmp_path)
    for seed in (2, 3):  # It does not become known by being seen.
        done = night(tmp_path, STEPS.format(EACH_STEP), *options, seed=seed)
        notes = [finding["note"] for finding in done.findings if finding["status"] == "worse"]
        assert "it spoils most cases of tanhshrink float16, which used to pass" in notes
    accept(tmp_path)
    assert night(tmp_path, STEPS.format(EACH_STEP), *options, seed=3).status == 0
