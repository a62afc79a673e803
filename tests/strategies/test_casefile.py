import copy
import json

import numpy as np
import pytest
import torch
from support import DATA, case, drawn

from ulpfuzz import Case, CaseError, Tensor, load_case, save_case
from ulpfuzz.strategies import Storage
from ulpfuzz.strategies.dtypes import DTYPES, USUAL

CONV = {
    "format": 1,
    "op": "conv2d",
    "params": {"stride": 2},
    "inputs": {
        "input": {
            "dtype": "float32",
            "shape": [1, 2, 3, 3],
            "cycle": [1, 2],
            "layout": "channels_last",
        },
        "weight": {"dtype": "float32", "shape": [1, 2, 1, 1], "values": [1, "-inf"]},
    },
}


def changed(path, value):
    data = copy.deepcopy(CONV)
    *parents, last = path.split(".")
    target = data
    for key in parents:
        target = target[key]
    target[last] = value
    return json.dumps(data)


def reloaded(original, folder):
    save_case(original, folder / "case.json")
    return load_case(folder / "case.json")


def test_format_1_opens_whole():
    loaded = load_case(DATA / "format1.json")
    start, mat1, mat2 = loaded.inputs.values()
    assert (loaded.threads, loaded.route, loaded.deterministic, loaded.repeats) == (
        2,
        "dense",
        True,
        3,
    )
    assert loaded.params == {"beta": 1, "alpha": 2}
    assert start.array.tobytes() == np.float32([0.1, -0.0, np.nan, -np.inf]).tobytes()
    assert (start.strides, start.offset) == ((1, 3), 1)
    assert mat1.array.tolist() == [[1, 0, 0, 1], [0, 0, 1, 0]]
    assert mat1.storage == Storage("bsr", block=(1, 2), explicit_zeros=True)
    assert mat2.storage == Storage("coo", dense_dims=1, duplicates=True)
    assert mat2.array.ravel().tolist() == [1.5, 1.0, 0.0, 0.0, 0.0, 0.0, 1.5, 3.4028234663852886e38]
    assert loaded.grad_output.array.tolist() == [[1, 1], [1, 1]]


def test_drawn_cases_survive_saving(tmp_path):
    for original in drawn(300, keep=lambda case: case.size < 5000):
        assert reloaded(original, tmp_path) == original


