"""What `Kernel.fuzz` spends on a case, beside the kernel and its reference in eager PyTorch."""

import time
from random import Random

import torch

from ulpfuzz.backends.own.program import output_count
from ulpfuzz.backends.own.serving import Served
from ulpfuzz.backends.own.subject import Subject
from ulpfuzz.backends.own.tensors import as_torch
from ulpfuzz.checking import check
from ulpfuzz.generation.kernels import KernelDraws
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report.markdown import table
from ulpfuzz.workers.inprocess import InProcess

from .kernels import FAMILIES, SEED, kernel_of

_CASES = 100


def _eager_seconds(subject, case):
    tensors = {key: as_torch(case.inputs[key]) for key in subject.tensors}
    seeds = {output: as_torch(case.tensors[key]) for output, key in case.cotangents.items()}
    start = time.process_time()
    Served(subject).run(tensors, case.params, output_count(case), seeds)
    return time.process_time() - start


def _seconds(name):
    """Of eager PyTorch, of drawing and tracing, and of running and judging."""
    family, runner = FAMILIES[name], InProcess(kernel_of(name)._served)
    subjects = [
        Subject(own, family.reference, family.example(torch.float32), {}, **family.options)
        for own in (family.kernel(None), family.reference)
    ]
    draws, eager, tracing, checking = KernelDraws(*runner.references.values()), 0, 0, 0
    for number in range(_CASES):
        start = time.process_time()
        (case,) = draws.draw(Random(f"{SEED}/{number}")).cases
        drawn = time.process_time()
        (outcome,) = check(runner, Judge(case))
        tracing, checking = tracing + drawn - start, checking + time.process_time() - drawn
        if outcome.verdict != "unsupported":
            eager += sum(_eager_seconds(subject, case) for subject in subjects)
    return eager, tracing, checking


def overhead():
    torch.set_num_threads(1)
    _seconds(next(iter(FAMILIES)))  # Tracing imports much on its first use.
    found = {name: _seconds(name) for name in FAMILIES}
    found["all"] = [sum(own) / len(FAMILIES) for own in zip(*found.values(), strict=True)]
    rows = [
        [name, *(f"{1000 * seconds / _CASES:.1f}" for seconds in own), f"{own[2] / own[0]:.1f}"]
        for name, own in found.items()
    ]
    heads = ["ms a case", "Eager", "Drawing and tracing", "Running and judging", "Times eager"]
    return table(heads, rows)
