"""The size of an element's neighbours."""

import numpy as np
import pytest

from ulpfuzz.oracle.scale import Pooled


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200, 0])
def test_an_element_gets_the_lesser_size_of_its_row_and_its_column(unit):
    pooled = Pooled(np.array([3.0, 3, 3, 21, 3, 0]) * unit, 3)
    wanted = np.array([3, 3, 4.5**0.5, 150**0.5, 3, 4.5**0.5]) * unit
    np.testing.assert_allclose(pooled.everywhere(), wanted)
    np.testing.assert_allclose(pooled[np.array([5, 3])], wanted[[5, 3]])


def test_one_large_value_does_not_speak_for_a_single_row():
    np.testing.assert_array_equal(Pooled(np.array([1.0, 0, 1, 1000]), 4).everywhere(), [2] * 4)
