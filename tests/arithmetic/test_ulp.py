import numpy as np
import pytest

from ulpfuzz.arithmetic.ulp import ulp_distance
from ulpfuzz.strategies.dtypes import DTYPES


def every_value(dtype):
    """In the order of their bits: the non-negative ones rise, then the negative ones fall."""
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(dtype.numpy).astype(np.float64)


@pytest.fixture(params=["float16", "bfloat16"])
def dtype(request):
    return DTYPES[request.param]


def test_every_value_is_one_ulp_from_the_next_larger(dtype):
    values = every_value(dtype)
    finite = np.isfinite(values[:-1]) & np.isfinite(values[1:])
    assert finite.sum() > 63000
    assert (ulp_distance(values[1:], values[:-1], dtype)[finite] == 1).all()


def test_every_value_is_no_distance_from_itself(dtype):
    values = every_value(dtype)
    assert not ulp_distance(values, values, dtype).any()


def test_every_number_is_infinitely_far_from_nan(dtype):
    numbers = every_value(dtype)[~np.isnan(every_value(dtype))]
    nans = np.full_like(numbers, np.nan)
    assert np.isinf(ulp_distance(numbers, nans, dtype)).all()
    assert np.isinf(ulp_distance(nans, numbers, dtype)).all()


def test_rounding_goes_to_the_nearer_neighbour_in_one_step(dtype):
    values = np.unique(every_value(dtype)[np.isfinite(every_value(dtype))])
    middle = (values[:-1] + values[1:]) / 2
    assert (dtype.round(np.nextafter(middle, np.inf)).astype(np.float64) == values[1:]).all()
    assert (dtype.round(np.nextafter(middle, -np.inf)).astype(np.float64) == values[:-1]).all()
    assert not (dtype.round(middle).view(np.uint16) & 1).any()


@pytest.mark.parametrize("name", [name for name, dtype in DTYPES.items() if dtype.foreign])
def test_a_number_just_beside_a_tie_is_rounded_only_once(name):
    dtype, bits = DTYPES[name], np.dtype(f"u{DTYPES[name].numpy.itemsize}")
    every = np.arange(np.iinfo(bits).max // 2, dtype=bits).view(dtype.numpy)
    every = every[: np.argmax(every == dtype.largest) + 1].astype(np.float64)
    ties = (every[:-1] + every[1:]) / 2
    assert (dtype.round(ties * (1 - 2.0**-40)) == every[:-1]).all()
    assert (dtype.round(ties * (1 + 2.0**-40)) == every[1:]).all()
    assert not (dtype.round(ties).view(bits) % 2).any()
