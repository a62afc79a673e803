"""What a runner may ask about a kernel. It runs in a worker, or in the user's test."""

from collections.abc import Sequence
from functools import cached_property

from ulpfuzz.strategies.contract import Contract
from ulpfuzz.strategies.graph import Graph, Inputs, Params

from .example import contract_of
from .subject import Subject


class Served:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.run = subject, subject.run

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
    def devices(self) -> list[int]:
        """The numbers of the GPUs that its tensors are on."""
        return sorted({tensor.get_device() for tensor in self.subject.tensors.values()} - {-1})

    def answer(self, question: str, *arguments: object) -> object:
        found = getattr(self, question)
        return found(*arguments) if callable(found) else found

    def first_admitted(self, candidates: Sequence[Params]) -> int | None:
        return self.subject.first_admitted(candidates)

    def graph(self, inputs: Inputs, params: Params) -> Graph:
        return self.subject.trace(inputs, params).graph
