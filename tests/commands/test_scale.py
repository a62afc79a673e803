"""One campaign on several machines: shards that are merged, and a real Dask cluster."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from support import DATA, command, kernel_file, ulpfuzz

from ulpfuzz.campaign.cluster import assign

TWO_FAULTS = """
def neg(input):
    return -np.ascontiguousarray(input).reshape(input.shape) * (1 + (not input.flags.c_contiguous))

def abs(input):
    return input
"""
SCARCE = """
import os
assert os.environ.get("HAS_ACCELERATOR"), "no accelerator"

def square(input):
    return input
"""
STALLING = """
import os, time

def abs(input):
    while input.size > 3000 and os.path.exists({gate!r}):
        open({gate!r} + str(os.getppid()), "w").close()
        time.sleep(0.05)
    return input
"""
CHOSEN = "--seed", 1, "--dtypes", "int32"


@pytest.mark.slow
def test_merged_shards_are_the_whole_run_without_duplicates(tmp_path):
    run = "run", "--cases", 200, *CHOSEN, "--backends", kernel_file(tmp_path, TWO_FAULTS)
    whole = ulpfuzz(*run, cwd=tmp_path).summary
    for shard in (1, 2):
        assert ulpfuzz(*run, "--shard", f"{shard}/2", "--out", shard, cwd=tmp_path).status == 1
    done = ulpfuzz("merge", 1, 2, 2, "--out", "out", cwd=tmp_path)
    assert done.status == 1 and done.summary["backends"] == whole["backends"]
    assert sorted(f["op"] for f in done.findings) == sorted(f["op"] for f in whole["findings"])
    assert all((done.out / finding["repro"]).is_file() for finding in done.findings)
    assert ulpfuzz("accept", "out", "--known", "known.toml", cwd=tmp_path).status == 0
    partial = ulpfuzz("merge", 1, "--out", "half", cwd=tmp_path)
    assert partial.status == 3 and "shard 2/2 is missing" in partial.stderr


def test_an_output_folder_of_format_1_is_merged_and_accepted(tmp_path):
    done = ulpfuzz("merge", DATA / "run_format1", "--out", "out", cwd=tmp_path)
    assert (done.status, done.statuses) == (1, ["new"])
    assert ulpfuzz("accept", DATA / "run_format1", "--known", "k.toml", cwd=tmp_path).status == 0
    assert done.findings[0]["id"] in (tmp_path / "k.toml").read_text()


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2"])
def test_a_shard_that_does_not_exist_is_refused(tmp_path, shard):
    done = ulpfuzz("run", "--shard", shard, cwd=tmp_path)
    assert done.status == 2 and "from 1 to N" in done.stderr


def test_a_worker_with_a_scarce_backend_leaves_the_common_ones_to_others():
    survey = {"cpu": {"aten": "", "cudnn": "no GPU"}, "gpu": {"aten": "", "cudnn": ""}}
    assert assign(survey) == {"cpu": ("aten",), "gpu": ("cudnn",)}
    assert assign({"gpu": survey["gpu"]}) == {"gpu": ("aten", "cudnn")}


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@contextmanager
def dask(kind, *arguments, **environment):
    line = [sys.executable, "-m", f"distributed.cli.dask_{kind}", "--host", "127.0.0.1"]
    quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with subprocess.Popen(
        [*line, *quiet, *map(str, arguments)],
        env=os.environ | environment,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.long
def test_a_cluster_routes_backends_and_survives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    file, common = tmp_path / "scheduler.json", kernel_file(tmp_path, TWO_FAULTS)
    worker = (
        "--scheduler-file",
        file,
        "--nthreads",
        1,
        "--no-nanny",
        "--local-directory",
        tmp_path,
        "--name",
    )
    with (
        dask("scheduler", "--port", 0, "--scheduler-file", file),
        dask("worker", *worker, "plain") as plain,
        dask("worker", *worker, "rich", HAS_ACCELERATOR="1"),
        distributed.Client(scheduler_file=str(file), timeout=120) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        run = "run", "--scheduler", client.scheduler.address, *CHOSEN
        both = f"{common},{kernel_file(tmp_path, SCARCE, 'scarce')}"
        done = ulpfuzz(*run, "--cases", 100, "--backends", both, cwd=tmp_path)
        seen = {(f["backend"], f["machine"].partition("/")[2]) for f in done.findings}
        assert done.status == 1 and seen == {("mine", "plain"), ("scarce", "rich")}

        # Both searchers stall on a large case for as long as this file exists.
        (gate := tmp_path / "gate").touch()
        gated = kernel_file(tmp_path, TWO_FAULTS + STALLING.format(gate=str(gate)), "gated")
        line = command(
            *run, "--cases", 600, "--backends", gated, "--timeout", "200s", "--out", "lost"
        )
        with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
            until(lambda: len(list(tmp_path.glob("gate?*[0-9]"))) == 2)
            plain.kill()
            gate.unlink()
        summary = json.loads((tmp_path / "lost" / "summary.json").read_text())
    assert process.returncode == 1 and len(summary["lost_workers"]) == 1
    assert summary["complete"] and 600 <= summary["cases"] < 700  # A turn may run twice.
    assert sorted(finding["op"] for finding in summary["findings"]) == ["abs", "neg"]


@pytest.mark.long
def test_a_run_frees_its_queues_and_names_a_scheduler_that_it_has_lost(tmp_path):
    distributed = pytest.importorskip("distributed")
    file, kernels = tmp_path / "scheduler.json", kernel_file(tmp_path, TWO_FAULTS)
    worker = "--scheduler-file", file, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path
    with (
        dask("scheduler", "--port", 0, "--scheduler-file", file) as scheduler,
        dask("worker", *worker),
    ):
        with distributed.Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(1, timeout=120)
            address = client.scheduler.address
            run = "run", "--scheduler", address, *CHOSEN, "--backends", kernels
            assert ulpfuzz(*run, "--cases", 100, cwd=tmp_path).status == 1
            until(
                lambda: (
                    not client.run_on_scheduler(
                        lambda dask_scheduler: list(dask_scheduler.extensions["queues"].queues)
                    )
                )
            )
        line = command(*run, "--time", "10m", "--out", "lost")
        with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            until(lambda: any(tmp_path.glob("lost/findings/*")))
            scheduler.kill()
            said = process.stderr.read()
    assert process.returncode == 3
    assert f"lost the Dask scheduler at {address}" in said and "Traceback" not in said


def test_a_merge_keeps_the_graver_grade_of_one_fault(tmp_path):
    source = kernel_file(tmp_path, "def neg(input): return input.copy()")
    options = "--backends", source, "--cases", 5, "--seed", 1, "--dtypes", "float32", "--workers", 1
    for name in ("first", "second"):
        ulpfuzz("run", *options, "--out", name, cwd=tmp_path)
    path = tmp_path / "first" / "summary.json"
    path.write_text(path.read_text().replace('"severity": "high"', '"severity": "medium"'))
    merged = ulpfuzz("merge", "first", "second", "--out", "out", cwd=tmp_path)
    assert [finding["severity"] for finding in merged.findings] == ["high"]
