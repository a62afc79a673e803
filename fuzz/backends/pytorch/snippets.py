"""A snippet as PyTorch code: for a backend in the form that its case asks for, and else plainly."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.graph import Interface, Params, output_name
from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.snippet import (
    AGAIN,
    DETACHED,
    IN_PLACE,
    OUT,
    TRANSFORM,
    VIEW,
    Snippet,
    leaves,
    literal,
)

from ..base import forward_inputs, function

_FILLED = f"{{0}}.new_full({{0}}.shape, {JUNK})"
_OUTS = {
    "contiguous": _FILLED,
    "sliced": f"{{0}}.new_full([*{{0}}.shape, 2], {JUNK})[..., 0]",
    "transposed": f"{{0}}.new_full({{0}}.shape[::-1], {JUNK}).permute([*range({{0}}.ndim)][::-1])",
    "empty": "{0}.new_empty(0)",
    "negated": f"{_FILLED}._neg_view()",
    "conjugated": f"{_FILLED}.conj()",
}
_VIEWS = {None: "{}", "negated": "(-{})._neg_view()", "conjugated": "{}.conj_physical().conj()"}
"""Each has the values of its input, and a flag that a kernel may overlook."""
_AS_REAL = {
    "tensor": "{}",
    "complex": "torch.view_as_real({}.resolve_conj())",
    "sparse": "{}.to_dense()",
    "sparse complex": "torch.view_as_real({}.to_dense().resolve_conj())",
    "number": "torch.tensor({0}, dtype=torch.float64 if isinstance({0}, float) else None)",
}
_EARLIER = (3, 2)
"""By its third call, a compiler has made symbolic whatever differed between the first two."""


class _Arguments(ast.NodeTransformer):
    """Puts each parameter's value in its place. A keyword whose value is None is left out."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._values:
            return node
        return ast.parse(literal(self._values[node.id]), mode="eval").body

    def visit_keyword(self, node: ast.keyword) -> ast.AST | None:
        absent = isinstance(node.value, ast.Name) and self._values.get(node.value.id, 0) is None
        return None if absent else self.generic_visit(node)


def statements(snippet: Snippet, params: Params, kept: Collection[str] = ()) -> list[ast.stmt]:
    """With the values of its parameters, but for those that are `kept` as variables."""
    values = {k: v for k, v in params.items() if k in snippet.free_names and k not in kept}
    return [_Arguments(values).visit(statement) for statement in snippet.statements()]


def _first_call(code: Sequence[ast.stmt]) -> ast.Call:
    call = getattr(code[0], "value", None)
    assert isinstance(call, ast.Call)
    return call


def _into(code: list[ast.stmt], out: str, several: bool) -> list[ast.stmt]:
    """The plain call comes first, and shows what `out` must be like."""
    call, before = _first_call(code), ""
    if out in _OUTS:
        each = _OUTS[out].format("each" if several else OUT)
        made = f"tuple({each} for each in out)" if several else each
        before = f"out = {ast.unparse(call)}\nout = {made}"
    call.keywords.append(ast.keyword(OUT, ast.Name(OUT if before else out)))
    return [*ast.parse(before).body, *code]


def _in_place(code: list[ast.stmt], differentiated: bool) -> None:
    call = _first_call(code)
    assert isinstance(call.func, ast.Attribute)
    owner = call.args.pop(0) if ast.unparse(call.func).startswith("torch.") else call.func.value
    target = ast.unparse(owner) + (".clone()" if differentiated else "")  # Not a leaf.
    call.func = ast.parse(f"{target}.{call.func.attr}_", mode="eval").body


def _transformed(lines: list[str], transform: str, inputs: Sequence[str]) -> list[str]:
    """It varies these inputs. The tangents are made from them."""
    row = "".join(f"{name}, " for name in inputs)
    calls = {
        "jvp": f"torch.func.jvp(inner, ({row}), ({''.join(f'{k}.cos(), ' for k in inputs)}))",
        "jacfwd": f"torch.func.jacfwd(inner)({row})",
        "vmap": f"torch.func.vmap(inner)({row})",
    }
    return [*function("inner", inputs, lines).splitlines(), f"return {calls[transform]}"]


def _lines(code: list[ast.stmt], interface: Interface, params: Params) -> list[str]:
    lines = [ast.unparse(statement) for statement in code]
    transform = params.get(TRANSFORM)
    return _transformed(lines, transform, interface.gradients) if transform else lines


