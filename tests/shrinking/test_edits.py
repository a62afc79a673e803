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
