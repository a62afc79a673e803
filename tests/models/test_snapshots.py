import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from support import DATA, ulpfuzz

from ulpfuzz import UsageError, assert_snapshot

MODELS = runpy.run_path(str(DATA / "models.py"))
INPUTS = {"Net": "2x3x16x16", "Transformer": "2x6:int64", "Detector": "2x3x24x24"}


def record(model, path, *inputs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULPFUZZ_RECORD", "1")
        assert_snapshot(model, path, inputs=inputs)
    return path


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    return {
        name: record(MODELS[name], folder / f"{name}.json", shape) for name, shape in INPUTS.items()
    }


@pytest.mark.parametrize("name", INPUTS)
def test_other_kernels_and_weights_verify(snapshots, name):
    torch.manual_seed(5)
    with torch.backends.mkldnn.flags(enabled=False):
        assert_snapshot(MODELS[name](), snapshots[name])
    assert snapshots[name].stat().st_size < 8000


def test_a_refactor_and_new_names_verify(snapshots):
    assert_snapshot(MODELS["Net"]("refactor"), snapshots["Net"])
    assert_snapshot(MODELS["renamed"], snapshots["Net"])


@pytest.mark.parametrize(
    ("name", "change", "layer"),
    [
        ("Net", "epsilon", "second.norm"),
        ("Net", "padding", "second.conv"),
        ("Net", "activation", "second.act"),
        ("Transformer", "epsilon", "layer.norm1"),
        ("Transformer", "activation", "layer.dropout"),
        ("Detector", "epsilon", "features.1.norm"),
        ("Detector", "padding", "features.1.conv"),
    ],
)
def test_a_change_fails_at_its_layer(snapshots, name, change, layer):
    with pytest.raises(AssertionError, match=f"the first layer that moved is {layer}:"):
        assert_snapshot(MODELS[name](change), snapshots[name])


def test_an_order_that_rounding_decides_is_not_held(snapshots):
    outputs = json.loads(snapshots["Detector"].read_text())["passes"][0]["outputs"]
    assert len(outputs["output[0].boxes"]) == 2 < len(outputs["output[0].scores"])


def test_the_callers_model_and_random_state_are_left_alone(snapshots):
    model = MODELS["Net"]().train()
    weight, state = model.stem.weight.clone(), torch.get_rng_state()
    assert_snapshot(model, snapshots["Net"])
    assert model.training and torch.equal(model.stem.weight, weight)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: x * 0, "output is constant, from layer 1 on"),
        (lambda x: x * 0 + torch.arange(4), "it ignores the input, from layer 1 on"),
        (lambda x: x[:0], "output is empty, from layer 1 on"),
        (lambda x: x.log(), "output is not finite, from layer 1 on"),
        (lambda x: x + torch.rand(4), "differs from run to run, from layer 1 on"),
    ],
)
def test_an_output_that_would_prove_nothing_is_refused(tmp_path, function, why):
    with pytest.raises(UsageError, match=why):
        record(MODELS["ending_in"](function), tmp_path / "s.json", "3x4")
    assert not (tmp_path / "s.json").exists()


def test_a_missing_snapshot_is_no_pass(tmp_path):
    with pytest.raises(UsageError, match="ULPFUZZ_RECORD=1"):
        assert_snapshot(MODELS["Net"], tmp_path / "absent.json", inputs=["1x3x8x8"])


@pytest.mark.parametrize("answer", ["", "0", "false", "False", " OFF ", "no"])
def test_a_no_does_not_record(snapshots, tmp_path, monkeypatch, answer):
    path = shutil.copy(snapshots["Net"], tmp_path)
    monkeypatch.setenv("ULPFUZZ_RECORD", answer)
    with pytest.raises(AssertionError, match="no longer matches"):
        assert_snapshot(MODELS["Net"]("epsilon"), path, inputs=INPUTS["Net"])
    assert Path(path).read_text() == snapshots["Net"].read_text()


@pytest.mark.parametrize("answer", ["true", " Yes", "ON"])
def test_a_yes_records(tmp_path, monkeypatch, answer):
    monkeypatch.setenv("ULPFUZZ_RECORD", answer)
    assert_snapshot(torch.nn.Linear(4, 4), tmp_path / "s.json", inputs="3x4")
    assert (tmp_path / "s.json").exists()


def test_neither_a_yes_nor_a_no_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("ULPFUZZ_RECORD", "never")
    with pytest.raises(UsageError, match=r"ULPFUZZ_RECORD: found 'never'; expected 1, true.* off"):
        assert_snapshot(torch.nn.Linear(4, 4), tmp_path / "s.json", inputs="3x4")
    assert not (tmp_path / "s.json").exists()


@pytest.mark.parametrize(("before", "after"), [("", "conjugate"), ("", "real"), ("real", "")])
def test_a_changed_imaginary_part_is_noticed(tmp_path, before, after):
    path = record(MODELS["spectrum"](before), tmp_path / "s.json", "3x8")
    with pytest.raises(AssertionError, match="the first layer that moved is 2:"):
        assert_snapshot(MODELS["spectrum"](after), path)


def test_an_imaginary_part_that_is_only_rounding_may_change(tmp_path):
    def ending_in(function):
        return torch.nn.Sequential(torch.nn.Linear(7, 7), MODELS["Then"](function))

    there_and_back = ending_in(lambda x: torch.fft.ifft(torch.fft.fft(x * (1 + 2j))) / (1 + 2j))
    path = record(there_and_back, tmp_path / "s.json", "3x7")
    assert_snapshot(ending_in(lambda x: x + 0j), path)
    with pytest.raises(AssertionError, match="the first layer that moved is 1:"):
        assert_snapshot(ending_in(lambda x: x + 0.01j), path)


def test_a_complex_snapshot_of_the_first_release_verifies_its_real_parts_and_says_so():
    path = DATA / "snapshot_format1_complex.json"
    with pytest.warns(UserWarning, match="holds no imaginary parts; record it again"):
        assert_snapshot(MODELS["spectrum"], path)
    changed = MODELS["spectrum"]()
    changed[2].function = lambda z: z + 0.01
    with pytest.warns(UserWarning), pytest.raises(AssertionError, match="that moved is 2:"):
        assert_snapshot(changed, path)


def test_format_1_verifies_on_another_instruction_set_and_sees_a_change(tmp_path):
    arguments = (
        "model",
        "verify",
        f"{DATA}/models.py:Net",
        "--snapshot",
        DATA / "snapshot_format1.json",
    )
    settings = {
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "OMP_NUM_THREADS": "1",
    }
    assert ulpfuzz(*arguments, cwd=tmp_path, env=settings).status == 0
    changed = ulpfuzz(*arguments, cwd=tmp_path, env={"CHANGE": "epsilon"})
    assert changed.status == 1 and "first layer that moved is second.norm" in changed.stdout


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 2}', '{"format": 1, "passes": [], "inputs": []}']
)
def test_a_bad_snapshot_is_named(tmp_path, text):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(UsageError, match=r"bad\.json: not a snapshot"):
        assert_snapshot(MODELS["Net"], path)
