"""`Kernel` objects in a kernel file, under `run`, `accept` and `replay`."""

import subprocess
import sys

import pytest
from support import kernel_file, ulpfuzz

SOURCE = """
import ctypes
import torch
from ulpfuzz import Kernel

def softmax(X):
    return X.softmax(-1)

def short(X):
    return softmax(X) * (X.shape[1] <= LONGEST)

def crashing(X):
    if len(X) == 2:
        ctypes.string_at(0)
    return softmax(X)

example, shapes = (torch.ones(3, 8),), ("M N",)
Short = Kernel(short, softmax, example, shapes=shapes)
relu = Kernel(crashing, softmax, example, shapes=shapes)
"""
RUN = "run", "--cases", 40, "--seed", 1, "--workers", 1, "--backends", "mine.py"


@pytest.mark.slow
def test_kernels_are_fuzzed_accepted_and_seen_to_be_fixed(tmp_path):
    kernel_file(tmp_path, "LONGEST = 16" + SOURCE)
    done = ulpfuzz(*RUN, "--corpus", "corpus", cwd=tmp_path)
    found = {finding["op"]: finding for finding in done.findings}
    assert (done.status, found["relu"]["kind"], found["Short"]["kind"]) == (1, "crash", "wrong")
    assert "wrong at N=17, right at N=16" in done.stdout
    assert len(list((tmp_path / "corpus").glob("*.json"))) == len(found) == 2
    repro = [sys.executable, done.out / found["Short"]["repro"]]
    assert subprocess.run(repro, cwd=tmp_path, capture_output=True).returncode == 1

    assert ulpfuzz("accept", "out", "--known", "known.toml", cwd=tmp_path).status == 0
    kernel_file(tmp_path, "LONGEST = 1e9" + SOURCE)
    again = ulpfuzz(*RUN, "--known", "known.toml", "--corpus", "corpus", "--cases", 5, cwd=tmp_path)
    assert (again.status, again.statuses) == (0, ["fixed", "known"])


@pytest.mark.parametrize(
    ("kernel", "reference", "status", "said"),
    [
        ("lambda x: (x, x)", "torch.neg", 2, "one: the kernel gives 2 outputs"),
        ("torch.neg", "torch.rand_like", 2, "random numbers"),
        ("torch.neg", "torch.special.i0e", 1, "wrong"),
        ("torch.special.i0e", "torch.special.i0e", 0, "no findings"),
        ("lambda x: x * 2", "lambda x: x.mul_(2)", 1, "x_after"),
        ("lambda x: x.mul_(2)", "lambda x: x.mul_(2)", 0, "no findings"),
        ("lambda x: x.neg_()", "lambda x: -x", 1, "memory"),
    ],
)
@pytest.mark.slow
def test_a_kernel_is_chosen_by_name_and_no_misfit_passes(tmp_path, kernel, reference, status, said):
    made = f"one = ulpfuzz.Kernel({kernel}, {reference}, (torch.ones(3),))\n"
    kernel_file(tmp_path, "import torch, ulpfuzz\n" + made)
    done = ulpfuzz(*RUN, "--cases", 2, "--ops", "one", cwd=tmp_path)
    assert done.status == status
    assert said in done.stdout + done.stderr
