"""Whatever was asked for and never compared makes a command incomplete."""

import pytest
from support import case, cycle, kernel_file, ulpfuzz

from ulpfuzz import save_case

RELU = "def relu(input): return np.where(input <= 0, 0, input).astype(input.dtype)\n"
BACKWARD = """
def relu_backward(grad_output, input):
    if {refuses}:
        raise NotImplementedError
    return np.where(input > 0, grad_output, 0).astype(input.dtype)
"""
ONE_GRADIENT = """
def sub(input, other):
    if input.shape != other.shape or not input.dtype == other.dtype == np.float32:
        raise NotImplementedError
    return np.asarray(input - other)

def sub_backward(grad_output, input, other):
    sub(input, other)
    return {"grad_input": grad_output}
"""


def run(folder, source, *options, cases=20):
    fixed = "--seed", 1, "--workers", 1, *(("--cases", cases) if cases else ())
    return ulpfuzz("run", "--backends", kernel_file(folder, source), *fixed, *options, cwd=folder)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (BACKWARD.format(refuses="True"), "relu_backward: it took no case"),
        (BACKWARD.format(refuses="input.size"), "relu_backward: it took no case"),
        ("def neg(input): raise NotImplementedError", "mine: neg: "),
        (ONE_GRADIENT, "sub: grad_other was left out"),
    ],
)
def test_a_part_of_a_kernel_file_that_was_never_compared_exits_3(tmp_path, source, said):
    done = run(tmp_path, RELU + source)
    assert (done.status, done.summary["complete"]) == (3, False)
    assert said in done.stderr


def test_an_output_that_a_function_leaves_out_can_be_declared(tmp_path):
    assert run(tmp_path, ONE_GRADIENT + "OMITS = {'sub_backward': ['grad_other']}").status == 0
    slip = run(tmp_path, ONE_GRADIENT + "OMITS = {'sub_backward': ['other']}")
    assert (slip.status, "did you mean 'grad_other'" in slip.stderr) == (2, True)


@pytest.mark.parametrize(("sign", "status"), [("-", 0), ("", 1)])
def test_the_shortest_run_reaches_every_function(tmp_path, sign, status):
    neg = f"""
def neg(input): return np.asarray(-input)
def neg_backward(grad_output, input): return np.asarray({sign}grad_output)
"""
    done = run(tmp_path, RELU + BACKWARD.format(refuses="False") + neg, cases=1)
    assert (done.status, done.summary["cases"]) == (status, 1)


def test_a_backward_is_not_owed_in_dtypes_without_gradients(tmp_path):
    assert run(tmp_path, RELU + BACKWARD.format(refuses="True"), "--dtypes", "int32").status == 0


def test_a_named_dtype_that_is_always_refused_exits_3(tmp_path):
    source = (
        "def neg(input):\n    if input.itemsize == 2: raise NotImplementedError\n    return -input"
    )
    done = run(tmp_path, source, "--dtypes", "float32,float16", cases=40)
    assert (done.status, "--dtypes float16: no case was compared" in done.stderr) == (3, True)


def test_a_saved_case_that_there_is_no_time_for_exits_3(tmp_path):
    save_case(case("relu", input=cycle((2**24 + 1,), [1])), tmp_path / "saved" / "large.json")
    save_case(case("relu", input=[1]), tmp_path / "saved" / "small.json")
    done = run(tmp_path, RELU, "--corpus", "saved", "--time", "80s")
    assert (done.status, "no time for 1 of the 2 saved cases" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("given", "status", "said"),
    [
        (["cases/small.json", "cases/neg.json"], 3, "neg.json: no backend ran it"),
        (["cases/small.json", "cases/long.json"], 3, "long.json: relu_backward of mine refused"),
        (["cases"], 3, "long.json"),
        (["cases/small.json", "others"], 0, ""),
    ],
)
def test_replay_owes_the_cases_that_were_given(tmp_path, given, status, said):
    save_case(case("relu", input=[1], grad=[1]), tmp_path / "cases" / "small.json")
    save_case(case("relu", input=[1, 2], grad=[1, 1]), tmp_path / "cases" / "long.json")
    save_case(case("neg", input=[1]), tmp_path / "cases" / "neg.json")
    save_case(case("abs", input=[1]), tmp_path / "others" / "abs.json")
    backend = kernel_file(tmp_path, RELU + BACKWARD.format(refuses="input.size > 1"))
    done = ulpfuzz("replay", *given, "--backends", backend, cwd=tmp_path)
    assert (done.status, said in done.stderr) == (status, True)


def test_a_sweep_of_gradients_that_compared_none_exits_3(tmp_path):
    options = "--ops", "relu", "--dtypes", "float16", "--backends", kernel_file(tmp_path, RELU)
    done = ulpfuzz("sweep", "--gradients", *options, "--out", "out", cwd=tmp_path)
    assert (done.status, "no backend gave a gradient" in done.stderr) == (3, True)
