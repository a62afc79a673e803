"""A user's own device, compiler and runtime get what a built-in backend has."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import case, cycle, run_without_ulpfuzz, ulpfuzz

from ulpfuzz import check, save_case
from ulpfuzz.strategies import Storage

HERE = Path(__file__).parent
CONFIG = "--config", HERE / "backends.toml"
pytestmark = pytest.mark.slow


def replayed(folder, backend, *problems, options=()):
    for number, problem in enumerate(problems):
        save_case(problem, folder / f"{number}.json")
    paths = (f"{number}.json" for number in range(len(problems)))
    return ulpfuzz("replay", *paths, *CONFIG, "--backends", backend, *options, cwd=folder)


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    options = "--ops", "cumsum,tanh,exp,mm", "--dtypes", "float32", "--largest", 2000
    options += "--cases", 400, "--seed", 1, "--workers", 1
    return ulpfuzz(
        "run", *CONFIG, "--backends", "spoilt", *options, cwd=tmp_path_factory.mktemp("toy")
    )


@pytest.mark.parametrize(
    ("op", "output", "cause"),
    [
        ("cumsum", "output", None),
        ("tanh", "grad_input", None),
        ("exp", "output", "ignored_strides"),
        ("mm", "output", "narrow_operands"),
    ],
)
def test_a_planted_fault_of_a_device_is_its_own_and_has_a_repro(spoilt, op, output, cause):
    own = (f for f in spoilt.findings if not f["base_fails"])
    finding = next(f for f in own if (f["op"], f["output"], f["cause"]) == (op, output, cause))
    assert finding["reproduced"] and finding["shrunk"]
    assert finding["env"] == {"TOY_MODE": "fast"}
    draft = (spoilt.out / finding["issue"]).read_text()
    assert all(text in draft for text in ("example/toy", "TOY_MODE"))
    assert ("contiguous input:" if op == "exp" else "on the CPU:") in draft


def test_a_devices_repro_needs_no_ulpfuzz(spoilt):
    finding = next(f for f in spoilt.findings if f["op"] == "cumsum")
    done = run_without_ulpfuzz(spoilt.out / finding["repro"])
    assert (done.returncode, "expected:" in done.stdout) == (1, True), done.stderr


def test_an_op_that_a_device_lacks_or_hands_back_is_unsupported(tmp_path):
    sparse = cycle((2, 2), [0, 1], storage=Storage("coo"))
    problems = [case(op, input=[0.5]) for op in ("sin", "erf")] + [case("neg", input=sparse)]
    results = replayed(tmp_path, "spoilt", *problems).summary["results"]
    assert [own["verdict"] for own in results] == ["unsupported", "unsupported", "pass"]
    assert "back to the CPU" in results[1]["symptom"]


def test_a_fault_that_the_base_has_is_kept_apart_and_its_entry_covers_it(tmp_path):
    weight = cycle((2,), [1], strides=(2,))
    statistics = {name: [1.0, 1.0] for name in ("running_mean", "running_var")}
    problem = case("batch_norm", grad=[[1.0, 1.0]], input=[[1.0, 2.0]], weight=weight, **statistics)
    alone = """
import torch
x, ones = torch.ones(1, 2, requires_grad=True), torch.ones(2)
y = torch.nn.functional.batch_norm(x, ones, ones, torch.tensor([1.0, 9, 1])[::2])
y.backward(torch.ones(1, 2))
raise SystemExit(int(x.grad.max() > 2))"""
    if not subprocess.run([sys.executable, "-c", alone]).returncode:
        pytest.skip("this PyTorch reads batch norm's strided weight rightly")
    done = replayed(tmp_path, "toy", problem)
    assert (done.status, [f["base_fails"] for f in done.findings]) == (1, [True])
    assert "in which the base fails too" in done.stdout
    done = replayed(tmp_path, "toy", problem, options=("--known", "shipped"))
    assert (done.status, done.findings[0]["status"]) == (0, "known")


def test_the_lazy_device_has_no_strides_and_hands_some_ops_back():
    turned = cycle((2, 3), [1, -2, 3, 0.5], strides=(1, 2))
    problems = case("tanh", grad=np.ones((2, 3)), input=turned), case("erfinv", input=[0.5])
    verdicts = [check(problem, ["torch:lazy"])[0].verdict for problem in problems]
    assert verdicts == ["pass", "unsupported"]


def test_a_kernel_may_take_a_devices_tensors():
    script = """
import pytest, toy_device, torch, ulpfuzz
x = torch.linspace(-2, 2, 24).view(4, 6).to("toy").requires_grad_()
reference = lambda x: (x * x).sum(1).tanh()
ulpfuzz.assert_matches(lambda x: x.square().sum(1).tanh(), reference, x)
assert ulpfuzz.Kernel(lambda x: reference(x), reference, [x]).fuzz(cases=5, seed=1).compared
with pytest.raises(ulpfuzz.Mismatch, match="got"):
    ulpfuzz.assert_matches(lambda x: reference(x) * 1.01, reference, x)
with pytest.raises(ulpfuzz.Mismatch, match="changed its input"):
    ulpfuzz.assert_matches(lambda x: x.mul_(x).sum(1).tanh(), reference, x.detach())
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=HERE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_compilers_wrong_fusion_is_found_and_a_plain_one_passes(tmp_path):
    fused = case("add+relu", input=[-3.0, 1.0], other=[1.0, 1.0])
    (finding,) = replayed(tmp_path, "fusing", fused).findings
    assert (finding["kind"], finding["base_fails"], finding["reproduced"]) == ("wrong", False, True)
    assert check(fused, ["compile:aot_eager"])[0].verdict == "pass"


def test_a_runtime_with_onnxs_interface_is_judged(tmp_path):
    done = replayed(tmp_path, "runtime", *(case(op, input=[1.0, -2.0]) for op in ("abs", "neg")))
    assert [own["verdict"] for own in done.summary["results"]] == ["pass", "wrong"]
    assert done.findings[0]["reproduced"]
    assert "1.2.3" in done.summary["backends"]["runtime"]["version"]


def test_openvino_names_its_kernels_and_never_loads_its_telemetry(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("open('loaded', 'w').close()")
    save_case(case("softmax", params={"dim": 0}, input=[1.0, 2.0]), tmp_path / "case.json")
    env = {"PYTHONPATH": str(tmp_path)}
    done = ulpfuzz("replay", "case.json", "--backends", "openvino", cwd=tmp_path, env=env)
    assert done.summary["results"][0]["verdict"] == "pass"
    assert done.summary["backends"]["openvino"]["kernels"][0].startswith("openvino:")
    assert not (tmp_path / "loaded").exists()
