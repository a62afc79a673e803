"""The ways in which a run can fall short of "what you asked for was compared"."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ulpfuzz.strategies.draw import CHAIN

from .results import Results
from .tally import Cell

_MANY_REFUSALS = 64
"""A kernel that takes one case in ten refuses this many in a row once in a thousand runs."""
_MANY_DOUBTS, _DOUBTFUL_SHARE = 3, 1e-4
"""Failures that never recur are more than bad luck from this count and this share on."""


def _total(results: Results, backends: Sequence[str], op: str | None = None) -> Cell:
    total = Cell()
    for (own, backend, _), cell in results.tally.cells.items():
        if backend in backends and op in (None, CHAIN if "+" in own else own):
            total.add(cell)
    return total


def _shortfall(cell: Cell) -> str:
    """Why these counts are no comparison, or an empty string."""
    counts = cell.counts
    if counts["compared"] > counts["empty"] or (counts["compared"] and not counts["unsupported"]):
        return ""
    if counts["unsupported"]:
        ((reason, _),) = cell.refusals.most_common(1)
        which = "case that had elements" if counts["compared"] or counts["undecided"] else "case"
        return f"no {which} was compared, and {counts['unsupported']} were unsupported: {reason}"
    return "no result could be decided" if counts["undecided"] else "no case reached it"


def gaps(results: Results, ops: Sequence[str], every_backend: bool, whole: bool) -> Iterator[str]:
    """`ops` are those that the user named. A run that is not `whole` need not reach them all.

    Each kernel file must have been compared. With `every_backend`, so must each built-in backend.
    """
    judged = [name for name, backend in results.backends.items() if backend.accountable]
    judged = judged or list(results.backends)
    if not results.hits and not any(results.tally.backends[name]["compared"] for name in judged):
        yield f"nothing was compared: {_shortfall(_total(results, judged))}"
        return
    for name in (name for name in judged if every_backend or results.backends[name].own_ops):
        total = _total(results, [name])
        if problem := _shortfall(total):
            yield f"{name}: {problem}"
            continue
        for op in results.backends[name].own_ops:
            cell = _total(results, [name], op)
            if cell.counts["unsupported"] >= _MANY_REFUSALS and (problem := _shortfall(cell)):
                yield f"{name}: {op}: {problem}"
    for op in ops:
        cell = _total(results, judged, op)
        if (whole or cell.counts) and (problem := _shortfall(cell)):
            own = [backend.own_ops for backend in map(results.backends.__getitem__, judged)]
            absent = all(kernels and op not in kernels for kernels in own)
            problem = problem if cell.counts else "no case of it reached a backend that runs it"
            yield f"--ops {op}: {'no kernel file has that function' if absent else problem}"
    for name, count in Counter(doubt["backend"] for doubt in results.doubts).items():
        if count >= max(_MANY_DOUBTS, _DOUBTFUL_SHARE * results.tally.backends[name]["compared"]):
            yield f"{name}: {count} failures did not recur, which is too many to be chance"


def unexplored(results: Results, seconds: float | None) -> str:
    """Why a search ended before its first drawn case."""
    if seconds is None or (results.ready_after and results.age < seconds / 2):
        return "nothing was explored: no case fell to this run"
    if results.ready_after is None:
        return f"nothing was explored: importing the backends took all of the {seconds:g} s"
    rest = ", and the known list and the corpus took the rest" * bool(
        results.entries or results.tally.cases
    )
    imports = f"importing the backends took {results.ready_after:.0f} s of the {seconds:g} s"
    return f"nothing was explored: {imports}{rest}; raise --time"