@pytest.mark.parametrize("dtype", USUAL)
def test_saving_keeps_every_bit(dtype, tmp_path):
    kind = DTYPES[dtype].numpy
    values = np.frombuffer(np.random.default_rng(0).bytes(4000 * kind.itemsize), kind)
    if DTYPES[dtype].floating:
        with np.errstate(invalid="ignore"):
            special = np.array([-0.0, np.nan, np.inf, -np.inf, DTYPES[dtype].smallest_subnormal])
            values = np.concatenate([values[values == values], special.astype(kind)])
    loaded = reloaded(case("abs", input=Tensor.of(values)), tmp_path)
    assert loaded.inputs["input"].array.tobytes() == values.tobytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_bom_and_crlf_read_like_a_clean_file(encoding, tmp_path):
    text = json.dumps(CONV, indent=1)
    (tmp_path / "clean.json").write_text(text)
    (tmp_path / "windows.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_case(tmp_path / "windows.json") == load_case(tmp_path / "clean.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: not valid JSON"),
        ("[1]", "expected an object"),
        ("[" * 100_000, "not valid JSON"),
        ('{"format": 1, "format": 1}', "'format': appears twice"),
        (changed("format", 2), "format: found 2; this version reads format 1, so upgrade"),
        (changed("op", "conv2D"), "op: unknown op 'conv2D'; did you mean 'conv2d'?"),
        (changed("op", ["conv2d"]), "op: found ['conv2d']; expected a string"),
        (changed("thread", 2), "did you mean 'threads'?"),
        (changed("threads", 0), "threads: found 0"),
        (changed("route", "to_mkl"), "did you mean 'to_mkldnn'?"),
        (changed("params.strides", 1), "did you mean 'stride'?"),
        (changed("params.stride", 0), "params.stride: found 0"),
        (changed("params.stride", [1, 1, 1]), "params.stride: found [1, 1, 1]"),
        (changed("params.padding", "same"), "params.padding: 'same' needs a stride of 1"),
        (changed("params.padding", "1); import os #"), "params.padding: found"),
        (changed("params.groups", True), "params.groups: found True"),
        (changed("params.groups", 2), "params.groups: 2 does not divide"),
        (changed("inputs.weight", None), "inputs.weight: missing"),
        (
            changed("inputs.weight.dtype", "flaot32"),
            "inputs.weight.dtype: unknown dtype 'flaot32'; did you mean 'float32'?",
        ),
        (
            changed("inputs.weight.dtype", "float16"),
            "inputs.weight.dtype: found float16; expected float32",
        ),
        (
            changed("inputs.weight.dtype", "int32"),
            "inputs.weight.values[1]: found '-inf'; expected an int32",
        ),
        (
            changed("inputs.weight.values", [1]),
            "inputs.weight.values: found 1; shape [1, 2, 1, 1] needs 2",
        ),
        (changed("inputs.weight.values", [1, None]), "inputs.weight.values[1]: found None"),
        (changed("inputs.weight.cycle", [1]), "inputs.weight: found ['values', 'cycle']"),
        (
            changed("inputs.weight.strides", [0, 0, 0, 0]),
            "inputs.weight.strides: a stride of 0 needs",
        ),
        (changed("inputs.weight.storage", "cso"), "inputs.weight.storage: unknown storage"),
        (changed("inputs.input.cycle", []), "inputs.input.cycle: found no values"),
        (changed("inputs.input.shape", [1, 3, 3, 3]), "inputs.input.shape: found [1, 3, 3, 3]"),
        (changed("inputs.input.shape", [1, 2, -3, 3]), "inputs.input.shape: found [1, 2, -3, 3]"),
        (
            changed("inputs.input.shape", [10**6, 2, 10**6, 10**6]),
            "inputs.input: needs 2000000000000000000 elements",
        ),
        (changed("params.padding", 10**9), "raise it with --max-elements"),
        (changed("inputs.weight.strides", [1, 10**15, 1, 1]), "raise it with --max-elements"),
        (
            changed("grad_output", {"dtype": "float32", "shape": [1], "cycle": [1]}),
            "grad_output.shape: found [1]",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_named_with_its_field(text, message, tmp_path):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(CaseError) as caught:
        load_case(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert message in str(caught.value)


def test_the_size_limit_is_adjustable(tmp_path):
    (path := tmp_path / "case.json").write_text(json.dumps(CONV))
    assert load_case(path, max_elements=18).size == 20
    with pytest.raises(CaseError, match="the limit is 17"):
        load_case(path, max_elements=17)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int32"])
def test_duplicate_entries_add_up_in_every_dtype(dtype):
    values = Tensor.of([3, 0, -8], dtype).array
    parts = Storage("coo", duplicates=True).encode(values)
    total = np.zeros(3)
    np.add.at(total, parts["indices"][0], parts["values"].astype(float))
    assert (len(parts["values"]), total.tolist()) == (4, [3, 0, -8])


def test_a_torch_tensor_keeps_its_dtype_values_and_strides():
    given = torch.arange(12.0).bfloat16().requires_grad_().view(3, 4).t()[1:]
    tensor = Tensor.of(given)
    assert (tensor.dtype, tensor.strides, tensor.offset) == ("bfloat16", (1, 4), 1)
    assert tensor.array.astype(float).tolist() == given.tolist()


def test_a_large_tensor_is_saved_beside_its_case_in_no_more_bytes(tmp_path):
    values = torch.randn(300, 200, generator=torch.Generator().manual_seed(0)).bfloat16().t()
    large = Case("relu", {"input": Tensor.of(values)})
    save_case(large, tmp_path / "case.json")
    (beside,) = tmp_path.glob("*.safetensors")
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2 * 300 * 200 + 500
    assert load_case(tmp_path / "case.json") == large
    beside.write_bytes(beside.read_bytes()[:-2])
    with pytest.raises(CaseError, match=r"inputs\.input\.file: .* cannot be read"):
        load_case(tmp_path / "case.json")
