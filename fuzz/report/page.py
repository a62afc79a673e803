"""`report.html`: one page with no scripts and nothing to fetch."""

import html
import re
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
from .groups import UNEXAMINED, advice, changes, overview, sections, verdict
from .summary import Record

if TYPE_CHECKING:
    from jinja2 import Template

_FILTERS = ("status", "backend", "op")
_BAND_NAMES = ("exact", "≤ 1/16", "≤ 1/4", "≤ 1/2", "≤ 1", "≤ 16", "≤ 256", "more")
assert len(_BAND_NAMES) == len(BANDS) + 1


@dataclass
class _Cells:
    """Cells of `coverage.json`, taken together."""

    cells: list[Record] = field(default_factory=list)

    def of(self, dtype: str) -> "_Cells":
        return _Cells([cell for cell in self.cells if cell["dtype"] == dtype])

    def total(self, key: str) -> int:
        return sum(cell[key] for cell in self.cells)

    @property
    def bands(self) -> list[int]:
        return [sum(band) for band in zip(*(cell["bands"] for cell in self.cells), strict=True)]

    @property
    def closest(self) -> float:
        return float(max(cell["closest"] for cell in self.cells))

    @property
    def kernels(self) -> list[str]:
        return sorted({kernel for cell in self.cells for kernel in cell["kernels"]})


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


def _prose(text: str) -> str:
    """A sentence as HTML, with what stands in backticks as code."""
    return re.sub("`([^`]*)`", r"<code>\1</code>", html.escape(words.printable(text, 2000)))


def page(summary: Record, cells: Sequence[Record]) -> str:
    ops: defaultdict[str, defaultdict[str, _Cells]] = defaultdict(lambda: defaultdict(_Cells))
    for cell in cells:
        # A run draws hundreds of different chains, each a few times.
        ops["chains" if "+" in cell["op"] else cell["op"]][cell["backend"]].cells.append(cell)
    filters = {key: sorted({f[key] for f in summary["findings"]}) for key in _FILTERS}
    filters["severity"] = list(Severity)

    def classes(findings: Sequence[Record]) -> str:
        """By position, since a name may hold any character."""
        own = {f"{key}{filters[key].index(f[key])}" for f in findings for key in _FILTERS}
        return " ".join(
            sorted(own | {f"severity{filters['severity'].index(findings[0]['severity'])}"})
        )

    return _template().render(
        summary=summary,
        verdict=verdict(summary),
        overview=overview(summary),
        advice=advice(summary),
        sections=sections(summary),
        changes=changes(summary),
        unexamined=UNEXAMINED,
        when=words.when,
        filters=filters,
        classes=classes,
        prose=_prose,
        notes=words.recorded_notes,
        ops=ops,
        dtypes=[dtype for dtype in DTYPES if any(cell["dtype"] == dtype for cell in cells)],
        band_names=_BAND_NAMES,
        headline=words.recorded_headline,
    )
