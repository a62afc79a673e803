"""The call in a pasted test, under the names that the caller has for things."""

import ast
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree

from ulpfuzz.backends.own.calling import as_real
from ulpfuzz.backends.own.options import Options
from ulpfuzz.backends.own.serving import Served
from ulpfuzz.backends.own.state import Held
from ulpfuzz.backends.own.subject import Subject
from ulpfuzz.checking import Failure
from ulpfuzz.files.corpus import DEFAULT_PARENT
from ulpfuzz.report.mismatch import MOST_LISTED, numbers_in, pasted_test
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import save_case

_DECLARED = ("mutates", "traits", "names", "refuses", "undecided")
"""The options that bear on a single call."""


@dataclass(frozen=True, repr=False)
class _Code:
    text: str

    def __repr__(self) -> str:
        return self.text


def _named(value: object, names: Mapping[str, object]) -> str | None:
    """The first is the global, which a test that is pasted beside the caller can see."""
    return next((k for k, own in names.items() if own is value and k.isidentifier()), None)


def _code(value: object, names: Mapping[str, object], fallback: str = "...") -> _Code:
    with suppress(ValueError, SyntaxError):
        if isinstance(value, _Code | torch.dtype) or ast.literal_eval(repr(value)) == value:
            return _Code(repr(value))
    if type(value) is float:
        return _Code(f"float({str(value)!r})")
    own = getattr(value, "__name__", "")
    return _Code(_named(value, names) or (own if own.isidentifier() else fallback))


def _arguments(
    served: Served, case: Case, names: Mapping[str, object]
) -> tuple[list[str], list[str]]:
    """The positional ones, and those by keyword."""
    subject = served.subject
    args, kwargs = subject.arguments.rebuilt(
        {k: _Code(_given(subject, k)) for k in subject.tensors}
    )
    given = args, kwargs | subject.chosen(case.params)
    args, kwargs = pytree.tree_map(lambda value: _code(value, names), given)
    keywords = [f"{name}={value!r}" for name, value in kwargs.items()]
    seeds = [case.cotangents[name] for name in case.outputs if name in case.cotangents]
    return list(map(repr, args)), keywords + [f"grad_outputs=[{', '.join(seeds)}]"] * bool(seeds)


def _given(subject: Subject, name: str) -> str:
    return f"torch.view_as_complex({name})" if name in subject.complex else name


def _assignment(subject: Subject, name: str, held: Held, names: Mapping[str, object]) -> str:
    """Gives a module's parameter or buffer the case's values."""
    side = "kernel" if held is subject.state[name][0] else "reference"
    root = _named(held.root, names) or held.variable or side
    getter = f".get_{'buffer' if held.owner else 'parameter'}({held.path!r})" if held.path else ""
    widened = as_real(held.tensor).dtype != subject.tensors[name].dtype
    cast = f".to({held.tensor.dtype})" if widened else ""
    return f"{root}{getter}.data = {_given(subject, name)}.detach().clone(){cast}"


def _saved(case: Case) -> str:
    contents = repr([tensor.contents for tensor in case.tensors.values()])
    name = f"{case.op}-{hashlib.sha1(contents.encode()).hexdigest()[:8]}.json"
    try:
        save_case(case, path := DEFAULT_PARENT / "mismatches" / name)
    except OSError:  # The mismatch matters more, and its test can list every number.
        return ""
    return path.as_posix()


def regression_test(
    served: Served, failure: Failure, names: Mapping[str, object], owner: object
) -> str:
    case = failure.case
    names = {name: value for name, value in names.items() if name not in case.tensors}
    subject, (positional, keywords) = served.subject, _arguments(served, case, names)
    functions = [
        repr(_code(subject.kernel, names, "kernel")),
        repr(_code(subject.reference, names, "reference")),
    ]
    lines = [
        line
        for name, pair in subject.state.items()
        for line in dict.fromkeys(_assignment(subject, name, own, names) for own in pair)
    ]
    given, usual = vars(subject.options), vars(Options())
    options = {name: given[name] for name in _DECLARED if given[name] != usual[name]}
    options = {name: list(own) if type(own) is tuple else own for name, own in options.items()}
    # A single call would excuse what eager PyTorch does too, although a search has not.
    stricter = bool(failure.comparison.eager_excess) and given["like_eager"] is None
    if stricter or given["like_eager"] is False:
        options["like_eager"] = False
    declared = "".join(f", {name}={own!r}" for name, own in options.items())
    if owner is not None and not stricter and (variable := _named(owner, names)):
        head = f"{variable}.assert_matches("
    elif declared:
        example = f"example=({', '.join(positional)},)"
        head = f"ulpfuzz.Kernel({', '.join(functions)}, {example}{declared}).assert_matches("
    else:
        head = f"ulpfuzz.assert_matches({', '.join(functions)}, "
    lines.append(f"{head}{', '.join(positional + keywords)})")
    devices = {name: str(tensor.device) for name, tensor in subject.tensors.items()}
    return pasted_test(case, devices, lines, _saved(case) if numbers_in(case) > MOST_LISTED else "")
