"""What a timed run tries beside its random draws."""

from support import case, cycle

from ulpfuzz.search import edits
from ulpfuzz.search.siblings import siblings
from ulpfuzz.search.stream import Stream


def test_a_case_is_recast_in_its_ops_other_ranks():
    pooled = case(
        "max_pool2d", params={"kernel_size": (1, 2), "padding": (0, 1)}, input=cycle((1, 1, 3), [1])
    )
    found = {c.op: (c.inputs["input"].shape, c.params["padding"]) for c in siblings(pooled, False)}
    assert found == {"max_pool1d": ((1, 3), (1,)), "max_pool3d": ((1, 1, 1, 3), (0, 0, 1))}
    assert "amin" in {c.op for c in siblings(case("amax", input=[1]), True)}


def test_each_op_and_dtype_gets_a_long_case_in_turn():
    stream = Stream(1, ["sum", "relu", "dot"], ["float16", "float32"])
    long = [stream.long(number)[0] for number in range(len(stream.deck))]
    assert sorted((c.op, c.dtype) for c in long) == [
        (op, dtype) for op in ("dot", "sum") for dtype in ("float16", "float32")
    ]
    assert all(edits.extents(c)[0] >= 65504 for c in long)
