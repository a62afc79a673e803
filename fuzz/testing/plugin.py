"""`pytest --ulpfuzz=20s`. Every pytest run imports this, so it imports nothing until it is used."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

    from .coverage import Fuzzed

_PROPERTY = "ulpfuzz"


@dataclass
class _Run:
    seconds: float | None = None
    seed: int | None = None
    searches: list[tuple[str, "Fuzzed"]] = field(default_factory=list)
    """Those of the test that is running."""


_runs: list[_Run] = []
"""Each pytest run in this process, the innermost last."""


def seconds() -> float | None:
    """For how long each `assert_matches` should also search."""
    return _runs[-1].seconds if _runs else None


def seed() -> int | None:
    """For each search that names none."""
    return _runs[-1].seed if _runs else None


def note(kernel: str, counts: "Fuzzed") -> None:
    """A search has begun. Its counts are read when its test ends."""
    if _runs:
        _runs[-1].searches.append((kernel, counts))


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup("ulpfuzz")
    help = "make each ulpfuzz.assert_matches also search around its arguments, such as for 20s"
    group.addoption("--ulpfuzz", metavar="TIME", help=help)
    help = "repeat the searches that had this seed"
    group.addoption("--ulpfuzz-seed", metavar="N", type=int, help=help)


def pytest_configure(config: "pytest.Config") -> None:
    _runs.append(run := _Run(seed=config.getoption("ulpfuzz_seed")))
    if (text := config.getoption("ulpfuzz")) is None:
        return
    import pytest

    from ulpfuzz.files.settings import duration
    from ulpfuzz.strategies.errors import UsageError

    try:
        run.seconds = duration(text)
    except UsageError as error:
        raise pytest.UsageError(f"--ulpfuzz: {error}") from None


def pytest_runtest_makereport(item: "pytest.Item") -> None:
    """A property of the test also reaches the summary from another process, and the JUnit file."""
    searches = _runs[-1].searches
    while searches:
        kernel, own = searches.pop(0)
        counts = f"{own.compared} compared, {own.unsupported} refused, {own.undecided} undecided"
        item.user_properties.append((_PROPERTY, f"{kernel}: {counts}, seed {own.seed}"))


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = (own for group in terminalreporter.stats.values() for own in group)
    lines = [
        f"{report.nodeid}: {text}"
        for report in reports
        if getattr(report, "when", "") == "teardown"
        for key, text in report.user_properties
        if key == _PROPERTY
    ]
    if lines:
        terminalreporter.section("ulpfuzz searches")
        terminalreporter.line("\n".join(sorted(lines)))


def pytest_unconfigure() -> None:
    del _runs[-1:]
