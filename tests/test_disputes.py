"""The five disputes of docs/how-to/settle-a-dispute.md, on the shipped cases."""

import hashlib
import json
import random
import re
import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ROOT, kernel_file, ulpfuzz

from ulpfuzz import check, load_case, save_case
from ulpfuzz.files.corpus import locate
from ulpfuzz.strategies.dtypes import DTYPES, USUAL
from ulpfuzz.strategies.values import DISTRIBUTIONS, Recipe

WINOGRAD = ROOT / "examples" / "winograd.py"
GRADIENT_CASES = sorted(locate("batch_norm_gradient").glob("*.json"))

SKIPS_EMPTY_ROWS = """
def batch_norm(input, weight, bias, training):
    stored = input[input.any(axis=(1, 2, 3))]
    mean, var = stored.mean((0, 2, 3), keepdims=True), stored.var((0, 2, 3), keepdims=True)
    return (input - mean) / np.sqrt(var + 1e-5) * weight[:, None, None] + bias[:, None, None]
"""


def row(text, label):
    """The numbers after `label` in the table of grad_input."""
    line = next(line for line in text.partition("grad_input")[2].splitlines() if label in line)
    return np.array([float(x) for x in line.partition(label)[2].replace("±", "").split()[:6]])


def test_1_batch_norm_gradients_are_right_in_every_layout_and_storage():
    assert len(GRADIENT_CASES) == 8
    for path in GRADIENT_CASES:
        results = check(load_case(path), ["aten", "jax"])
        assert [result.verdict for result in results] == ["pass", "pass"]
        assert results[0].storage == ("dense fallback" if "sparse" in path.name else None)


def test_1_finite_differences_are_the_inaccurate_side_and_say_so(tmp_path):
    text = ulpfuzz(
        "explain", "row_sparse_channel_3", "--numeric", "--backends", "aten", cwd=tmp_path
    ).stdout
    exact, budget = row(text, "exact"), row(text, "budget" + " " * 12)
    error = np.abs(row(text, "numeric (aten)") - exact)
    assert (np.abs(row(text, "aten  ") - exact) < budget / 10).all()
    assert (error > budget).sum() >= 3
    assert (error < row(text, "its own error")).all()


def test_1_a_fallback_that_leaves_out_the_empty_rows_is_wrong(tmp_path):
    sparse = load_case(locate("row_sparse_channel_1"))
    assert check(sparse, [kernel_file(tmp_path, SKIPS_EMPTY_ROWS)])[0].verdict == "wrong"
    assert (
        check(
            sparse,
            [
                kernel_file(
                    tmp_path, SKIPS_EMPTY_ROWS.replace("input[input.any(axis=(1, 2, 3))]", "input")
                )
            ],
        )[0].verdict
        == "pass"
    )


@pytest.mark.slow
def test_2_the_error_follows_the_order_of_summation_and_not_the_form(tmp_path):
    for layout in ("channels_last", "contiguous"):
        full = load_case(locate(f"{layout}_128"))
        assert full.inputs["input"].shape == (1, 64, 128, 128, 128)
        shape = (1, 2, 128, 128, 128)
        strides = (2 * 128**3, 1, 2 * 128**2, 256, 2) if layout == "channels_last" else None
        narrow = replace(full.inputs["input"], shape=shape, strides=strides)
        save_case(full.with_tensors({"input": narrow}), tmp_path / f"{layout}.json")
    x = torch.tensor(narrow.array).contiguous(memory_format=torch.channels_last_3d)
    torch.set_num_threads(1)
    plain, wide = (
        torch.nn.functional.batch_norm(t, None, None, training=True) for t in (x, x.double())
    )
    if (plain - wide).abs().max() < 5e-4:
        pytest.skip(f"torch {torch.__version__} on this CPU sums channels_last_3d accurately")
    text = ulpfuzz("forms", ".", "--backends", "aten,naive", cwd=tmp_path).stdout
    assert re.findall(r"(as given|flattened) +(\w+) \S+ +(\w+)", text) == [
        ("as given", "imprecise", "imprecise"),
        ("flattened", "imprecise", "imprecise"),
        ("as given", "pass", "imprecise"),
        ("flattened", "pass", "imprecise"),
    ]


def winograd_and_direct(name):
    input, weight = (tensor.array for tensor in load_case(locate(name)).inputs.values())
    fast = runpy.run_path(str(WINOGRAD))["conv2d"](input, weight, None, [0, 0], 2)
    direct = torch.conv2d(torch.tensor(input).double(), torch.tensor(weight).double(), groups=2)
    return torch.tensor(fast), direct.half()


