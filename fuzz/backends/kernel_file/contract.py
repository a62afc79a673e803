"""Checking a kernel file's functions against the ops that they are named after.

A function that no case can call would be skipped in silence, and its run would pass.
"""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from ulpfuzz.strategies.errors import unknown
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.params import REQUIRED

_BACKWARD = "_backward"
_NAMES = (*OPS, *(op + _BACKWARD for op in OPS))
_NEAR = 0.85
"""The likeness from which a name is taken for a slip: `sofmax` has 0.92, and `logit` 0.75."""
_OTHER_SPELLING = re.compile(r"_?(bwd|bw|back|backwards?|bprop|grad|gradient|vjp)$")
_LIBRARIES = ("numpy", "scipy", "math", "builtins", "_operator")
"""A file imports their `softmax` or `sum` to use it, and not to have it tested."""


class Function(NamedTuple):
    """A callable at the top level of the file, as the probe describes it."""

    named: list[str]
    """The parameters that can be passed by keyword."""
    takes_any: bool
    """Whether it has `**kwargs`."""
    required: list[str]
    package: str
    """Where it was defined; empty for the file itself."""


def _uncallable(name: str, functions: Mapping[str, Function]) -> str:
    """Why no case can call the function of this name, or an empty string."""
    function, op = functions[name], OPS[name.removesuffix(_BACKWARD)]
    leading = ["grad_output"] if name != op.name else []
    if leading and op.name not in functions:
        return f"{name} is never called, since the file has no {op.name}"
    offered = [*leading, *op.inputs, *op.params]
    needed = [*leading, *(key for key in op.inputs if key not in op.optional)]
    needed += [key for key, param in op.params.items() if param.default is REQUIRED]
    foreign = [key for key in function.required if key not in offered]
    positional = [key for key in function.required if key not in function.named]
    lacking = [key for key in needed if key not in function.named and not function.takes_any]
    if foreign:
        problem = f"{op.name} has no {foreign[0]!r}"
    elif positional:
        problem = f"{positional[0]!r} is positional-only, and arguments are passed by name"
    elif lacking:
        problem = f"it does not take {lacking[0]!r}"
    else:
        return ""
    optional = [key for key in offered if key not in needed]
    choices = f", with any of {', '.join(optional)}" if optional else ""
    return f"{name} can never be called: {problem}; expected {name}({', '.join(needed)}){choices}"


def _meant(name: str) -> str | None:
    """The name of an op, or of its backward pass, that this one is a near miss of."""
    spelt = _OTHER_SPELLING.sub(_BACKWARD, re.sub(r"_(fwd|forward)$", "", name.lower()))
    return next(iter(get_close_matches(spelt, _NAMES, n=1, cutoff=_NEAR)), None)


def errors(functions: Mapping[str, Function]) -> Iterator[str]:
    """What makes the file unusable."""
    for name, function in functions.items():
        tested = name in _NAMES and function.package not in _LIBRARIES
        if tested and (problem := _uncallable(name, functions)):
            yield problem
    if not any(name in OPS for name in functions):
        own = [name for name in functions if not name.startswith("_")]
        hint = f": {unknown('op', own[-1], OPS)}" if own else ""
        yield f"no function is named after an op{hint}"


def mutates_errors(mutates: object, functions: Mapping[str, Function]) -> Iterator[str]:
    if mutates is None:
        return
    lists = isinstance(mutates, dict) and all(
        type(v) in (list, tuple, set) for v in mutates.values()
    )
    if not isinstance(mutates, dict) or not lists:
        yield f'found {mutates!r:.60}; expected inputs by function, as in {{"relu": ["input"]}}'
        return
    for name, inputs in mutates.items():
        if name not in (tested := [own for own in functions if own in _NAMES]):
            yield unknown("function", name, tested)
            continue
        valid = [*OPS[name.removesuffix(_BACKWARD)].inputs, "grad_output"]
        yield from (unknown(f"{name} input", own, valid) for own in inputs if own not in valid)


def warnings(functions: Mapping[str, Function]) -> Iterator[str]:
    """The functions that are not tested, although their names suggest it."""
    for name, function in functions.items():
        if name in _NAMES:
            if problem := _uncallable(name, functions):
                yield f"{function.package}'s {problem}"
        elif not name.startswith("_") and function.package not in _LIBRARIES:
            meant = _meant(name)
            if meant and meant not in functions:
                yield f"{name} is not tested, since no op has that name; did you mean {meant!r}?"
