"""Checking a kernel file's functions against the ops that they are named after.

A function that no case can call would be skipped in silence, and its run would pass.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from ulpfuzz.strategies.errors import unknown
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.params import REQUIRED

OPTIONAL_OUTPUTS = ("indices", "running_mean", "running_var")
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


class Written(NamedTuple):
    """What a kernel file has put up for testing."""

    ops: tuple[str, ...] = ()
    backward: tuple[str, ...] = ()
    """Those of the ops that have a backward pass."""
    omitted: tuple[tuple[str, str], ...] = ()
    """Each is an op, and an output that `OMITS` says it does not give."""
    misnamed: tuple[str, ...] = ()
    """Why each function whose name is close to an op's is not tested."""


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


def _table_errors(
    table: object,
    functions: Mapping[str, Function],
    what: str,
    example: str,
    valid: Callable[[str], list[str]],
) -> Iterator[str]:
    """Of a table that lists some `what` for each function. `valid` gives a function's."""
    if table is None:
        return
    lists = isinstance(table, dict) and all(type(v) in (list, tuple, set) for v in table.values())
    if not isinstance(table, dict) or not lists:
        yield f"found {table!r:.60}; expected {what}s by function, as in {example}"
        return
    for name, listed in table.items():
        if name not in (tested := [own for own in functions if own in _NAMES]):
            yield unknown("function", name, tested)
            continue
        for own in (own for own in listed if own not in valid(name)):
            yield unknown(f"{name} {what}", own, valid(name))


def _inputs(name: str) -> list[str]:
    return [*OPS[name.removesuffix(_BACKWARD)].inputs, "grad_output"]


def _further_outputs(name: str) -> list[str]:
    if name in OPS:
        return list(OPTIONAL_OUTPUTS)
    return [f"grad_{own}" for own in OPS[name.removesuffix(_BACKWARD)].inputs]


def mutates_errors(mutates: object, functions: Mapping[str, Function]) -> Iterator[str]:
    return _table_errors(mutates, functions, "input", '{"relu": ["input"]}', _inputs)


def omits_errors(omits: object, functions: Mapping[str, Function]) -> Iterator[str]:
    example = '{"linear_backward": ["grad_bias"]}'
    return _table_errors(omits, functions, "output", example, _further_outputs)


def _misnamed(functions: Mapping[str, Function]) -> Iterator[str]:
    for name, function in functions.items():
        if name not in _NAMES and not name.startswith("_") and function.package not in _LIBRARIES:
            meant = _meant(name)
            if meant and meant not in functions:
                yield (
                    f"{name} is not tested, since no op has that name; did you mean {meant!r}?"
                    " If it is a helper, start its name with an underscore"
                )


def written(functions: Mapping[str, Function], omits: Mapping[str, Iterable[str]]) -> Written:
    own = [name for name in functions if functions[name].package not in _LIBRARIES]
    return Written(
        tuple(name for name in own if name in OPS),
        tuple(op for op in OPS if op + _BACKWARD in own),
        tuple((name.removesuffix(_BACKWARD), output) for name in omits for output in omits[name]),
        tuple(_misnamed(functions)),
    )


def warnings(functions: Mapping[str, Function]) -> Iterator[str]:
    """The functions that are not tested, although their names suggest it."""
    for name, function in functions.items():
        if name in _NAMES and (problem := _uncallable(name, functions)):
            yield f"{function.package}'s {problem}"
    yield from _misnamed(functions)
