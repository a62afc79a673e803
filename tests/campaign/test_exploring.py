"""What a run draws and sends: its size limit, its lanes, what a library turns down, and packs."""

import time
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest
from support import case, cycle, kernel_file, snippet, ulpfuzz

from ulpfuzz.campaign import exploring
from ulpfuzz.campaign.appetite import Appetite
from ulpfuzz.campaign.exploring import Explorer
from ulpfuzz.campaign.jobs import Explore, Lane, Turn
from ulpfuzz.campaign.packs import Member, Packs
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.schedule import Schedule
from ulpfuzz.campaign.sources import sources_by_lane
from ulpfuzz.checking import check_batch
from ulpfuzz.generation import stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import edits
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

LOGGING = """
def softmax(input, dim):
    with open({log!r}, "a") as log:
        print(input.size, file=log)
    raise NotImplementedError("no case is taken, so that none is run twice")
"""


def test_no_drawn_case_is_larger_than_asked_and_their_elements_are_counted(tmp_path):
    log = tmp_path / "sizes"
    backend = kernel_file(tmp_path, LOGGING.format(log=str(log)))
    options = "--backends", backend, "--cases", 900, "--seed", 1, "--workers", 1
    done = ulpfuzz("run", *options, "--largest", 100, cwd=tmp_path)
    sizes = [int(line) for line in log.read_text().split()]
    assert done.summary["cases"] == 900 <= len(sizes)
    assert 64 < max(sizes) <= 100
    assert 900 < done.summary["elements"] <= sum(sizes)


def test_a_limit_that_no_case_meets_is_refused(tmp_path):
    options = "--ops", "conv2d", "--backends", "naive", "--cases", 5
    done = ulpfuzz("run", *options, "--largest", 1, cwd=tmp_path)
    assert done.status == 2
    assert "--largest 1" in done.stderr


def test_a_compiler_gets_a_quarter_of_the_time_however_slow_it_is():
    with available(["naive", "aten", "jax", "onnxruntime"], Limits()) as runners:
        lanes = sources_by_lane(plan := Plan(1, ops=["relu"]), runners, print)
        (counted,) = sources_by_lane(Plan(1, cases=9), runners, print)
    assert [lane.backends for lane in lanes] == [("aten", "onnxruntime"), ("naive",), ("jax",)]
    assert len(counted.backends) == len(runners)
    assert len({own.stream.config(0)[0] for own in lanes.values()}) == len(lanes)
    schedules = {lane: Schedule(plan, lane, {"drawn": 1}, {}) for lane in lanes}
    seconds, spent = dict(zip(lanes, (0.01, 0.1, 5), strict=True)), dict.fromkeys(lanes, 0)
    while sum(spent.values()) < 200:
        lane = min(lanes, key=lambda lane: schedules[lane].progress)
        for turn in schedules[lane].turns(0.25):
            schedules[lane].charge(turn.source, seconds[lane])
            spent[lane] += seconds[lane]
    assert [own / 200 for own in spent.values()] == pytest.approx([0.74, 0.01, 0.25], abs=0.03)


def test_a_lane_draws_only_its_own_ops_and_gets_next_to_no_time_without_any():
    with available(["mkldnn", "jax"], Limits()) as runners:
        both = sources_by_lane(Plan(1, ops=["conv2d", "erfinv"]), runners, print)
        library, compiler = sources_by_lane(Plan(1, ops=["erfinv"]), runners, print)
    drawn = [{op for op, _ in sources.stream.cells} for sources in both.values()]
    assert drawn == [{"conv2d"}, {"conv2d", "erfinv"}]
    assert library.weight < compiler.weight / 10


def test_the_cases_of_a_batch_have_one_config_in_the_deterministic_mode_too(monkeypatch):
    monkeypatch.setattr(stream, "_DETERMINISTIC_SHARE", 1)
    plan = Plan(1, ops=["mish", "softmax"], largest=300)
    with available(["mkldnn"], Limits()) as runners:
        (sources,) = sources_by_lane(plan, runners, print).values()
    for name, source in sources.by_name.items():
        for batch in islice(source.batches(0), 3) if source.cells else ():
            assert len({own.config for own in batch.cases}) == 1, name


