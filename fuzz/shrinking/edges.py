"""The edges of a kernel's fault: the sizes one below which it is right."""

from collections.abc import Iterator
from typing import NamedTuple

from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.graph import named_sizes
from ulpfuzz.strategies.ops.spec import Dimension

from .problem import Problem


class Edge(NamedTuple):
    size: str
    wrong: int
    right: int

    def __str__(self) -> str:
        return f"wrong at {self.size}={self.wrong}, right at {self.size}={self.right}"


def sizes_of(case: Case) -> dict[str, Dimension]:
    """By name. Only a user's kernel has any."""
    interface = case.graph and case.graph.interface
    return named_sizes(interface, case.inputs) if interface else {}


def _shorter(case: Case, name: str, longest: int) -> Case | None:
    """The longest cut, up to that length, that the kernel's constraints allow."""
    dimension = sizes_of(case)[name]
    cuts = (edits.cut(case, dimension, range(size)) for size in _likely_valid(longest))
    return next(filter(None, cuts), None)


def _likely_valid(longest: int) -> Iterator[int]:
    """Constraints are mostly steps and powers of two, and trying every length would be slow."""
    steps = (longest - longest % 2**power for power in range(longest.bit_length()))
    return iter(sorted({*steps, *range(max(longest - 8, 1), longest + 1)}, reverse=True))


def bisect_sizes(problem: Problem) -> None:
    """Bring each named size down to where the fault begins."""
    for name in sizes_of(problem.case):
        right = 0
        while (wrong := sizes_of(problem.case)[name].size) > right + 1:
            middle = (right + wrong) // 2
            case = _shorter(problem.case, name, middle)
            if case is None or sizes_of(case)[name].size <= right or not problem.consider(case):
                right = middle


def cut_sizes_together(problem: Problem) -> None:
    """A constraint, or the fault, may tie two sizes so that neither can shrink alone."""
    for first, second in (
        (a, b) for a in sizes_of(problem.case) for b in sizes_of(problem.case) if a < b
    ):
        while True:
            a, b = (sizes_of(problem.case)[name] for name in (first, second))
            if (least := min(a.size, b.size)) < 2:
                break
            lengths = [(a.size - gone, b.size - gone) for gone in (least - 1, least // 2, 1)]
            lengths.insert(1, (a.size // 2, b.size // 2))
            cuts = (
                edits.cut_together(problem.case, {a: range(m), b: range(n)}) for m, n in lengths
            )
            if not any(map(problem.consider, cuts)):
                break


def edges(problem: Problem) -> list[Edge]:
    """Those of the best failure so far."""
    found = []
    for name, dimension in sizes_of(problem.case).items():
        case = _shorter(problem.case, name, dimension.size - 1) if dimension.size > 1 else None
        if case and all(
            route.kind.within_budget or route.kind == Verdict.UNDECIDED
            for route in problem.routes(case)
        ):
            found.append(Edge(name, dimension.size, sizes_of(case)[name].size))
    return sorted(found, key=lambda edge: -edge.wrong)
