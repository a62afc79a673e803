"""`torch.compile`. Its first program takes about a minute, so there are only two."""

import pytest
from support import case

from ulpfuzz import BackendMissing, check


@pytest.mark.long
def test_a_chain_and_a_gradient_are_compiled():
    problems = case("add+relu", input=[1, -2], other=[1]), case("square", input=[1, 2], grad=[1, 3])
    try:
        results = [check(problem, ["inductor"])[0] for problem in problems]
    except BackendMissing as error:
        pytest.skip(str(error))
    assert [(result.verdict, result.kernels) for result in results] == [("pass", ("inductor",))] * 2