def test_3_winograd_fails_assert_close_and_passes_only_the_budget_meant_for_it(tmp_path):
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close(*winograd_and_direct("winograd_normal"))
    problem, undeclared = (
        load_case(locate("winograd_normal")),
        WINOGRAD.read_text().replace("TRAITS", "UNUSED"),
    )
    assert check(problem, [str(WINOGRAD)])[0].verdict == "pass"
    assert check(problem, [kernel_file(tmp_path, undeclared)])[0].failed
    broken = WINOGRAD.read_text().replace("[0.5, -0.5, 0.5]", "[0.5, -0.5, 0.25]")
    assert check(problem, [kernel_file(tmp_path, broken)])[0].verdict == "wrong"


def test_3_winograd_is_exact_on_small_integers_and_nnpack_is_not():
    assert torch.equal(*winograd_and_direct("winograd_integers"))
    if not torch.backends.nnpack.is_available():
        pytest.skip("this PyTorch has no NNPACK")
    (result,) = check(load_case(locate("winograd_float32")), ["nnpack"])
    assert result.verdict == "pass"
    assert result.error_ulps > 0


@pytest.mark.parametrize("seed", [0, 1])
def test_4_a_cases_bytes_depend_on_no_generator(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    inputs = load_case(locate("stable_values")).inputs
    assert {k: hashlib.sha256(t.array.tobytes()).hexdigest()[:16] for k, t in inputs.items()} == {
        "input": "103070e71168da4c",
        "weight": "0fb7c1c3b78c357a",
        "bias": "6378a870063083d6",
    }


def test_4_every_recipe_keeps_its_bytes():
    def digest(distribution):
        total = hashlib.sha256()
        for dtype in map(DTYPES.get, USUAL):
            for seed in (0, 1, 2**40):
                total.update(
                    Recipe(distribution, seed).expand(70_000 if seed == 1 else 99, dtype).tobytes()
                )
                total.update(
                    Recipe(distribution, seed, 3, 0.5, 2, "max", "one").expand(99, dtype).tobytes()
                )
        return total.hexdigest()[:16]

    assert {name: digest(name) for name in DISTRIBUTIONS} == {
        "integers": "4be1c825c48dd536",
        "normal": "141a9140d83ceba0",
        "positive": "568a06016ef71b03",
        "constant": "8ca2f57230299a4e",
        "offset": "5c5b290046f97c59",
        "wide": "f6d0901b789d6176",
        "extreme": "4c14efa178fd0d24",
        "uniform": "cb0d56f44454e70b",
        "unit": "17fa561a3445f9a6",
    }


def table(done):
    cells = json.loads((done.out / "determinism.json").read_text())["cells"]
    return {(c["output"], c["deterministic_mode"], c["threads"]): c for c in cells}


@pytest.mark.slow
def test_5_index_put_varies_with_threads_unless_the_mode_is_deterministic(tmp_path):
    torch.set_num_threads(8)
    index, values = torch.arange(200_000) % 16, torch.randn(200_000, generator=torch.manual_seed(0))
    runs = {str(torch.zeros(16).index_put((index,), values, True).tolist()) for _ in range(30)}
    torch.set_num_threads(1)
    if len(runs) < 10:
        pytest.skip("index_put's threads do not race on this machine")
    done = ulpfuzz(
        "determinism",
        "index_put_control",
        "--backends",
        "aten",
        "--threads",
        "1,8",
        "--runs",
        30,
        "--fresh",
        0,
        cwd=tmp_path,
    )
    cells = table(done)
    results = {key[1:]: cell["result"] for key, cell in cells.items() if key[0] == "output"}
    assert results == {(False, 1): "D", (False, 8): "ND", (True, 1): "D", (True, 8): "D"}
    assert cells["output", False, 8]["spread_ulps"] > 0
    assert done.status == 0


@pytest.mark.slow
def test_5_the_depthwise_table_has_a_row_for_each_gradient(tmp_path):
    cases = [load_case(path) for path in locate("depthwise").glob("*.json")]
    assert len({(c.dtype, c.inputs["input"].layout, c.inputs["input"].shape) for c in cases}) == 12
    full = load_case(locate("float32_contiguous_2"))
    assert (full.inputs["input"].shape, full.outputs["output"].shape) == (
        (2, 2, 500, 1000),
        (2, 20, 500, 1000),
    )
    tensors = {
        k: replace(t, shape=(*t.shape[:2], 20, 40))
        for k, t in full.tensors.items()
        if k != "weight"
    }
    save_case(full.with_tensors(tensors), tmp_path / "case.json")
    done = ulpfuzz(
        "determinism",
        "case.json",
        "--backends",
        "mkldnn",
        "--threads",
        "1",
        "--runs",
        9,
        "--fresh",
        1,
        cwd=tmp_path,
    )
    rows = [
        (output, mode, 1)
        for output in ("output", "grad_input", "grad_weight")
        for mode in (False, True)
    ]
    assert {
        key: (cell["result"], cell["runs"]) for key, cell in table(done).items()
    } == dict.fromkeys(rows, ("D", 10))