def explored(backends, source, **options):
    """What one turn of a source on `exp` has covered."""
    replies = []
    with available(backends, Limits()) as runners:
        plan = Plan(1, ops=["exp"], dtypes=["float32"], **options)
        explorer = Explorer(plan, runners, replies.append, time.monotonic)
        explorer.explore(Explore([Turn(next(iter(explorer.cells)), source, 0, 8)]))
    return replies[-1].tally


def test_a_timed_run_gives_echoes_only_to_a_backend_that_sees_their_layouts():
    timed, counted = (explored(["aten", "onnxruntime"], "drawn", cases=n) for n in (None, 8))
    assert timed.configs >= counted.configs + 2
    assert timed.backends["aten"]["compared"] == timed.cases > counted.cases == 8
    assert timed.backends["onnxruntime"]["compared"] <= 8


def test_a_library_is_seldom_sent_what_it_has_kept_refusing():
    refused = case("softmax", params={"dim": 0}, input=[1.0, 2.0])
    other = edits.with_dtype(refused, "float64")
    with available(["mkldnn", "aten"], Limits()) as (library, aten):
        appetite = Appetite()
        for runner in (library, aten) * 6:
            appetite.note(runner, refused, taken=False)
        assert 0 < sum(appetite.may_take(library, refused) for _ in range(40)) <= 5
        assert appetite.may_take(library, other) and appetite.may_take(aten, refused)
        appetite.note(library, refused, taken=True)
        assert all(appetite.may_take(library, refused) for _ in range(10))


@pytest.mark.slow
def test_a_pack_gives_each_member_the_results_that_it_gets_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    first = edits.with_gradients(case("tanh", input=cycle((3, 5), [0.5, -1, 2])))
    with available(["inductor", "aten"], Limits()) as (runner, aten):
        # Each product ends one C++ kernel, and another follows it.
        lines = "return ((x.sin() @ x).cos() @ x).tanh()"
        second = snippet(aten, lines, x=cycle((4, 4), [1, -2, 0.5]))
        batches, packs = [[first, edits.with_normal_values(first, 1)], [second]], Packs(runner)
        assert not list(packs.add(Member([replace(first, threads=2)], False), None))
        waiting, full = (list(packs.add(Member(cases, False), None)) for cases in batches)
        libraries = list(tmp_path.rglob("*.main.cpp"))
        (alone,) = check_batch(runner, [Judge(second)])
    screened = [outcomes for _, _, outcomes in full]
    assert not waiting
    assert [[own.verdict for own in outcomes] for outcomes in screened] == [["pass"] * 2, ["pass"]]
    assert list(screened[0][1].comparisons) == ["output", "grad_input"]
    packed = screened[1][0].execution
    assert packed.program.source == alone.execution.program.source
    assert (packed.outputs["output"][0] == alone.execution.outputs["output"][0]).all()
    kernels = [path.read_text().count("static void kernel_") for path in libraries]
    assert sorted(filter(None, kernels)) == [1, 3], "a library for each pass"


def test_a_run_of_our_own_ops_gives_their_namesakes_little_time():
    def share(*ops):
        cells = {"drawn": 1, "functions": 1}
        schedule = Schedule(Plan(1, ops=ops), Lane(("aten",), 1, 1), cells, {})
        for _ in range(2000):
            for turn in schedule.turns(0.25):
                schedule.charge(turn.source, 0.1)
        return schedule.taken["functions"] / schedule.taken["drawn"]

    assert share("softmax") == pytest.approx(share("softmax", "linalg.svd") / 4, rel=0.1)


def test_configs_that_run_together_come_out_as_they_do_one_by_one(monkeypatch):
    def explored_by(most):
        monkeypatch.setattr(exploring, "_MOST_TOGETHER", most)
        replies, plan = [], Plan(1, ops=["softmax", "var", "avg_pool2d", "pow"], largest=2000)
        explorer = Explorer(plan, runners, replies.append, lambda: 0)
        explorer.explore(Explore([Turn(next(iter(explorer.cells)), "drawn", 9, 400)]))
        signatures = Counter(reply.signature for reply in replies[:-1])
        return replies[-1].tally.backends, signatures

    with available(["aten", "onnxruntime"], Limits()) as runners:
        sizes, execute = [], runners[0].execute_batches
        runners[0].execute_batches = lambda own, *rest: (
            sizes.append(len(own)) or execute(own, *rest)
        )
        alone, together = explored_by(1), explored_by(16)
    assert alone == together
    assert alone[1]
    assert max(sizes) > 8
