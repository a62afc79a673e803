"""Making cases of a user's kernel, by having its reference traced where it lives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.contract import Contract
from ulpfuzz.strategies.errors import require
from ulpfuzz.strategies.graph import Graph, Inputs, Interface, Params, digest


@dataclass(frozen=True)
class Reference:
    name: str
    contract: Contract
    ask: Callable[..., Any]
    """Calls a method of `backends.own.serving.Served`, given its name and its arguments."""

    def first_admitted(self, candidates: Sequence[Params]) -> int | None:
        """The position of the first that the kernel's `where` holds for."""
        position: int | None = self.ask("first_admitted", candidates)
        return position

    def _traced(self, _: Interface | None, inputs: Inputs, params: Params) -> tuple[Graph, Inputs]:
        contract, valid = self.contract, self.contract.valid(inputs)
        dtypes = (t.dtype for name, t in valid.items() if name not in contract.own_dtypes)
        config = {**contract.sizes(valid), **params, "dtype": next(dtypes, contract.dtypes[0])}
        require(self.first_admitted([config]) == 0, "inputs", "the kernel's `where` excludes them")
        graph = replace(
            self.ask(
                "graph", {name: replace(tensor) for name, tensor in valid.items()}, dict(params)
            ),
            interface=contract.interface,
            traced_on=digest(valid.values(), params),
            retrace=self._traced,
        )
        return graph, valid

    def case(self, inputs: Inputs, params: Params) -> Case:
        """Without gradients. Raises `CaseError` for what the kernel or its reference excludes."""
        graph, valid = self._traced(None, inputs, params)
        return Case(self.name, valid, params, graph=graph)

    def renewed(self, case: Case) -> Case:
        """A saved case, with the reference as it is now. Raises `CaseError`."""
        if case.graph and case.graph.retrace == self._traced:
            return case
        choices = self.contract.interface.params
        params = {name: case.params.get(name, own[0]) for name, own in choices.items()}
        whole = self.contract.kinds.keys() <= case.inputs.keys()
        inputs = case.inputs if whole else {**self.ask("state"), **case.inputs}
        graph, valid = self._traced(None, inputs, params)
        seeds = {k: t for k, t in case.tensors.items() if k.startswith("grad_output")}
        new = replace(case, inputs=valid, params=params, graph=graph, grad_output=None)
        return new.with_tensors(seeds) if new.differentiable else new
