import json

import numpy as np
import pytest
from support import case, first_dtype, kernel_file, ulpfuzz

from ulpfuzz import save_case
from ulpfuzz.analyses.determinism import columns, further_processes
from ulpfuzz.backends.base import Program
from ulpfuzz.strategies.draw import large_case
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

NUDGED = """
import itertools, pathlib
calls = itertools.count()
with open("starts", "a") as log:
    log.write("x")
starts = len(pathlib.Path("starts").read_text())
def exp(input): return np.exp(input) + np.float32((%s) %% 2 * 2**-22)
"""


@pytest.mark.parametrize(("varies", "between"), [("next(calls)", False), ("starts", True)])
def test_a_difference_on_one_thread_fails_and_says_where_it_arises(tmp_path, varies, between):
    save_case(case("exp", input=[0]), tmp_path / "case.json")
    done = ulpfuzz(
        "determinism",
        "case.json",
        "--backends",
        kernel_file(tmp_path, NUDGED % varies),
        cwd=tmp_path,
    )
    (cell,) = json.loads((done.out / "determinism.json").read_text())["cells"]
    assert (done.status, cell["result"], cell["runs"], cell["spread_ulps"]) == (1, "ND", 10, 2)
    assert cell["only_between_processes"] == between == ("not between processes" in done.stdout)
    assert "ND 2/10 2 ULP" in done.stdout
    assert [finding["kind"] for finding in done.findings] == (
        [] if between else ["nondeterministic"]
    )


def test_the_table_says_when_bits_depend_on_the_thread_count(tmp_path):
    import torch

    values, totals = torch.tensor(large_case("sum", "float32").inputs["input"].array), set()
    for threads in (8, 2, 1):
        torch.set_num_threads(threads)
        totals.add(values.sum().item())
    if len(totals) == 1:
        pytest.skip("this sum is the same on any number of threads here")
    done = ulpfuzz("determinism", "--ops", "sum", "--backends", "aten", "--fresh", 0, cwd=tmp_path)
    assert done.status == 0
    assert "The bits depend on the thread count: output\n" in done.stdout


@pytest.mark.parametrize("op", OPS)
def test_every_op_has_a_case_large_enough_to_split_across_threads(op):
    problem = large_case(op, first_dtype(op))
    problem.check_values()
    assert problem.size >= 200_000
    assert (problem.grad_output is None) == (op.startswith("arg") or OPS[op].family == "quantised")


BY_BATCH = """
def linear(input, weight):
    terms = input[:, None] * weight
    return np.add.accumulate(terms[..., ::-1] if len(input) >= 21 else terms, 2)[..., -1]
def relu(input): return np.maximum(input, 0)
def softmax(input, dim): return np.exp(input) / np.exp(input).sum(dim, keepdims=True)
"""


@pytest.mark.parametrize("declared", [False, True])
def test_bits_that_depend_on_the_batch_fail_only_a_kernel_that_says_they_do_not(tmp_path, declared):
    rng = np.random.default_rng(0)
    rows = {"input": rng.normal(size=(3, 50))}
    save_case(case("linear", weight=rng.normal(size=(4, 50)), **rows), tmp_path / "linear.json")
    save_case(case("relu", **rows), tmp_path / "relu.json")
    save_case(case("softmax", params={"dim": 0}, **rows), tmp_path / "softmax.json")
    kernel = kernel_file(tmp_path, 'TRAITS = ["batch_invariant"]' * declared + BY_BATCH)
    done = ulpfuzz(
        "determinism", ".", "--backends", kernel, "--runs", 2, "--fresh", 0, cwd=tmp_path
    )
    cells = json.loads((done.out / "determinism.json").read_text())["cells"]
    found = [(cell["batch_invariant"], cell["batch_sizes"]) for cell in cells]
    assert found == [(False, [1, 21]), (True, None), (None, None)]
    assert "1 ≠ 21" in done.stdout and done.status == int(declared)
    findings = [(own["op"], own["cause"], own["reproduced"]) for own in done.findings]
    assert findings == [("linear", "batch_dependent", True)] * declared


def test_a_further_process_has_the_slow_imports_before_a_deterministic_call_is_timed():
    problem = case("neg", input=[1])
    with available(["aten"], Limits()) as (runner,), further_processes(runner, 1) as (other,):
        assert len(list(columns(runner, problem, [1], 1, [other]))) == 2
        source = "import sys\ndef run(): return {'output': torch.tensor('%s' in sys.modules)}"
        program = Program(source % runner.description.late_modules[-1], {})
        assert other.repeat(problem, Execution("", program=program)).outputs["output"][0]
