"""The options that several commands take."""

import math
import re
from typing import Annotated, Any

import typer

Ops = Annotated[str | None, typer.Option(metavar="A,B", help="[default: all; see `ulpfuzz ops`]")]
Dtypes = Annotated[str | None, typer.Option(metavar="A,B", help="[default: all]")]
Backends = Annotated[
    str | None,
    typer.Option(
        metavar="A,B", help="Names, or paths of kernel files. [default: all that are here]"
    ),
]
FailOn = Annotated[
    str | None,
    typer.Option(
        metavar="KINDS",
        help="The kinds of finding that give exit status 1, or 'none'. [default: all but extremal]",
    ),
]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="[default: a new folder in ulpfuzz-out]")
]
MaxUlp = Annotated[
    float | None,
    typer.Option(min=0, metavar="N", help="A flat budget in ULPs, in place of the derived one."),
]
MaxElements = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Refuse a saved case with a larger tensor. [default: 268435456]"
    ),
]
Timeout = Annotated[
    str | None, typer.Option(metavar="TIME", help="When a small case counts as hung. [default: 5s]")
]
MaxMemory = Annotated[
    float | None, typer.Option(min=0.1, metavar="GIB", help="When a worker is killed. [default: 8]")
]

_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|sec|s|min|m|h|d)\s*"


def duration(text: str) -> float:
    spelt = text.strip().lower()
    spelt += "s" if re.fullmatch(r"[\d.]+", spelt) else ""
    seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, spelt))
    if not re.fullmatch(f"(?:{_PART})+", spelt) or not 0 < seconds < math.inf:
        raise typer.BadParameter(f"found {text!r}; expected a time such as 90s, 5m or 1h30m")
    return seconds


def names(text: str | None, flag: str, fold_case: bool = True) -> list[str] | None:
    if text is None:
        return None
    found = [name.strip().lower() if fold_case else name.strip() for name in text.split(",")]
    if not any(found):
        raise typer.BadParameter("expected one or more names, separated by commas", param_hint=flag)
    return [name for name in found if name]


def counts(text: str, flag: str) -> list[int]:
    found = names(text, flag) or []
    if not all(re.fullmatch(r"[1-9][0-9]{0,2}", name) for name in found):
        raise typer.BadParameter(f"found {text!r}; expected counts such as 1,2,8", param_hint=flag)
    return list(dict.fromkeys(map(int, found)))


def shared(
    backends: str | None,
    out: str | None,
    max_ulp: float | None,
    max_elements: int | None,
    timeout: str | None,
    max_memory: float | None,
    fail_on: str | None = None,
) -> dict[str, Any]:
    """The fields of `commands.settings.Settings` that were given."""
    if max_ulp is not None and not math.isfinite(max_ulp):
        raise typer.BadParameter("expected a finite number", param_hint="--max-ulp")
    given = {
        "backends": names(backends, "--backends", fold_case=False),
        "out": out,
        "max_ulp": max_ulp,
        "max_elements": max_elements,
        "timeout": None if timeout is None else duration(timeout),
        "max_memory": max_memory,
        "fail_on": names(fail_on, "--fail-on"),
    }
    return {key: value for key, value in given.items() if value is not None}
