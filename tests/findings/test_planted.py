"""Planted faults are found, shrunk and reported once. Correct kernels raise no alarm."""

import statistics

import pytest
from support import KERNELS, case, run_without_ulpfuzz, ulpfuzz

from ulpfuzz.strategies.casefile import to_text

PLANTED = {
    "sum": ("wrong", {"size"}),
    "mean": ("imprecise", {"dtype=16-bit"}),
    "var": ("wrong", {"values"}),
    "relu": ("wrong", {"layout=sliced"}),
    "max_pool2d": ("wrong", {"padding"}),
    "tanh": ("wrong", {"values"}),
    "log": ("crash", set()),
    "abs": ("hang", {"dtype=float64"}),
    "sigmoid": ("error", set()),
    "softmax": ("wrong", {"values"}),
    "amax": ("extremal", {"non-finite=nan"}),
    "gelu": ("wrong", set()),
    "add": ("wrong", {"alpha"}),
    "avg_pool2d": ("wrong", {"count_include_pad=False"}),
    "conv1d": ("wrong", set()),
    "layer_norm": ("wrong", {"eps"}),
    "exp": ("wrong", {"dtype=16-bit"}),
    "matmul": ("wrong", set()),
}


def fuzz(folder, kernel, cases, *options, env=None):
    backend = KERNELS / f"{kernel}.py"
    return ulpfuzz(
        "run",
        "--backends",
        backend,
        "--cases",
        cases,
        "--seed",
        1,
        "--workers",
        2,
        *options,
        cwd=folder,
        env=env,
    )


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return fuzz(tmp_path_factory.mktemp("planted"), "planted", 4000, "--timeout", "3s")


@pytest.mark.parametrize("op", PLANTED)
@pytest.mark.slow
def test_a_planted_fault_is_reported_once(planted, op):
    (finding,) = (f for f in planted.findings if f["op"] == op and f["kind"] != "advisory")
    kind, triggers = PLANTED[op]
    assert finding["kind"] == kind
    assert triggers <= set(finding["triggers"])
    assert finding["reproduced"]


@pytest.mark.slow
def test_the_run_goes_on_past_crashes_and_hangs(planted):
    assert (planted.status, planted.summary["cases"]) == (1, 4000)


@pytest.mark.slow
def test_findings_shrink_to_a_few_elements(planted):
    assert statistics.median(finding["elements"] for finding in planted.findings) <= 4
    # A sum that stalls is shown at the length where that is plain to see.
    short = [f for f in planted.findings if f["cause"] != "narrow_accumulator"]
    assert max(finding["elements"] for finding in short) <= 32


@pytest.mark.parametrize("op", ["sum", "log", "abs", "sigmoid", "exp"])
@pytest.mark.slow
def test_a_repro_fails_until_its_kernel_is_repaired(planted, op, tmp_path):
    (finding,) = (f for f in planted.findings if f["op"] == op)
    script = planted.out / finding["repro"]
    assert run_without_ulpfuzz(script).returncode != 0
    repaired = tmp_path / "repro.py"
    repaired.write_text(script.read_text().replace("planted.py", "correct.py"))
    done = run_without_ulpfuzz(repaired)
    assert done.returncode == 0, done.stderr
    assert "expected:" in done.stdout


@pytest.mark.long
def test_two_faults_in_one_op_are_two_findings(tmp_path):
    findings = fuzz(tmp_path, "two_faults", 2400).findings
    assert sorted(f["op"] for f in findings) == sorted(["sum", "var", "tanh", "relu"] * 2)


@pytest.mark.long
def test_one_fault_with_many_symptoms_is_one_finding_beside_its_roundings(tmp_path):
    """Those join the backend's trait, so that accepting them accepts no overflow."""
    floats = "float32,float64,float16,bfloat16"
    findings = fuzz(tmp_path, "many_symptoms", 2400, "--dtypes", floats).findings
    roundings = [f for f in findings if f["cause"] == "narrow_intermediates"]
    assert {f["group"] for f in roundings} == {"many_symptoms narrow_intermediates"}
    others = sorted(f["op"] for f in findings if f not in roundings)
    assert others == ["atan2", "cosh", "hypot", "prelu", "sqrt"]


def test_a_step_that_overflows_in_each_dtype_is_one_finding(tmp_path):
    cases = case("sqrt", "float16", input=[6e4]), case("sqrt", "float32", input=[3e38])
    (tmp_path / "saved").mkdir()
    for number, own in enumerate(cases):
        (tmp_path / "saved" / f"{number}.json").write_text(to_text(own))
    options = "--corpus", "saved", "--ops", "sqrt"
    (finding,) = fuzz(tmp_path, "many_symptoms", 1, *options).findings
    assert finding["hits"] >= 2


def test_a_16_bit_step_that_a_parameter_overflows_is_one_finding_with_its_rounding(tmp_path):
    rounds = case("layer_norm", "float16", params={"normalized_shape": [2]}, input=[1000, 1000.5])
    tiny_eps = {"normalized_shape": [1], "eps": 1e-12}
    overflows = case("layer_norm", "float16", params=tiny_eps, input=[1.0])
    (tmp_path / "saved").mkdir()
    for number, own in enumerate((rounds, overflows)):
        (tmp_path / "saved" / f"{number}.json").write_text(to_text(own))
    (finding,) = fuzz(tmp_path, "narrow_norm", 1, "--corpus", "saved").findings
    assert finding["hits"] >= 2


@pytest.mark.long
def test_planted_gradient_faults_are_caught(tmp_path):
    findings = fuzz(tmp_path, "planted_gradients", 1600, "--dtypes", "float32").findings
    narrow = "--ops", "linear", "--dtypes", "bfloat16"
    findings += fuzz(tmp_path, "planted_gradients", 240, *narrow).findings
    # The textbook slope of tanh loses its tail.
    assert [f["op"] for f in findings if f["kind"] == "advisory"] == ["tanh"]
    assert sorted((f["op"], f["output"]) for f in findings if f["kind"] != "advisory") == [
        ("amax", "grad_input"),
        ("conv2d", "grad_weight"),
        ("layer_norm", "grad_input"),
        ("linear", "grad_bias"),
        ("mul", "grad_other"),
        ("relu", "grad_input"),
        ("softmax", "grad_input"),
        ("tanh", "grad_input"),
    ]


@pytest.mark.parametrize(
    "order", ["lanes", *(pytest.param(o, marks=pytest.mark.long) for o in ("pairwise", "reversed"))]
)
@pytest.mark.slow
def test_correct_kernels_raise_no_alarm_in_any_order(order, tmp_path):
    floats = "float32,float64,float16,bfloat16"
    done = fuzz(
        tmp_path,
        "correct",
        800,
        "--dtypes",
        floats,
        "--seed",
        len(order),
        env={"SUM_ORDER": order},
    )
    counts = done.summary["backends"]["correct"]
    alarms = [finding for finding in done.findings if finding["kind"] != "advisory"]
    assert (done.status, alarms, done.summary["unconfirmed"]) == (0, [], [])
    assert counts["compared"] > 700
    assert counts["undecided"] < 0.1 * counts["compared"]
