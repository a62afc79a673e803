import numpy as np
import pytest
from support import case, cycle, drawn, kernel_file

from ulpfuzz.analyses.forms import check_form, forms
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import Storage
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

GROUPED = case(
    "conv1d",
    params={"groups": 2},
    input=cycle((3, 4, 5), [1, 2, -1]),
    weight=cycle((2, 2, 2), [1, 3, 2]),
)


def verdicts(backend, problem):
    with available([backend], Limits()) as (runner,):
        return {
            form.name: check_form(runner, Judge(problem), form).verdict for form in forms(problem)
        }


@pytest.mark.parametrize(
    ("problem", "others"),
    [
        (GROUPED, ["split by group", "one by one"]),
        (
            case("batch_norm", params={"training": True}, input=np.ones((2, 2, 2, 2, 2))),
            ["flattened"],
        ),
        (case("matmul", input=np.ones((2, 2)), other=[1, 1]), ["sparse", "one by one"]),
        (case("exp", input=cycle((1,), [1], storage=Storage("coo"))), ["dense"]),
        (case("softmax", params={"dim": 0}, input=[1, 2]), []),
    ],
)
def test_the_forms_of_an_op(problem, others):
    assert [form.name for form in forms(problem)] == ["as given", *others]


def small(case):
    return case.work < 1000


@pytest.mark.slow
def test_every_form_is_the_same_problem():
    seen = set()
    with available(["naive"], Limits()) as (runner,):
        for problem in [*drawn(250, keep=small), *drawn(40, ["group_norm"], keep=small)]:
            judge = Judge(problem)
            for form in forms(problem):
                assert not check_form(runner, judge, form).verdict.failed, (form.name, problem)
                seen.add(form.name)
    assert seen == {"as given", "flattened", "sparse", "dense", "split by group", "one by one"}


def test_a_kernel_that_returns_zeros_both_ways_fails_both_ways(tmp_path):
    source = "def conv1d(input, weight, groups): return np.zeros((len(input), len(weight), 4), 'f')"
    assert set(verdicts(kernel_file(tmp_path, source), GROUPED).values()) == {"wrong"}


def test_only_the_form_that_reaches_a_fault_fails(tmp_path):
    source = """
def conv1d(input, weight, groups):
    first_group = input[:, : weight.shape[1]]
    windows = np.lib.stride_tricks.sliding_window_view(first_group, 2, 2)
    return np.einsum("ncxi,kci->nkx", windows, weight)
"""
    found = verdicts(kernel_file(tmp_path, source), GROUPED)
    assert found == {"as given": "wrong", "split by group": "pass", "one by one": "wrong"}
