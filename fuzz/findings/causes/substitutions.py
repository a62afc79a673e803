"""Causes by which a kernel gives the right result for another case than the one it was given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations, takewhile

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.ops.params import REQUIRED
from ulpfuzz.strategies.tensor import Tensor

from .cause import Hypothesis
from .trial import Trial

Substitute = Callable[[Case], Case | None]
_LONGER, _MOST_WORK = (1, 3, 11), 1 << 20


def _longer(case: Case) -> Case | None:
    """As much longer as is cheap. Eleven more on each of five axes may take half a minute."""
    grown = (edits.grown(case, extra) for extra in _LONGER)
    return [None, *takewhile(lambda own: own and own.work <= _MOST_WORK, grown)][-1]


def _substituted(
    trial: Trial, substitute: Substitute, evidence: str, subject: str = ""
) -> Iterator[Hypothesis]:
    def confirm() -> str | None:
        others = [*trial.fresh("normal", "positive", "integers"), *trial.nearby(2)]
        holds = all(other.equals(substitute(other.case)) for other in others)
        # The control. In a tiny config, two different mistakes may well give one result.
        configs = edits.roomy(trial.case, 3), _longer(trial.case)
        larger = (other for own in configs for other in trial.fresh("normal", config=own))
        # Other sizes may well give other strides, but they leave a parameter as it is.
        tested = (other for other in larger if other.fails or (subject and substitute(other.case)))
        holds = holds and all(other.equals(substitute(other.case)) for other in tested)
        shown = holds and any(other.tells_apart(substitute(other.case)) for other in others)
        return evidence if shown else None

    if trial.equals(substitute(trial.case)):
        yield Hypothesis(confirm, subject)


def _each_and_all(names: Sequence[str]) -> list[tuple[str, ...]]:
    return list(dict.fromkeys([*zip(names), tuple(names)])) if names else []


def _listed(names: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


def _memory(tensor: Tensor) -> Array:
    """What lies from its first element on, as the backends lay it out."""
    memory = np.full(max(tensor.span, tensor.size), JUNK, tensor.array.dtype)
    strides = [step * memory.itemsize for step in tensor.steps]
    as_strided(memory.view(f"u{memory.itemsize}"), tensor.shape, strides)[...] = tensor.array.view(
        f"u{memory.itemsize}"
    )
    return memory[: tensor.size]


def _read_as_contiguous(names: Sequence[str], case: Case) -> Case | None:
    """None if a traced reference refuses it, as when the gaps hold no valid index."""
    tensors = {name: case.tensors[name] for name in names}
    read = {k: replace(t, data=_memory(t), strides=None, offset=0) for k, t in tensors.items()}
    with suppress(CaseError):
        return case.with_tensors(read).with_valid_values()
    return None


def _written_as_contiguous(trial: Trial) -> bool:
    """Whether the right values lie in a row at the start of the memory of `out`."""
    out, errors = trial.case.tensors["out"], trial.errors
    places = sum(index * step for index, step in zip(np.indices(out.shape), out.steps, strict=True))
    inside = np.ravel(places) < out.size
    moved = np.ravel(places)[inside]
    return bool((np.abs(errors.actual[inside] - errors.exact[moved]) <= errors.budget[moved]).all())


def ignored_strides(trial: Trial) -> Iterator[Hypothesis]:
    """The result is that for a tensor's memory read as contiguous, or lies in `out` so."""

    def confirm() -> str | None:
        others = [other for other in trial.fresh("normal", "positive") if other.fails]
        holds = others and all(map(_written_as_contiguous, others))
        return "It writes to `out` as if that were contiguous." if holds else None

    strided_out = trial.case.written == "out" and trial.case.tensors["out"].strides
    if strided_out and trial.output == "output" and _written_as_contiguous(trial):
        yield Hypothesis(confirm, "out")
    strided = [name for name, tensor in trial.case.read.items() if tensor.strides]
    subsets = (own for size in range(len(strided)) for own in combinations(strided, size + 1))
    for names in subsets:
        evidence = f"It equals the result for {_listed(names)} read as contiguous."
        yield from _substituted(trial, partial(_read_as_contiguous, names), evidence)


