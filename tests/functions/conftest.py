import pytest

from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available


@pytest.fixture(scope="package")
def aten():
    with available(["aten"], Limits()) as (runner,):
        yield runner
