"""Shorter snippets, for shrinking."""

import ast
import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ulpfuzz.strategies.case import Case, snippet_case
from ulpfuzz.strategies.edits import with_gradients
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.graph import value_name
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.snippet import Snippet

Code = list[ast.stmt]


def _as_our_op(case: Case, snippet: Snippet) -> Iterator[Case]:
    """Where it is just one of our own ops, its fault is reported once, under that name."""
    assert case.graph is not None
    plain = not case.changed_params.keys() & snippet.choices(case.inputs)
    if not plain or len(case.steps) != 1 or (step := case.steps[0]).op.name not in OPS:
        return
    given = set(step.sources.values()) <= case.inputs.keys()
    if given and case.graph.outputs["output"] == value_name(1):
        inputs = {name: case.inputs[source] for name, source in step.sources.items()}
        with suppress(CaseError):
            own = Case(step.op.name, inputs, step.params, case.grad_output)
            own.check_values()
            yield own


def _operands(node: ast.expr) -> list[ast.expr]:
    """The parts that may stand for an expression."""
    match node:
        case ast.Call(func=ast.Attribute(value=owner), args=args):
            parts = [*args] if ast.unparse(owner).partition(".")[0] == "torch" else [owner, *args]
        case ast.BinOp(left=left, right=right):
            parts = [left, right]
        case ast.UnaryOp(operand=part) | ast.Subscript(value=part, ctx=ast.Load()):
            parts = [part]
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            pass
        case _:
            parts = []
    return [part for part in parts if any(isinstance(own, ast.Name) for own in ast.walk(part))]


class _Replacing(ast.NodeTransformer):
    def __init__(self, old: str, new: ast.expr) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        read = isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", 0), ast.Store)
        return self._new if read and ast.unparse(node) == self._old else self.generic_visit(node)


def _replaced(code: Code, old: str, new: ast.expr) -> Code:
    return [_Replacing(old, new).visit(own) for own in copy.deepcopy(code)]  # type: ignore[misc]


def _shorter(code: Code, inputs: list[str]) -> Iterator[Code]:
    """Without a line, with an input as the result, and with a part in place of an expression."""
    for position in reversed(range(len(code) - 1)):
        yield code[:position] + code[position + 1 :]
    for name in inputs if not isinstance(getattr(code[-1], "value", None), ast.Name) else ():
        yield [*code[:-1], ast.Return(ast.Name(name, ast.Load()))]
    for position, statement in enumerate(code):
        before, after = code[:position], code[position + 1 :]
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name() as value):
                yield before + _replaced(after, name, value)
        for node in (own for own in ast.walk(statement) if isinstance(own, ast.expr)):
            for part in _operands(node):
                yield before + _replaced([statement], ast.unparse(node), part) + after


def _with_lines(case: Case, snippet: Snippet) -> Case:
    assert case.graph and case.graph.interface and case.graph.retrace
    names, interface = snippet.free_names, case.graph.interface
    inputs = {name: case.inputs[name] for name in case.graph.inputs if name in names}
    if not inputs:
        raise CaseError("inputs", "none is left")

    def kept(own: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in own if name in inputs)

    interface = replace(
        interface,
        gradients=kept(interface.gradients),
        structured=kept(interface.structured),
        snippet=replace(snippet, complex=kept(snippet.complex)),
    )
    params = {k: v for k, v in case.params.items() if k in names or k in snippet.choices(inputs)}
    new = snippet_case(snippet.name, interface, inputs, params, case.graph.retrace)
    return new if case.grad_output is None else with_gradients(new)


def shorter(case: Case) -> Iterator[Case]:
    """A call of one function stays whole. So do the lines that check a factorisation."""
    if (snippet := case.snippet) is None:
        return
    yield from _as_our_op(case, snippet)
    if "+" not in case.op:
        return
    inputs = [name for name in case.inputs if name in snippet.free_names]
    for code in _shorter(snippet.statements(), inputs):
        with suppress(CaseError):
            yield _with_lines(case, replace(snippet, lines=tuple(map(ast.unparse, code))))