def _other_values(case: Case, name: str) -> list[object]:
    """What a kernel that never reads this parameter may take it for."""
    param = case.spec.params[name]
    default = [] if param.default is REQUIRED else [param.default]
    last_axis = [-1] if param.names_axes and isinstance(case.params[name], int) else []
    excluded = [case.params[name], *default * param.lenient_default]
    return [value for value in (*default, *param.choices, *last_axis) if value not in excluded]


def ignored_parameter(trial: Trial) -> Iterator[Hypothesis]:
    """It is the result with one parameter changed or one input absent, at larger sizes too."""
    fitting = list(_each_ignored(trial))

    def alone(own: Hypothesis) -> str | tuple[str, Case] | None:
        """Where either of two parameters would explain it, neither is shown to be ignored."""
        found, rivals = own.confirm(), (h for h in fitting if h.subject != own.subject)
        return None if found and any(rival.confirm() for rival in rivals) else found

    return (Hypothesis(partial(alone, own), own.subject) for own in fitting)


def _each_ignored(trial: Trial) -> Iterator[Hypothesis]:
    case = trial.case
    # Another framework is not told of a parameter at its default, and may not even have it.
    for name in case.changed_params if trial.runner.backend.wording.foreign else case.params:
        for value in dict.fromkeys(_other_values(case, name)):
            evidence = f"`{name}` is ignored: it equals the result for `{name}={value!r}`."
            substitute = partial(edits.with_param, name=name, value=value)
            yield from _substituted(trial, substitute, evidence, name)
    for name in (name for name in case.spec.optional if name in case.inputs):
        evidence = f"`{name}` is ignored: it equals the result without it."
        yield from _substituted(trial, partial(_without, name), evidence, name)


def _without(name: str, case: Case) -> Case | None:
    return edits.without_inputs(case, name)


def _cut_to(bits: int, nearest: bool, values: Array) -> Array:
    fraction, exponent = np.frexp(values)
    whole = (np.rint if nearest else np.trunc)(np.ldexp(fraction, bits))
    return np.asarray(np.ldexp(whole, exponent - bits))


_NARROW: dict[str, Callable[[Array], Array]] = {
    "rounded to TF32": partial(_cut_to, 11, True),
    "rounded to float16": DTYPES["float16"].round,
    "rounded to bfloat16": DTYPES["bfloat16"].round,
    "truncated to TF32": partial(_cut_to, 11, False),
    "truncated to bfloat16": partial(_cut_to, 8, False),
}


def _narrowed(names: Sequence[str], narrow: Callable[[Array], Array], case: Case) -> Case | None:
    return edits.with_numbers(case, {k: narrow(edits.numbers(case.tensors[k])) for k in names})


def narrow_operands(trial: Trial) -> Iterator[Hypothesis]:
    """It is the result for operands that are cut to TF32, float16 or bfloat16."""
    wide = trial.dtype.floating and not trial.dtype.narrow
    wide |= trial.dtype.name == "float16" and trial.case.spec.accumulates
    if not (
        wide and (trial.together or trial.within("steps:bfloat16") or trial.within("steps:float16"))
    ):
        return
    operands = [k for k, t in trial.case.operands.items() if DTYPES[t.dtype].floating]
    factors = [name for name in operands if name not in trial.case.spec.optional]
    numbers = {name: edits.numbers(trial.case.tensors[name]) for name in operands}
    changed = {
        how: {k for k, x in numbers.items() if not np.array_equal(narrow(x), x, equal_nan=True)}
        for how, narrow in _NARROW.items()
    }
    # An addend comes first, if there is one.
    for names in dict.fromkeys([tuple(factors), tuple(factors[1:]), *_each_and_all(operands)]):
        for how, narrow in _NARROW.items():
            if changed[how].isdisjoint(names):
                continue
            evidence = f"The operands lose bits: it equals the result for {_listed(names)} {how}."
            yield from _substituted(trial, partial(_narrowed, names, narrow), evidence)
