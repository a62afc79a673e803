"""A framework's repro stays under 40 lines, whatever the case."""

from dataclasses import replace

import pytest
from support import drawn

from ulpfuzz.backends import BUILT_IN
from ulpfuzz.backends.base import Description, Unsupported
from ulpfuzz.checking import Failure, Outcome
from ulpfuzz.findings.repro import repro_files
from ulpfuzz.oracle.verdict import Comparison, Element, Verdict
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.execution import Execution

WRONG = Comparison(Verdict.WRONG, samples=(Element(0, 1.0, 2.0, 0.1, 0.1),))


def one_of_each_op():
    return [case for op in OPS for case in drawn(1, [op], keep=lambda case: case.size < 300)]


def many():
    def small(case):
        return case.size < 3000 and not case.spec.graph

    return [*drawn(250, keep=small), *drawn(40, ["conv2d"], keep=small)]


@pytest.mark.parametrize("cases", [one_of_each_op, pytest.param(many, marks=pytest.mark.long)])
def test_every_repro_is_valid_python_of_under_40_lines(cases):
    longest = {}
    for case in [*cases(), *drawn(8, ["conv2d"], ["float32"], lambda case: case.size < 300)]:
        for backend in (b for b in BUILT_IN.values() if b.accountable and ":" not in b.name):
            for route in backend.routes:
                try:
                    program = next(backend.programs(case, route, Description()))
                except Unsupported:
                    continue
                outcome = Outcome(replace(case, repeats=2), Execution(route), {"output": WRONG})
                files = repro_files(backend, program, Failure(outcome, "output"), 5)
                compile(files["repro.py"], "repro.py", "exec")
                assert "ulpfuzz" not in files["repro.py"]
                lines = files["repro.py"].count("\n")
                longest[backend.name] = max(longest.get(backend.name, 0), lines)
    assert len(longest) == sum(":" not in name for name in BUILT_IN) - 1
    assert max(longest.values()) < 40, longest
