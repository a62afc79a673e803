"""What a timed run tries beside its random draws."""

import math
import random
from dataclasses import replace
from itertools import islice

from support import case, cycle

from ulpfuzz.generation.aimed import Aimed
from ulpfuzz.generation.drawn import Drawn
from ulpfuzz.generation.mutation import mutated
from ulpfuzz.generation.rounds import LayoutRound, LongRound, StorageRound, ValueRound
from ulpfuzz.generation.siblings import siblings, variations
from ulpfuzz.generation.stream import Stream
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.draw import with_values
from ulpfuzz.strategies.values import SPECIALS


def test_a_case_is_recast_in_its_ops_other_ranks():
    pooled = case(
        "max_pool2d", params={"kernel_size": (1, 2), "padding": (0, 1)}, input=cycle((1, 1, 3), [1])
    )
    found = {c.op: (c.inputs["input"].shape, c.params["padding"]) for c in siblings(pooled, False)}
    assert found == {"max_pool1d": ((1, 3), (1,)), "max_pool3d": ((1, 1, 1, 3), (0, 0, 1))}
    assert "amin" in {c.op for c in siblings(case("amax", input=[1]), True)}
    assert "linear" in {c.op for c in siblings(case("mm", input=[[1]], mat2=[[1]]), True)}


def test_a_case_is_varied_in_dtype_and_given_gradients():
    found = {(c.dtype, "grad_input" in c.outputs) for c in variations(case("relu", input=[1]))}
    assert found == {(dtype, True) for dtype in ("float64", "float32", "bfloat16", "float16")}


def test_a_random_config_gets_more_sets_of_values_once_each_op_has_had_many_turns():
    def most(ops, number):
        batches = Drawn(Stream(1, ops, None), value_sets=8).batches(number)
        return max(len(batch.cases) for batch in islice(batches, 10))

    assert [most(["sum"], 3), most(["sum"], 100), most(None, 100)] == [4, 8, 4]


def test_a_pool_gets_a_window_that_is_wholly_masked():
    source = ValueRound(Stream(1, ["max_pool2d"], ["float32"]), foremost=True)
    inputs = (own.inputs["input"].array.ravel() for own in next(source.batches(0)).cases)
    assert any((own[: own.size // 2] == -math.inf).all() for own in inputs)


def test_each_op_and_dtype_gets_a_long_case_in_turn():
    source = LongRound(Stream(1, ["sum", "relu", "dot"], ["float16", "float32"]))
    long = [next(source.batches(number)).cases[0] for number in range(len(source.cells))]
    assert sorted({(c.op, c.dtype) for c in long}) == [
        (op, dtype) for op in ("dot", "sum") for dtype in ("float16", "float32")
    ]
    assert all(edits.extents(c)[0] >= 65504 for c in long)


def test_one_config_meets_every_special_value():
    (batch,) = ValueRound(Stream(1, ["sum"], ["float32"]), foremost=True).batches(0)
    cases = batch.cases
    assert len({c.config for c in cases}) == 1
    assert {c.inputs["input"].data.special for c in cases} == {None, *SPECIALS}


def test_an_elementwise_op_meets_rows_that_fill_its_vector_loop():
    *_, rows = ValueRound(Stream(1, ["fmod"], ["float32"]), foremost=True).batches(0)
    assert {t.shape for c in rows.cases for t in c.inputs.values()} == {(71,)}
    assert max(c.inputs["input"].magnitude for c in rows.cases) > 1e30


def test_every_further_operand_meets_a_nan_and_an_infinity():
    batch, *_ = ValueRound(Stream(1, ["maximum"], ["float32"]), foremost=True).batches(0)
    held = {(name, t.data.special) for c in batch.cases for name, t in c.tensors.items()}
    assert held >= {(name, own) for name in ("other", "grad_output") for own in ("nan", "inf")}


def test_a_unary_op_meets_every_class_of_values_in_one_compile():
    (batch,) = ValueRound(Stream(1, ["sinh"], ["float16"]), foremost=True).batches(0)
    (config,) = {case.config: case for case in batch.cases}.values()
    assert config.grad_output.shape == (71,)
    assert len(batch.cases) > 35


def test_every_op_meets_float16_first_and_every_other_dtype_later():
    stream = Stream(1, None, None)
    foremost, further = (ValueRound(stream, own).cells for own in (True, False))
    ops = {op for op, dtype in foremost if dtype == "float16"}
    assert set(foremost[: len(ops)]) == {(op, "float16") for op in ops}
    assert {*foremost, *further} == {cell for cell in stream.usual_cells if cell[0] != "chain"}


def test_one_config_meets_every_sparse_format():
    batches = StorageRound(Stream(1, ["relu"], ["float32"])).batches(0)
    assert [batch.cases[0].inputs["input"].storage.format for batch in batches] == [
        "coo",
        "csr",
        "csc",
        "bsr",
        "bsc",
    ]


def test_each_tensor_of_one_config_is_the_only_one_with_gaps_once():
    cases = [b.cases[0] for b in LayoutRound(Stream(1, ["addmm"], ["float32"])).batches(0)]
    odd = [[k for k, t in c.tensors.items() if t.layout != "contiguous"] for c in cases]
    assert odd == [[name] for name, tensor in cases[0].tensors.items() if tensor.size > 1]
    assert ["grad_output"] in odd


def test_new_values_reach_every_step_of_a_chain():
    chain = case("neg+add", input=[1], other_2=[2])
    before, other = chain.steps[1].inputs["other"], with_values(chain, "normal", 1)
    assert before != other.steps[1].inputs["other"] == other.inputs["other_2"]


def test_a_mutation_is_valid_and_names_the_network_only_for_its_own_config():
    stream, rng = Stream(1, ["conv2d"], None), random.Random(1)
    inputs = {"input": cycle((1, 2, 5, 5), [1]), "weight": cycle((2, 2, 3, 3), [1])}
    parent = replace(case("conv2d", **inputs), network="net")
    children = [child for _ in range(60) if (child := mutated(parent, stream, rng))]
    assert len({child.config for child in children}) > 15
    assert all((child.network == "net") == (child.config == parent.config) for child in children)


def test_aimed_draws_lie_inside_a_library_and_have_each_sort_of_convolution():
    aim = Aim(["conv2d"], ["float32"])
    source = Aimed(Stream(1, None, None), {"library": aim})
    batches = [batch for number in range(120) for batch in islice(source.batches(number), 1)]
    cases = [batch.cases[0] for batch in batches]
    assert {(batch.aimed_at, c.op, c.dtype) for batch in batches for c in batch.cases} == {
        ("library", "conv2d", "float32")
    }
    weights = [c.inputs["weight"].shape for c in cases]
    assert any(shape[2:] == (1, 1) and min(shape[:2]) >= 16 for shape in weights)
    assert any(c.params["groups"] >= 16 and c.inputs["weight"].shape[1] == 1 for c in cases)
    assert max(shape[-1] for shape in weights) >= 17
    assert max(c.params["padding"][-1] for c in cases) >= 17
