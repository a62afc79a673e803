"""What a runner may ask about a kernel. It runs in a worker, or in the user's test."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property

import torch

from ulpfuzz.oracle.runs import EAGER, Run
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.contract import Contract
from ulpfuzz.strategies.graph import Graph, Inputs, Params

from ..sampling.doubt import why_in_doubt
from ..sampling.runs import Function, run_of
from .calling import Tensors
from .example import contract_of
from .running import Pass, run_kernel
from .subject import KERNEL, REFERENCE, Subject
from .tensors import for_reading
from .traced import trace


class Served:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.missing_gradients: list[str] = []
        """A line for each, from the kernel's last run."""

    @cached_property
    def contract(self) -> Contract:
        return contract_of(self.subject)

    @cached_property
    def name(self) -> str:
        """For a kernel that no file has named."""
        kernel = self.subject.kernel
        own = getattr(kernel, "__name__", type(kernel).__name__)
        return own if own.isidentifier() and own.isascii() else "kernel"

    @property
    def devices(self) -> list[torch.device]:
        """Those that its tensors are on, apart from the CPU."""
        found = dict.fromkeys(tensor.device for tensor in self.subject.tensors.values())
        return [device for device in found if device.type != "cpu"]

    def keeping_random_states(self) -> AbstractContextManager[None]:
        own = [d for d in self.devices if hasattr(getattr(torch, d.type, None), "get_rng_state")]
        kind = own[0].type if own else "cpu"
        numbers = [device.index or 0 for device in own if device.type == kind]
        return torch.random.fork_rng(numbers, device_type=kind)

    def warm_up(self) -> None:
        """Triton and the GPU's libraries load on first use, which must not count against a case."""
        with suppress(Exception):  # The example's own case will show what is wrong.
            Pass(self.subject, KERNEL, self.subject.default_params, {}).run(self.subject.tensors)

    def answer(self, question: str, *arguments: object) -> object:
        found = getattr(self, question)
        return found(*arguments) if callable(found) else found

    def first_admitted(self, candidates: Sequence[Params]) -> int | None:
        return self.subject.first_admitted(candidates)

    def graph(self, inputs: Inputs, params: Params) -> Graph:
        return trace(self.subject, inputs, params).graph

    def state(self) -> Inputs:
        """The parameters and buffers as they are. A stored case may have been without them."""
        return {name: self.subject.example[name] for name in self.subject.state}

    def run(self, tensors: Tensors, params: Params, count: int, seeds: Tensors) -> Tensors:
        """The kernel. Stored repro scripts call this."""
        subject = self.subject
        tensors = {name: subject.tensors[name] for name in subject.state} | dict(tensors)
        results, self.missing_gradients = run_kernel(subject, tensors, params, count, seeds)
        return results

    def _reference(self, case: Case, laid_out: bool = False) -> Function:
        with torch.inference_mode(False):
            tensors = {name: for_reading(own, laid_out) for name, own in case.tensors.items()}
        seeds = {output: tensors[name] for output, name in case.cotangents.items()}
        return lambda mode: Pass(self.subject, REFERENCE, case.params, seeds).run(tensors, mode)[0]

    def sample(self, case: Case, traits: frozenset[str], numbers: Sequence[int]) -> list[Run]:
        """Only the eager run has the case's layouts, as the kernel had."""
        functions = {eager: self._reference(case, eager) for eager in {n == EAGER for n in numbers}}
        return [run_of(functions[number == EAGER], case, traits, number) for number in numbers]

    def why_in_doubt(self, case: Case) -> str:
        return why_in_doubt(self._reference(case), case)
