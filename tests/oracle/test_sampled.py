"""The sampled judge on drawn graphs, and the count of judged elements."""

from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, case, cycle

from ulpfuzz import Case, Tensor, check, load_case
from ulpfuzz.checking import judged
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.values import Recipe
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

LAYERS = "matmul+tanh+matmul+tanh+matmul+tanh+matmul"


def deep(dtype):
    def normal(seed, scale):
        return Tensor(dtype, (128, 128), Recipe("normal", seed, scale))

    weights = {f"other{own}": normal(n, 1 / 8) for n, own in enumerate(("", "_3", "_5", "_7"))}
    return Case(LAYERS, {"input": normal(8, 1), **weights}, grad_output=normal(9, 1))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "gain"), [("float32", 1.001), ("bfloat16", 1.25)])
def test_a_graph_that_the_radius_leaves_open_is_sampled_in_a_worker_of_its_own(dtype, gain):
    graph = deep(dtype)
    with available(["jax"], Limits()) as (runner,):
        (run,), judge = runner.execute(graph), Judge(graph)
        assert judged(runner, judge, run).verdict == "pass"
        for name in ("output", "grad_other"):
            spoilt = run.outputs[name][0] * np.float32(gain), dtype
            assert not Judge(graph).compare(name, *spoilt, runner.traits).verdict.failed
            outcome = judged(runner, judge, replace(run, outputs=run.outputs | {name: spoilt}))
            assert (outcome.verdict.failed, outcome.output) == (True, name)


def test_one_sharp_element_does_not_make_an_output_pass():
    def verdict(sharp_rows):
        rows = [[1, 2, 3]] * sharp_rows + [[1e8, 1, -1e8]] * (200 - sharp_rows)
        judge = Judge(case("sum", params={"dim": [1]}, input=rows))
        actual = np.array([6] * sharp_rows + [0] * (200 - sharp_rows), np.float32)
        return judge.compare("output", actual, "float32", frozenset())

    assert (verdict(1).verdict, verdict(1).unjudged) == ("undecided", 0.995)
    assert verdict(190).verdict == "undecided"
    assert verdict(199).verdict == "pass"


def test_what_an_ops_definition_leaves_open_does_not_count():
    inputs = {"input": cycle((100,), [6], "int32"), "other": cycle((100,), [3, 0], "int32")}
    judge = Judge(Case("floor_divide", inputs))
    assert (
        judge.compare("output", np.full(100, 2, np.int32), "int32", frozenset()).verdict == "pass"
    )


def test_elements_on_which_all_runs_agree_raise_no_typical_error():
    """Their spread is 0, and an error of 0 is no multiple of that."""
    problem = load_case(ROOT / "tests" / "data" / "graph_without_spread.json")
    (result,) = check(problem, ["aten"])
    assert result.verdict == "undecided"