def _given(snippet: Snippet, name: str, value: str, view: str | None = None) -> str:
    value = f"torch.view_as_complex({value})" if name in snippet.complex else value
    return _VIEWS[view].format(value)


def unpacking(results: Any, call: str, plain: bool = False) -> list[str]:
    """Lines that leave each result in its output's variable, as a dense tensor of real numbers."""
    numbers = count(1)

    def target(part: Any) -> str:
        if isinstance(part, tuple):
            return f"[{', '.join(map(target, part))}]"
        return "_" if part is None else output_name(next(numbers))

    lines = [f"{target(results)} = {call}"]
    for number, kind in enumerate(leaves(results), 1):
        name = output_name(number)
        value = _AS_REAL[kind.removesuffix(DETACHED)].format(name)
        value += ".detach()" if plain and kind.endswith(DETACHED) else ""
        lines += [f"{name} = {value}"] if value != name else []
    return lines


def plain_source(interface: Interface, inputs: Sequence[str], params: Params) -> str:
    """It defines `compute(*inputs)`, which returns the outputs once the results are known."""
    snippet = interface.snippet
    assert snippet is not None
    body = _lines(statements(snippet, params), interface, params)
    call = f"function({', '.join(_given(snippet, name, name) for name in inputs)})"
    names = [output_name(n) for n in range(1, len(leaves(snippet.results)) + 1)]
    lines = [*unpacking(snippet.results, call, True), f"return [{', '.join(names)}]"]
    compute = function("compute", inputs, lines if names else [f"return {call}"])
    return function("function", inputs, body) + compute


def overwritten(case: Case) -> list[str]:
    """The inputs that the snippet, in the form that its case asks for, may write to."""
    first = forward_inputs(case)[0] if case.params[IN_PLACE] else ""
    written = case.inputs if case.snippet and case.snippet.random else (first, case.params[OUT])
    return [name for name in case.inputs if name in written or name in case.updated]


def _earlier_calls(case: Case, scalars: Sequence[str], wanted: Collection[str]) -> Iterator[str]:
    assert case.snippet is not None
    for factor in _EARLIER:
        repeats = factor if case.params[AGAIN] == "sizes" else 1
        passed = []
        for name in forward_inputs(case):
            rank = len(case.inputs[name].shape)
            copy = f"repeat({[repeats] * rank})" if repeats > 1 else "clone()"
            leaf = ".requires_grad_()" if name in wanted else ""
            passed.append(_given(case.snippet, name, f"{name}.detach().{copy}{leaf}"))
        passed += [literal(case.params[name] + factor - 1) for name in scalars]
        yield f"function({', '.join(passed)})"


def called(case: Case, wanted: Collection[str]) -> tuple[str, list[str]]:
    """The definition of `function`, and the lines that call it and set the outputs.

    `wanted` are the inputs that require a gradient.
    """
    assert case.graph and case.graph.interface and case.snippet
    interface, snippet = case.graph.interface, case.snippet
    params, inputs = case.params, forward_inputs(case)
    numbers = (name for name in snippet.free_names if type(params.get(name)) in (int, float))
    scalars = list(numbers) if params[AGAIN] == "scalars" else []
    code = statements(snippet, params, scalars)
    if params[OUT]:
        target = code[0].targets[0] if isinstance(code[0], ast.Assign) else None
        several = isinstance(target, ast.Tuple) if target else isinstance(snippet.results, tuple)
        code = _into(code, params[OUT], several)
    if params[IN_PLACE]:
        _in_place(code, bool(wanted))
    passed = [_given(snippet, name, name, params[name + VIEW]) for name in inputs]
    passed += [literal(params[name]) for name in scalars]
    lines = list(_earlier_calls(case, scalars, wanted)) if params[AGAIN] else []
    lines += unpacking(snippet.results, f"function({', '.join(passed)})")
    lines += [f"{name}_after = {name}" for name in inputs if name in case.updated]
    return function("function", [*inputs, *scalars], _lines(code, interface, params)), lines


def seeded(case: Case) -> dict[str, str]:
    """The case's cotangents, without those of the outputs from which no gradient flows."""
    assert case.snippet is not None
    kinds = enumerate(leaves(case.snippet.results), 1)
    flowing = [output_name(number) for number, kind in kinds if not kind.endswith(DETACHED)]
    return {name: case.cotangents[name] for name in flowing if name in case.cotangents}
