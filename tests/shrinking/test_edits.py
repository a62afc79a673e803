"""The edits that shrinking makes give a case or None, whatever the case."""

import numpy as np
from support import case, drawn

from ulpfuzz.shrinking.features import features
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.ops import OPS


def test_groups_of_no_channels_can_be_cut():
    empty = case("group_norm", params={"num_groups": 8}, input=np.ones((2, 0, 3)))
    (groups,) = (own for own in edits.dimensions(empty) if own.param == "num_groups")
    fewer = edits.cut(empty, groups, [0])
    assert (fewer.params["num_groups"], fewer.inputs["input"].shape) == (1, (2, 0, 3))


def test_a_case_with_an_empty_axis_can_be_edited():
    edited = set()
    for op in OPS:
        for own in drawn(2, [op], keep=lambda candidate: candidate.work < 5000):
            for empty in filter(None, (edits.cut(own, d, []) for d in edits.dimensions(own))):
                cuts = [edits.cut(empty, d, [0]) for d in edits.dimensions(empty)]
                undone = [feature.undone() for feature in features(empty)]
                edited |= {smaller.op for smaller in cuts + undone if smaller}
    assert len(edited) > 120


def test_a_dimension_that_one_tensor_has_twice_is_not_lengthened_without_limit():
    diagonal = case("einsum", params={"equation": "ii,j->j"}, input=[[1, 2], [3, 4]], other=[1])
    (position,) = (n for n, own in enumerate(edits.dimensions(diagonal)) if len(own.places) == 2)
    assert edits.resized(diagonal, position, 512).inputs["input"].shape == (512, 512)
    assert edits.resized(diagonal, position, 4096) is None


def test_a_case_of_many_axes_stays_small_enough_to_judge_when_each_grows():
    seven = case("selu", input=np.ones((2,) * 7))
    assert edits.roomy(seven, 16).inputs["input"].shape == (16, 16, 16, 2, 2, 2, 2)
    assert 1 << 20 < edits.longer(seven, 16).size <= 1 << 25
