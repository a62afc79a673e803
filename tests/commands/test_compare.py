"""Comparing two environments. Here they are one Python, started with different variables."""

import json
import sys
from pathlib import Path

import pytest
from support import case, cycle, kernel_file, ulpfuzz

from ulpfuzz import save_case

KERNELS = """
import os
NEW = "NEW" in os.environ
def relu(input): return input.clip(0) + NEW
def abs(input): return np.abs(input) + (not NEW)
def exp(input): return np.nextafter(np.exp(input), 9) if NEW else np.exp(input)
def log(input): return np.log(input)
def tanh(input): return input
"""


def python_with(folder, variable):
    path = folder / "python"
    path.write_text(f'#!/bin/sh\n{variable} exec "{sys.executable}" "$@"\n')
    path.chmod(0o755)
    return path


def compare(folder, variable, backend):
    sides = "--old", sys.executable, "--new", python_with(folder, variable)
    done = ulpfuzz("compare", *sides, "cases", "--backends", backend, cwd=folder)
    return done, json.loads((done.out / "compare.json").read_text())["changes"]


def test_each_change_is_named_and_a_regression_is_a_finding(tmp_path):
    for op in ("relu", "abs", "exp", "log", "tanh"):
        save_case(case(op, input=[1.5]), tmp_path / "cases" / f"{op}.json")
    done, changes = compare(tmp_path, "NEW=1", kernel_file(tmp_path, KERNELS))
    assert {Path(change["case"]).stem: change["change"] for change in changes} == {
        "relu": "regressed",
        "abs": "fixed",
        "exp": "changed bits",
    }
    assert (done.status, [finding["op"] for finding in done.findings]) == (1, ["relu"])


def test_another_kernel_is_named(tmp_path):
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("oneDNN has nothing above SSE 4.1 here")
    save_case(case("relu", input=cycle((2, 8), [1, -1])), tmp_path / "cases" / "relu.json")
    done, (change,) = compare(tmp_path, "ONEDNN_MAX_CPU_ISA=SSE41", "mkldnn")
    assert (done.status, change["change"]) == (0, "changed kernel")
    assert "sse41" in change["new"]["kernels"][0]


@pytest.mark.parametrize("python", ["absent/python", "true"])
def test_what_is_no_python_is_bad_usage(tmp_path, python):
    done = ulpfuzz(
        "compare", "--old", python, "--new", sys.executable, "--backends", "aten", cwd=tmp_path
    )
    assert (done.status, f"--old: {python}" in done.stderr) == (2, True)
