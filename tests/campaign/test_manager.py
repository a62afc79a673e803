"""The loop and its deadline, on a clock that the kernel itself moves."""

import math
from functools import partial
from pathlib import Path

import pytest
from support import case, kernel_file

from ulpfuzz import Verdict
from ulpfuzz.campaign import allowance, manager
from ulpfuzz.campaign.allowance import Allowance
from ulpfuzz.campaign.jobs import Diagnose, Explore, Related, Sighting
from ulpfuzz.campaign.local import run_inline
from ulpfuzz.campaign.manager import Manager
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.results import Hits, Results
from ulpfuzz.campaign.searcher import Searcher
from ulpfuzz.campaign.store import Store
from ulpfuzz.campaign.waiting import Stake
from ulpfuzz.checking import Failure, check
from ulpfuzz.findings.evidence import as_it_stands, repro_writer
from ulpfuzz.findings.identity import signature
from ulpfuzz.findings.known import Entry
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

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
        plan = Plan(1, deadline, dtypes=["float32"], backends=[self.backend], **plan)
        run_inline(Manager(plan, results, Store(None), self), self)
        return results


def test_a_timed_run_stops_at_its_deadline(tmp_path):
    clock = Clock(tmp_path)
    results = clock.search(units=100)
    assert 100 <= len(clock.calls) < 140  # A batch that has been sent is finished.
    assert 60 < results.tally.explored <= 100


def test_more_cases_only_add_to_the_cases_of_a_seed(tmp_path):
    calls = []
    for cases in (100, 150):
        (clock := Clock(tmp_path)).search(cases=cases)
        calls.append(clock.calls)
    assert len(calls[0]) >= 100
    assert calls[0] == calls[1][: len(calls[0])]


@pytest.mark.parametrize("units", [24, 41, 44, 50, 70])
def test_a_failure_that_was_seen_is_reported_wherever_the_deadline_falls(tmp_path, units):
    results = Clock(tmp_path, "np.full_like(input, 7)", start=20).search(units)
    assert ("new", "wrong") in {(row.status, row.finding.kind) for row in results.rows.values()}


@pytest.mark.parametrize(("units", "given_up"), [(250, True), (25_000, False)])
def test_a_diagnosis_takes_a_hundredth_of_the_time_that_is_left(tmp_path, units, given_up):
    clock, replies = Clock(tmp_path, "np.fmax(input, input.dtype.type(0))"), []
    with available([clock.backend], Limits()) as (runner,):
        (outcome,) = check(runner, Judge(case("relu", input=[math.nan, 1, 2])))
        searcher = Searcher(Plan(1, units * SECOND), [runner], replies.append, clock)
        searcher.perform(Diagnose(as_it_stands(runner, Failure(outcome, "output"))))
        assert runner.deadline == units * SECOND
    *_, found, done = replies
    assert done.seconds <= math.ceil(units / 100) * SECOND
    assert found.finding is None if given_up else found.finding.cause.name == "lost_nan"


def test_a_new_cause_is_tried_in_the_other_lanes_before_it_is_examined(tmp_path):
    clock = Clock(tmp_path, "np.fmax(input, input.dtype.type(0))")
    plan = Plan(1, 25_000 * SECOND, ops=["relu"], backends=[clock.backend, "jax"])
    own, lost = Manager(plan, Results(), Store(None), clock), case("relu", input=[math.nan, 1, 2])
    own.join("", plan.backends)
    with available(plan.backends, Limits()) as runners:
        searcher, jobs = Searcher(plan, runners, partial(own.take, ""), clock), []
        failure = Failure(check(runners[0], Judge(lost))[0], "output")
        sort, exemplar = signature("mine", failure, frozenset()), as_it_stands(runners[0], failure)
        own.take("", Sighting(sort, Hits.of(failure), exemplar, repro_writer(runners[0], failure)))
        for _ in range(2):
            jobs += [job for _, job in own.hand_out()]
            searcher.perform(jobs[-1])
    assert jobs == [Diagnose(exemplar), Explore([Related(lost, ["jax"])])]


def test_a_long_known_list_takes_only_its_share(tmp_path):
    problems = (case("relu", input=[n]) for n in range(40))
    entries = [
        Entry(str(n), "mine", "relu", "output", Verdict.WRONG, (), "x", case=own)
        for n, own in enumerate(problems)
    ]
    results = Results()
    results.expect(entries, lambda entry: True)
    Clock(tmp_path).search(units=600, results=results)
    seconds = results.extra["seconds"]
    assert 0.1 < seconds["rechecking"] / sum(seconds.values()) < 0.3
    notes = {row.note for row in results.rows.values()}
    assert notes == {"its case passes on the same kernel", "there was no time to replay its case"}


@pytest.mark.slow
def test_examining_takes_only_its_share_and_what_is_left_is_still_reported(tmp_path):
    results = Clock(tmp_path, "np.full_like(input, 7)").search(units=1500)
    seconds = results.extra["seconds"]
    assert 0 < seconds["examining"] / sum(seconds.values()) < 0.3
    left = results.extra["unexamined"]
    assert left and all(own["id"] in results.findings for own in left)


def test_an_unexamined_finding_says_what_else_fails_on_its_case(tmp_path, monkeypatch):
    for name in ("_GRAVE_SHARE", "_MILD_SHARE", "_ROUTINE_SHARE", "_SHORT_SECONDS"):
        monkeypatch.setattr(allowance, name, -1)
    monkeypatch.setattr(manager, "_RESERVED_SHARE", 0.8)
    monkeypatch.setattr(manager, "_MOST_RESERVED", math.inf)
    clock, results = Clock(tmp_path, "np.full_like(input, 7)"), Results()
    other = kernel_file(tmp_path, "def relu(input): return np.full_like(input, 9)", "other")
    plan = Plan(1, 200 * SECOND, dtypes=["float32"], backends=[clock.backend, other])
    run_inline(Manager(plan, results, Store(None), clock), clock)
    own = [finding for finding in results.findings.values() if finding.backend == "mine"]
    assert own and not any(finding.examined for finding in own)
    assert all(finding.also_fails[0].startswith("other output") for finding in own)


@pytest.mark.parametrize(
    ("spent", "owed", "expected"),
    [
        (40, 0, Allowance(Stake.MILD, Stake.ROUTINE)),
        (40, 60, Allowance(Stake.GRAVE, Stake.ROUTINE, ahead=True)),
        (40, 140, Allowance(Stake.GRAVE, Stake.GRAVE, ahead=True, roomy=False)),
        (120, 10, Allowance(None, Stake.ROUTINE, ahead=True)),
        (170, 0, Allowance(None, None, ahead=True, roomy=False)),
    ],
)
def test_mild_failures_never_take_the_time_that_grave_ones_are_owed(spent, owed, expected):
    assert Allowance.at(200, 600, 1, spent, owed) == expected


def test_only_a_run_of_minutes_has_room_to_seek_further_failures():
    assert [Allowance.at(1, length, 1, 0, 0).roomy for length in (60, 300)] == [False, True]


def test_a_long_run_examines_no_further_ahead_than_one_of_five_minutes():
    assert Allowance.at(100, 300, 1, 40, 0).examining == Stake.GRAVE
    assert Allowance.at(100, 30_000, 1, 50, 0).examining is None
