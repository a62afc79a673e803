"""The ways in which a run can fall short of "what you asked for was compared"."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ulpfuzz.checking import Outcome
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.functions import PYTORCH

from .plan import Plan
from .results import Results
from .tally import GRADIENTS, Cell

_MANY_DOUBTS, _DOUBTFUL_SHARE = 3, 1e-4
"""In a framework, failures that never recur are more than bad luck from this count and share on."""


def _total(
    results: Results, backends: Sequence[str], op: str | None = None, dtype: str | None = None
) -> Cell:
    total = Cell()
    for (own, backend, own_dtype), cell in results.tally.cells.items():
        names = (CHAIN,) if "+" in own else (own, PYTORCH)
        wanted = op in (None, *names) and dtype in (None, own_dtype)
        if backend in backends and wanted:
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


def _unjudged(results: Results, backend: str) -> Iterator[str]:
    """The parts of the user's own kernels that no case has judged."""
    parts = results.unjudged(backend)
    for op, part in parts:
        if part == "output":
            cell = _total(results, [backend], op)
            problem = _shortfall(cell) if cell.counts else ""
            yield f"{backend}: {op}: {problem or 'it took no case, or returned no output'}"
        elif (op, "output") in parts:
            continue
        elif part == GRADIENTS:
            yield f"{backend}: {op}_backward: it took no case, so no gradient was compared"
        else:
            problem = f"{part} was left out or undecided in every case"
            yield f"{backend}: {op}: {problem}; a function may name what it leaves out in OMITS"


def _doubts(results: Results) -> Iterator[str]:
    """A framework's standing faults corrupt its memory. A user's kernel has no such excuse."""
    failed = [doubt for doubt in results.doubts if Verdict(doubt["kind"]).failed]
    for name, count in Counter(doubt["backend"] for doubt in results.doubts).items():
        # A hang that does not recur was only a slow call.
        seen = sum(own["backend"] == name and own["kind"] != Verdict.HANG for own in failed)
        if count >= max(_MANY_DOUBTS, _DOUBTFUL_SHARE * results.tally.backends[name]["compared"]):
            yield f"{name}: {count} failures did not recur, which is too many to be chance"
        elif seen and results.backends[name].own_ops and not _corrupts(results, name):
            yield f"{name}: a failure did not recur, so the kernel may be wrong only at times"


def _corrupts(results: Results, backend: str) -> bool:
    """Whether a finding would explain a failure that comes once."""
    found = results.findings.values()
    kinds = Verdict.CRASH, Verdict.MEMORY, Verdict.NONDETERMINISTIC
    return any(own.backend == backend and (own.kind in kinds or own.flaky) for own in found)


def gaps(
    results: Results, ops: Sequence[str], dtypes: Sequence[str], every_backend: bool, whole: bool
) -> Iterator[str]:
    """The user named `ops` and `dtypes`. A run that is not `whole` need not reach them all.

    Each kernel file must have been compared. With `every_backend`, so must each built-in backend.
    """
    judged = [name for name, backend in results.backends.items() if backend.accountable]
    judged = judged or list(results.backends)
    if not results.findings and not any(
        results.tally.backends[name]["compared"] for name in judged
    ):
        yield f"nothing was compared: {_shortfall(_total(results, judged))}"
        return
    for name in (name for name in judged if every_backend or results.backends[name].own_ops):
        total = _total(results, [name])
        if problem := _shortfall(total):
            yield f"{name}: {problem}"
        else:
            yield from _unjudged(results, name)
    for op in ops:
        cell = _total(results, judged, op)
        if (whole or cell.counts) and (problem := _shortfall(cell)):
            own = [backend.own_ops for backend in map(results.backends.__getitem__, judged)]
            absent = all(kernels and op not in kernels for kernels in own)
            problem = problem if cell.counts else "no case of it reached a backend that runs it"
            yield f"--ops {op}: {'no kernel file has that function' if absent else problem}"
    for dtype in dtypes:
        cell = _total(results, judged, dtype=dtype)
        if (whole or cell.counts) and (problem := _shortfall(cell)):
            yield f"--dtypes {dtype}: {problem}"
    yield from _doubts(results)


def misnamed(results: Results) -> Iterator[str]:
    """The functions that the user seems to have meant to test."""
    for name, backend in results.backends.items():
        yield from (f"{name}: {problem}" for problem in backend.written.misnamed)


def unreplayed(results: Results, plan: Plan) -> Iterator[str]:
    saved = plan.saved
    left = [plan.corpus[at] for at in saved if at not in results.tally.replayed]
    if left:
        largest = max(left, key=lambda case: case.work)
        yield (
            f"there was no time for {len(left)} of the {len(saved)} saved cases, of which the"
            f" largest is {largest.op} on {largest.size:,} elements; raise --time, or use --cases"
        )


def refused(results: Results, outcomes: Mapping[str, Outcome], named: bool) -> str:
    """Why a given case was not compared, going by its outcome on each backend.

    One that was not `named`, but lay in a folder, is owed only by a kernel written for its op.
    """
    backends = {name: results.backends[name] for name in outcomes}
    judges = [name for name in backends if backends[name].accountable] or list(backends)
    case = outcomes[judges[0]].case
    if all(outcomes[name].verdict == Verdict.UNSUPPORTED for name in judges):
        owed = named or any(case.op in backends[name].own_ops for name in judges)
        return f"no backend ran it: {outcomes[judges[0]].execution.message}" if owed else ""
    for name in judges if case.grad_output is not None else ():
        returned = outcomes[name].comparisons
        skipped = returned and not any(output.startswith("grad_") for output in returned)
        if skipped and backends[name].owes(case.op, GRADIENTS):
            return f"{case.op}_backward of {name} refused it"
    return ""


def unexplored(results: Results, seconds: float | None) -> str:
    """Why a search ended before its first drawn case."""
    if seconds is None or (results.ready_after and results.age < seconds / 2):
        return "nothing was explored: no case fell to this run"
    if results.ready_after is None:
        return f"nothing was explored: importing the backends took all of the {seconds:g} s"
    rest = ", and the corpus took the rest" if results.tally.cases else ""
    imports = f"importing the backends took {results.ready_after:.0f} s of the {seconds:g} s"
    return f"nothing was explored: {imports}{rest}; raise --time"
