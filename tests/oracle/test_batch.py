"""One evaluation for a batch gives each set of values no more room than it would get alone."""

import numpy as np
import pytest
from support import case

from ulpfuzz import Verdict
from ulpfuzz.arithmetic.traits import KEEPS_TAILS
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.batch import Batch
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import stacking
from ulpfuzz.strategies.dtypes import FLOATS
from ulpfuzz.strategies.ops import OPS


def shared_targets(op, configs, seed):
    stream = Stream(seed, [op], FLOATS, largest=300)
    for number in range(configs):
        rng = stream.random("batch", number)
        drawn = stream.draw(rng, stream.cell(rng))
        cases = stream.value_sets(drawn, rng, 12) if drawn.work < 3000 else [drawn]
        batch = Batch(cases)
        for position, own in enumerate(cases):
            judge = Judge(own)
            for name in own.outputs:
                if shared := batch.target(position, name):
                    yield judge, name, shared[0].errors(shared[1], np.zeros(0))


@pytest.mark.parametrize("family", stacking._RULES)
def test_a_shared_budget_is_no_wider_than_that_of_the_case_alone(family):
    ops, seen = [name for name, op in OPS.items() if op.family == family], 0
    with np.errstate(all="ignore"):
        for op in ops:
            for judge, name, target in shared_targets(op, max(40 // len(ops), 2), seed=1):
                blank = np.zeros(judge.case.outputs[name].shape)
                alone = judge.errors(name, blank, frozenset({KEEPS_TAILS}))
                seen += 1
                assert (target.budget < np.inf)[alone.budget < np.inf].all(), (op, name)
                apart = np.where(alone.exact == target.exact, 0, abs(alone.exact - target.exact))
                assert not (apart > alone.budget / 100).any(), (op, name)
                assert not (target.budget > alone.budget * 1.01).any(), (op, name)
    assert seen > 50


def verdicts(cases, results):
    judges = Judge.of_batch(cases)
    outputs = [{"output": (np.array(result, np.float32), "float32")} for result in results]
    passes = Judge.passes(judges, outputs, frozenset())
    assert any(passes)
    return [
        (passed.get("output") or judge.compare("output", *own["output"], frozenset())).verdict
        for judge, own, passed in zip(judges, outputs, passes, strict=True)
    ]


def test_a_sum_of_whole_numbers_stays_exact_beside_other_values():
    rows = [[1.0] * 900, [2.0] * 900, [0.3] * 900, [0.7] * 900]
    cases = [case("sum", input=row) for row in rows]
    found = verdicts(cases, [900.01, 1800, 270.003, 630])
    assert [own.failed for own in found] == [True, False, False, False]


def test_a_lost_nan_and_a_flipped_zero_are_seen_in_a_batch():
    cases = [case("neg", input=[first, 0.0, 1.5]) for first in (np.nan, np.nan, 2.5, 2.5)]
    results = [[np.nan, -0.0, -1.5], [0, -0.0, -1.5], [-2.5, -0.0, -1.5], [-2.5, 0.0, -1.5]]
    expected = [Verdict.PASS, Verdict.EXTREMAL, Verdict.PASS, Verdict.ADVISORY]
    assert verdicts(cases, results) == expected
