"""The call in a pasted test, under the names that the caller has for things."""

import ast
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree

from ulpfuzz.backends.own.serving import Served
from ulpfuzz.files.corpus import DEFAULT_PARENT
from ulpfuzz.report.mismatch import MOST_LISTED, numbers_in, pasted_test
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import save_case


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
    args, kwargs = subject.arguments.rebuilt({name: _Code(name) for name in subject.tensors})
    given = args, kwargs | subject.chosen(case.params)
    args, kwargs = pytree.tree_map(lambda value: _code(value, names), given)
    keywords = [f"{name}={value!r}" for name, value in kwargs.items()]
    seeds = [case.cotangents[name] for name in case.outputs if name in case.cotangents]
    return list(map(repr, args)), keywords + [f"grad_outputs=[{', '.join(seeds)}]"] * bool(seeds)


def _saved(case: Case) -> str:
    contents = repr([tensor.contents for tensor in case.tensors.values()])
    name = f"{case.op}-{hashlib.sha1(contents.encode()).hexdigest()[:8]}.json"
    try:
        save_case(case, path := DEFAULT_PARENT / "mismatches" / name)
    except OSError:  # The mismatch matters more, and its test can list every number.
        return ""
    return path.as_posix()


def regression_test(served: Served, case: Case, names: Mapping[str, object], owner: object) -> str:
    names = {name: value for name, value in names.items() if name not in case.tensors}
    subject, (positional, keywords) = served.subject, _arguments(served, case, names)
    functions = [
        repr(_code(subject.kernel, names, "kernel")),
        repr(_code(subject.reference, names, "reference")),
    ]
    lines = [
        f"{module}.get_parameter({path!r}).data = {name}.detach()"
        for module in functions
        for name, path in subject.arguments.parameters.items()
    ]
    options = {"mutates": subject.options.mutates, "traits": subject.options.traits}
    declared = "".join(f", {name}={list(own)}" for name, own in options.items() if own)
    if owner is not None and (variable := _named(owner, names)):
        head = f"{variable}.assert_matches("
    elif declared:
        example = f"example=({', '.join(positional)},)"
        head = f"ulpfuzz.Kernel({', '.join(functions)}, {example}{declared}).assert_matches("
    else:
        head = f"ulpfuzz.assert_matches({', '.join(functions)}, "
    lines.append(f"{head}{', '.join(positional + keywords)})")
    devices = {name: str(tensor.device) for name, tensor in subject.tensors.items()}
    return pasted_test(case, devices, lines, _saved(case) if numbers_in(case) > MOST_LISTED else "")
