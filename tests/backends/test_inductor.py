"""`torch.compile`. Its first program takes about a minute, so there are only two."""

import os
import shutil

import pytest
from support import case

from ulpfuzz import check


@pytest.mark.long
@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="needs a compiler")
def test_a_chain_and_a_gradient_are_compiled():
    problems = case("add+relu", input=[1, -2], other=[1]), case("square", input=[1, 2], grad=[1, 3])
    results = [check(problem, ["inductor"])[0] for problem in problems]
    assert [(result.verdict, result.kernels) for result in results] == [("pass", ("inductor",))] * 2
