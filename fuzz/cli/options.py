"""The options that several commands take. `files.settings` checks their values.

A list may be given with commas, by repeating its flag, or both.
"""

from typing import Annotated, Any

import typer


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def time(help: str) -> Any:
    """The flag is spelt out, since Typer 0.27 would take it from the metavar, as `--TIME`."""
    return typer.Option("--time", metavar="TIME", help=help)


Cases = Annotated[int | None, _option("N", "How many cases to draw; each runs on every backend.")]
Seed = Annotated[int | None, _option("N", "[default: random]")]
Ops = Annotated[
    list[str] | None,
    _option(
        "A,B",
        "See `ulpfuzz ops`; 'chain' is all graphs, and 'pytorch' all of OpInfo. [default: all]",
    ),
]
Dtypes = Annotated[list[str] | None, _option("A,B", "[default: all]")]
Backends = Annotated[
    list[str] | None,
    _option("A,B", "Names, torch:DEVICE, compile:BACKEND, or kernel files. [default: all here]"),
]
Known = Annotated[
    list[str] | None,
    _option("FILE", "A list of accepted faults, or 'shipped' for ulpfuzz's own. May be repeated."),
]
FailOn = Annotated[
    list[str] | None,
    _option(
        "KINDS",
        "What exits 1: kinds of finding, a severity (and any graver), or 'none'."
        " [default: high, and all kinds but extremal and advisory]",
    ),
]
Out = Annotated[str | None, _option("DIR", "[default: a new folder in ulpfuzz-out]")]
MaxUlp = Annotated[
    float | None, _option("N", "A flat budget in ULPs, in place of the derived one.")
]
MaxElements = Annotated[
    int | None, _option("N", "Refuse a saved case with a larger tensor. [default: 268435456]")
]
Timeout = Annotated[str | None, _option("TIME", "When a small case counts as hung. [default: 5s]")]
MaxMemory = Annotated[float | None, _option("GIB", "When a worker is killed. [default: 8]")]
Config = Annotated[
    str | None, _option("FILE", "Settings. [default: the nearest ulpfuzz.toml or pyproject.toml]")
]
