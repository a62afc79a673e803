"""`report.html`: one page with no scripts and nothing to fetch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from ulpfuzz.campaign.tally import BANDS
from ulpfuzz.findings.causes.cause import Severity
from ulpfuzz.strategies.dtypes import DTYPES

from . import words
from .groups import advice, overview, sections, verdict
from .summary import Record

if TYPE_CHECKING:
    from jinja2 import Template

_BAND_NAMES = ("exact", "≤ 1/16", "≤ 1/4", "≤ 1/2", "≤ 1", "≤ 16", "≤ 256", "more")
assert len(_BAND_NAMES) == len(BANDS) + 1


@dataclass
class _Pair:
    """One op on one backend."""

    cells: dict[str, Record] = field(default_factory=dict)
    """By dtype."""

    @property
    def bands(self) -> list[int]:
        return [sum(band) for band in zip(*(c["bands"] for c in self.cells.values()), strict=True)]

    @property
    def closest(self) -> float:
        return float(max(cell["closest"] for cell in self.cells.values()))

    @property
    def kernels(self) -> list[str]:
        return sorted({kernel for cell in self.cells.values() for kernel in cell["kernels"]})


@cache
def _template() -> "Template":
    from jinja2 import Environment, StrictUndefined  # Slow to import.

    def shown(value: object) -> object:
        return words.printable(value, 2000) if type(value) is str else value

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=shown,
    )
    return environment.from_string((files(__package__) / "page.html.jinja").read_text("utf-8"))


def page(summary: Record, cells: Sequence[Record]) -> str:
    ops: defaultdict[str, defaultdict[str, _Pair]] = defaultdict(lambda: defaultdict(_Pair))
    for cell in cells:
        ops[cell["op"]][cell["backend"]].cells[cell["dtype"]] = cell
    filters = {key: sorted({f[key] for f in summary["findings"]}) for key in ("backend", "op")}
    filters["severity"] = list(Severity)

    def classes(findings: Sequence[Record]) -> str:
        """By position, since a name may hold any character."""
        own = {f"{key}{filters[key].index(f[key])}" for f in findings for key in ("backend", "op")}
        return " ".join(
            sorted(own | {f"severity{filters['severity'].index(findings[0]['severity'])}"})
        )

    return _template().render(
        summary=summary,
        verdict=verdict(summary),
        overview=overview(summary),
        advice=advice(summary),
        sections=sections(summary),
        filters=filters,
        classes=classes,
        notes=words.recorded_notes,
        ops=ops,
        dtypes=[dtype for dtype in DTYPES if any(cell["dtype"] == dtype for cell in cells)],
        band_names=_BAND_NAMES,
        headline=words.recorded_headline,
    )
