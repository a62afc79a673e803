"""A config's values in other layouts and call forms."""

import json
from dataclasses import replace
from random import Random

import pytest
from support import case, cycle, drawn

from ulpfuzz.checking import check_batch
from ulpfuzz.generation.echoes import echoes
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle import judge as judging
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.casefile import from_json, to_text
from ulpfuzz.strategies.values import Recipe
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available


@pytest.fixture(scope="module")
def aten():
    with available(["aten"], Limits()) as (runner,):
        yield runner


def echoes_of(aten, cases, seed=0):
    return list(echoes([check_batch(aten, Judge.of_batch(cases))], aten.offers, Random(seed)))


def test_an_echo_is_judged_as_its_saved_case_would_be(aten):
    stream, forms, count = Stream(0, None, None), set(), 0
    for seed, config in enumerate(drawn(60, keep=lambda own: own.work < 2000)):
        for batch in echoes_of(aten, stream.value_sets(config, Random(seed), 3), seed):
            saved = [from_json(json.loads(to_text(own))) for own in batch.cases]
            assert [own.config for own in saved] == [own.config for own in batch.cases]
            assert saved[0].config != config.config
            shared, alone = check_batch(aten, batch.judges), check_batch(aten, [*map(Judge, saved)])
            assert [own.verdict for own in shared] == [own.verdict for own in alone]
            forms, count = forms | saved[0].call_forms, count + 1
    assert count > 80 and {"out", "in_place"} <= forms


def test_echoes_evaluate_no_reference_again(aten, monkeypatch):
    base = edits.with_gradients(case("add", input=cycle((3, 4), [1, 2, 5]), other=cycle((4,), [3])))
    batches = echoes_of(aten, [base])
    monkeypatch.setattr(judging, "evaluate", None)
    assert len(batches) == 2
    assert {own.verdict for b in batches for own in check_batch(aten, b.judges)} == {"pass"}


def test_an_echo_without_gradients_leaves_the_others_theirs(aten):
    base = edits.with_gradients(case("exp", input=cycle((3, 4), [1, 2, 0.5])))
    every = (echoes_of(aten, [base], seed) for seed in range(9))
    into, *_, last = next(own for own in every if own[0].cases[0].out is not None)
    for batch, name in ((into, "output"), (last, "grad_input")):
        assert batch.judges[0].deviation(name, frozenset(), False).size == 12


def test_values_that_fail_or_would_hide_a_misplaced_element_have_no_echoes(aten):
    mixed = case("relu", input=cycle((3, 4), [1, -2, 3]))
    assert echoes_of(aten, [mixed])
    assert not echoes_of(aten, [case("relu", input=cycle((3, 4), [-1, -2]))])
    assert not echoes_of(
        aten, [mixed.with_recipes({"input": Recipe("constant", 0, absolute=True)})]
    )
    (passed,) = check_batch(aten, [Judge(mixed)])
    failed = replace(passed, comparisons={"output": Comparison(Verdict.WRONG)})
    assert not list(echoes([[passed], [failed]], aten.offers, Random(0)))
