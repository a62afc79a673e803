"""What `ulpfuzz doctor --check` learnt, as `check.json` holds it and as a table."""

from dataclasses import dataclass, field

from rich.console import Console

from . import terminal, words


@dataclass
class BackendCheck:
    version: str = ""
    gpu: bool = False
    missing: str = ""
    proven: list[str] = field(default_factory=list)
    """Each op family and direction in which an output of the backend's own passed."""
    problems: list[str] = field(default_factory=list)
    """The easy cases that failed, and the claims that nothing proved."""
    cut: list[str] = field(default_factory=list)
    """The easy cases that it did not finish."""
    compared: dict[str, int] = field(default_factory=dict)
    findings: dict[str, int] = field(default_factory=dict)
    """By stage, like `compared`."""

    @property
    def present(self) -> bool:
        return not self.missing and bool(self.compared.get("easy"))

    @property
    def state(self) -> str:
        if self.problems:
            return "FAILED"
        return "missing" if self.missing else "cut" if self.cut else "ok"


@dataclass
class Check:
    machine: list[str]
    backends: dict[str, BackendCheck]
    status: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    cut: list[str] = field(default_factory=list)
    """What there was no time for."""
    gaps: list[str] = field(default_factory=list)
    """Why the check is incomplete."""
    tracebacks: list[str] = field(default_factory=list)
    environments: dict[str, str] = field(default_factory=dict)
    """Each framework's own account of itself."""


def _stage_cell(backend: BackendCheck, stage: str) -> str:
    if stage not in backend.compared:
        return "-"
    return f"{backend.compared[stage]:,} / {backend.findings[stage]}"


def show_check(console: Console, check: Check) -> None:
    rows = terminal.table("backend", "easy cases", "forward", "backward", "disputes", "search")
    for name, backend in check.backends.items():
        if not backend.missing:
            backward = sum(claim.endswith("backward") for claim in backend.proven)
            families = str(len(backend.proven) - backward), str(backward)
            stages = (_stage_cell(backend, stage) for stage in ("disputes", "search"))
            rows.add_row(words.printable(name), backend.state, *families, *stages)
    console.print()
    console.print(rows)
    lines = ["Forward and backward: op families proven. Disputes and search: compared / findings."]
    if missing := [name for name, backend in check.backends.items() if backend.missing]:
        lines.append(f"Missing: {', '.join(missing)}. `ulpfuzz doctor` says why.")
    lines += [f"Cut: {cut}" for cut in check.cut]
    for name, backend in check.backends.items():
        lines += [f"Failed: {name}: {problem}" for problem in backend.problems]
    lines += [f"Incomplete: {gap}" for gap in check.gaps]
    console.print()
    for line in lines:
        terminal.say(console, words.printable(line, 1000))
