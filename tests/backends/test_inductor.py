"""`torch.compile`. The first program of inductor takes about a minute, so there are only two."""

import os
import shutil

import pytest
from support import case

from ulpfuzz import check
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available


@pytest.mark.long
@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="needs a compiler")
def test_a_chain_and_a_gradient_are_compiled():
    problems = case("add+relu", input=[1, -2], other=[1]), case("square", input=[1, 2], grad=[1, 3])
    results = [check(problem, ["inductor"])[0] for problem in problems]
    assert [(result.verdict, result.kernels) for result in results] == [("pass", ("inductor",))] * 2


@pytest.mark.slow
def test_a_worker_compiles_more_programs_than_one_function_may_recompile():
    with available(["compile:eager"], Limits()) as (runner,):
        runs = [runner.execute(case("neg", input=[1] * size))[0] for size in range(1, 12)]
    assert [run.verdict for run in runs] == [None] * 11
