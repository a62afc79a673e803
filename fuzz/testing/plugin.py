"""`pytest --ulpfuzz=20s`. Every pytest run imports this, so it imports nothing until it is used."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

_seconds: list[float | None] = []
"""Of each pytest run in this process, the innermost last."""


def seconds() -> float | None:
    """For how long each `assert_matches` should also search."""
    return _seconds[-1] if _seconds else None


def pytest_addoption(parser: "pytest.Parser") -> None:
    help = "make each ulpfuzz.assert_matches also search around its arguments, such as for 20s"
    parser.getgroup("ulpfuzz").addoption("--ulpfuzz", metavar="TIME", help=help)


def pytest_configure(config: "pytest.Config") -> None:
    _seconds.append(None)
    if (text := config.getoption("ulpfuzz")) is None:
        return
    import pytest

    from ulpfuzz.files.settings import duration
    from ulpfuzz.strategies.errors import UsageError

    try:
        _seconds[-1] = duration(text)
    except UsageError as error:
        raise pytest.UsageError(f"--ulpfuzz: {error}") from None


def pytest_unconfigure() -> None:
    del _seconds[-1:]
