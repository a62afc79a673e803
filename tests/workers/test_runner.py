"""Workers end when they must, and the next case gets a new one."""

import json
import math
import os
import resource
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import case, command, kernel_file

from ulpfuzz.backends.base import Program
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.workers import child, process
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

TRAPS = """
import ctypes, time
def relu(input):
    if input[0] == 1: ctypes.string_at(0)
    if input[0] == 2: time.sleep(600)
    hoard = []
    while input[0] == 3:
        hoard.append(np.ones(1 << 22))
        time.sleep(0.01)
    return input
"""


@pytest.mark.parametrize(
    ("value", "timeout", "verdict", "message"),
    [(1, 60, "crash", "SIGSEGV"), (2, 0.5, "hang", "no answer"), (3, 60, "crash", "0.25 GiB")],
)
def test_a_worker_is_replaced_after_a_fatal_case(tmp_path, value, timeout, verdict, message):
    with available([kernel_file(tmp_path, TRAPS)], Limits(timeout, memory_gib=0.25)) as (runner,):
        (fatal,) = runner.execute(case("relu", input=[value]))
        runner.patience = 100
        (after,) = runner.execute(case("relu", input=[7]))
    assert fatal.verdict == verdict
    assert message in fatal.message
    assert after.outputs["output"][0].tolist() == [7]


def test_a_worker_that_has_stopped_reading_does_not_stop_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_STALL", 0.5)
    monkeypatch.setattr(child, "_LARGE_BYTES", math.inf)
    large = case("relu", input=[7] * 100_000)  # It does not fit in the socket's buffer.
    with available([kernel_file(tmp_path, TRAPS)], Limits(0.1)) as (runner,):
        os.kill(runner._ready_worker().pid, signal.SIGSTOP)
        (stuck,) = runner.execute(large)
        monkeypatch.undo()
        runner.patience = 600
        (after,) = runner.execute(large)
    assert (stuck.verdict, after.verdict) == ("hang", None)


@pytest.mark.parametrize("room", [resource.RLIM_INFINITY, 500_000, 0])
def test_large_arrays_arrive_whole_however_much_shared_memory_there_is(tmp_path, room):
    source = "def sub(input, other, alpha): return input - other"
    values = np.random.default_rng(0).normal(size=(3, 2, 70_000)).astype(np.float32)
    cases = [case("sub", input=first, other=second) for first, second in values]
    backend, limits = kernel_file(tmp_path, source), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with available([backend], Limits()) as (runner,):
            runs = [*runner.execute_batch(cases), *runner.execute_batch(cases[::-1])]
            shared = os.fstat(runner._ready_worker()._shared.descriptor).st_size
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    expected = values[:, 0] - values[:, 1]
    assert np.array_equal(
        [run.outputs["output"][0] for (run,) in runs], [*expected, *expected[::-1]]
    )
    assert (shared > values.nbytes) == (room == resource.RLIM_INFINITY)


def test_any_array_comes_back_from_a_worker_as_it_went(tmp_path):
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype(own.numpy) for own in DTYPES.values()]
    arrays += [grid.T, grid[:, ::2], grid[:0], np.array(1.5), grid.astype(">f4"), grid * 1j]
    with available([kernel_file(tmp_path, TRAPS)], Limits()) as (runner,):
        back = runner._ready_worker().call("apply", dict, {"arrays": arrays}, timeout=30)["arrays"]
    for sent, own in zip(arrays, back, strict=True):
        assert (own.dtype, own.shape, own.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())
        assert own.flags.writeable


def test_a_process_may_have_many_files_open_and_a_worker_leaves_none(tmp_path):
    backend, limits = kernel_file(tmp_path, TRAPS), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    with ExitStack() as stack:
        for _ in range(1024):
            stack.enter_context(open(os.devnull))
        before = set(os.listdir("/proc/self/fd"))
        with available([backend], Limits()) as (runner,):
            runs = [runner.execute(case("relu", input=[value]))[0] for value in (1, 7)]
        assert set(os.listdir("/proc/self/fd")) <= before
    assert [run.verdict for run in runs] == ["crash", None]


def test_the_worker_that_traces_a_reference_leaves_no_file_open(tmp_path):
    made = "one = ulpfuzz.Kernel(lambda x: x.abs(), torch.abs, (torch.ones(3),))"
    backend = kernel_file(tmp_path, f"import torch, ulpfuzz\n{made}")
    before = set(os.listdir("/proc/self/fd"))
    with available([backend], Limits()) as (runner,):
        assert list(runner.references) == ["one"]
    assert set(os.listdir("/proc/self/fd")) <= before


def test_a_slow_import_comes_before_the_first_call_that_needs_it(tmp_path):
    source = "import sys\ndef relu(input): return input * ('colorsys' in sys.modules)"
    plain = case("relu", input=[1])
    with available([kernel_file(tmp_path, source)], Limits()) as (runner,):
        runner.description = replace(runner.description, late_modules=["colorsys"])
        runs = [runner.execute(own)[0] for own in (plain, replace(plain, deterministic=True))]
    assert [run.outputs["output"][0].tolist() for run in runs] == [[0], [1]]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 3), (signal.SIGINT, 3), (signal.SIGKILL, -9)]
)
@pytest.mark.slow
def test_no_worker_outlives_a_run_that_is_stopped(tmp_path, number, status):
    source = """
import os, pathlib, time
def relu(input):
    pathlib.Path("pid.tmp").write_text(str(os.getpid()))
    os.replace("pid.tmp", "pid")
    time.sleep(600)
"""
    arguments = (
        "run",
        "--backends",
        kernel_file(tmp_path, source),
        "--timeout",
        "10m",
        "--workers",
        1,
        "--out",
        "out",
    )
    with subprocess.Popen(command(*arguments), cwd=tmp_path, stdout=subprocess.DEVNULL) as run:
        assert eventually((tmp_path / "pid").exists)
        os.kill(run.pid, number)
        assert run.wait(60) == status
    assert eventually(lambda: not Path("/proc", (tmp_path / "pid").read_text()).exists())
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["complete"] is False


def test_each_batch_of_one_message_gets_its_own_results_whatever_comes_between(tmp_path):
    source = TRAPS + "    \ndef abs(input): raise ValueError('no')"
    values = [[7, 8], [9, 1, 10], [11]]
    batches = [[case("relu", input=[value]) for value in own] for own in values]
    batches.insert(1, [case("abs", input=[1])])
    with available([kernel_file(tmp_path, source)], Limits()) as (runner,):
        found = runner.execute_batches(batches)
    seen = [[run.verdict or run.outputs["output"][0][0] for (run,) in own] for own in found]
    assert seen == [[7, 8], ["error"], [9, "crash", 10], [11]]


def test_jax_does_not_compile_again_what_it_ran_some_dozens_of_programs_ago():
    def born(number):
        source = "import time\nborn = time.time_ns()\nrun = lambda: {'at': np.array(born)}"
        earlier = Execution("", program=Program(f"{source}  # {number}", {}))
        return runner.repeat(case("relu", input=[1]), earlier).outputs["at"][0].item()

    with available(["jax"], Limits()) as (runner,):
        first = [born(number) for number in range(50)]
        assert len(set(first)) == 50
        assert born(0) == first[0]
