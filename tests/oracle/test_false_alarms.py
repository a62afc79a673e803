"""Correct kernels of every op raise no alarm. `make bench PARTS=alarms` runs a million cases."""

from collections import Counter

import pytest
from rounded_once import WIDENED, judged

from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available


@pytest.mark.parametrize("configs", [490, pytest.param(4600, marks=pytest.mark.long)])
def test_a_wider_result_that_is_rounded_once_raises_no_alarm(configs):
    with available(["aten"], Limits()) as (aten,):
        counts, alarms = judged(aten, 1, configs, 3)
    assert [(own.case, own.of(own.output)) for _, own in alarms] == []
    passed = {op for op, verdict in counts if verdict == "pass"}
    assert passed == set(WIDENED)
    verdicts = Counter(verdict for _, verdict in counts.elements())
    assert verdicts["undecided"] < 0.03 * verdicts.total()
    assert verdicts["PyTorch's own"] < 0.01 * verdicts.total()
