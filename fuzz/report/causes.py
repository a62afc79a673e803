"""The page that lists the causes."""

from ulpfuzz.findings.causes import EXPERIMENTS, NAMES, SEVERITIES, SHARED, STATE
from ulpfuzz.findings.causes.evident import EVIDENT


def _row(name: str) -> list[str]:
    if name in EXPERIMENTS:
        seen = EXPERIMENTS[name].fits.__doc__ or ""
    else:
        seen = EVIDENT.get(name, STATE).evidence
    return [f"`{name}`", seen, SEVERITIES[name], "yes" if name in SHARED else ""]


def document() -> str:
    head = ["Cause", "What its experiment shows", "Severity", "Of precision"]
    rows = [head, ["---"] * len(head), *map(_row, NAMES)]
    parts = [
        "# Causes",
        "`make docs` generates this page. The experiments are tried in this order, so an exact"
        " prediction comes before a mere bound. A cause of precision is one that a backend may"
        " share across its ops. Where no experiment succeeds, a finding has no cause.",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
    ]
    return "\n\n".join(parts) + "\n"
