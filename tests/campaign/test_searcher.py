"""The loop and its deadline, on a clock that the kernel itself moves."""

from pathlib import Path

import pytest
from support import case, kernel_file

from ulpfuzz import Verdict
from ulpfuzz.campaign.gaps import unexplored
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.results import Results
from ulpfuzz.campaign.searcher import search
from ulpfuzz.findings.known import Entry

TICKING = """
import hashlib

def tick(seconds, text=""):
    with open({path!r}, "a") as log:
        print(seconds, text, file=log)

tick({start})

def relu(input):
    tick(1, hashlib.sha1(input.tobytes()).hexdigest() + str(input.shape))
    return {result}
"""
RIGHT = "np.maximum(input, input.dtype.type(0))"
SECOND = 1000
"""The clock's unit is so long that no wait for a worker ever times out."""


class Clock:
    """Each call of the kernel takes one unit, and each import of it `start` units."""

    def __init__(self, folder, result=RIGHT, start=0):
        self.log = Path(folder, "ticks")
        self.log.write_text("")
        source = TICKING.format(path=str(self.log), start=start, result=result)
        self.backend = kernel_file(folder, source)

    @property
    def lines(self):
        return [line.split(" ", 1) for line in self.log.read_text().splitlines()]

    @property
    def calls(self):
        return [text for _, text in self.lines if text]

    def __call__(self):
        return SECOND * sum(int(units) for units, _ in self.lines)

    def search(self, units=None, results=None, **plan):
        results = results or Results()
        deadline = units and units * SECOND
        search(
            Plan(1, deadline, dtypes=["float32"], backends=[self.backend], **plan), results, self
        )
        results.record_open()
        return results


def test_a_timed_run_stops_at_its_deadline(tmp_path):
    clock = Clock(tmp_path)
    results = clock.search(units=100)
    assert 100 <= len(clock.calls) < 140  # A batch that has been sent is finished.
    assert 60 < results.tally.explored <= 100


def test_time_and_cases_differ_only_in_when_they_stop(tmp_path):
    timed = Clock(tmp_path)
    timed.search(units=150)
    calls = timed.calls
    counted = Clock(tmp_path)
    counted.search(cases=100)
    assert len(counted.calls) >= 100
    assert counted.calls == calls[: len(counted.calls)]


@pytest.mark.parametrize("units", [24, 41, 44, 50, 70])
def test_a_failure_that_was_seen_is_reported_wherever_the_deadline_falls(tmp_path, units):
    results = Clock(tmp_path, "np.full_like(input, 7)", start=20).search(units)
    (standing,) = results.standings.values()
    assert (standing.status, standing.finding.kind) == ("new", "wrong")


def test_a_known_list_that_takes_all_the_time_leaves_nothing_explored(tmp_path):
    entries = [
        Entry(
            str(n), "mine", "relu", "output", Verdict.WRONG, (), "x", case=case("relu", input=[n])
        )
        for n in range(9)
    ]
    results = Results()
    results.expect(entries, lambda entry: True)
    Clock(tmp_path).search(units=40, results=results)
    assert results.tally.explored == 0
    assert "the run ended first" in {standing.note for standing in results.standings.values()}
    assert "the known list" in unexplored(results, 0.001)


@pytest.mark.slow
def test_the_shipped_list_takes_a_small_share_until_its_op_fails(tmp_path):
    problems = [case("relu", input=[-n]) for n in range(1, 30)]
    entries = [
        Entry(str(n), "mine", "relu", "output", Verdict.WRONG, (), "x", case=own, shipped=True)
        for n, own in enumerate(problems)
    ]
    settled = []
    for result in (RIGHT, "np.maximum(input, input.dtype.type(0)) + 1"):
        results = Results()
        results.expect(entries, lambda entry: True)
        Clock(tmp_path, result).search(units=400, results=results)
        assert not results.news
        settled.append(sum(own.status != "not run" for own in results.standings.values()))
    assert settled == [1, len(entries)]
