"""A snippet: a few lines that call PyTorch's operators on the inputs and parameters of a case.

The lines look like Python, but they are data. They can hold nothing but operators of the table in
`functions.py`, arithmetic, indexing and literals, and a program is written anew from their tree.
"""

import ast
import keyword
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .errors import CaseError, require, shown
from .functions import methods, paths

_MOST_LINES, _LONGEST_LINE, _NAMED = 64, 2000, 4
_CONSTANT = re.compile(
    r"torch\.(b?float(16|32|64)|complex(64|128)|int(8|16|32|64)|uint8|bool|inf|nan|strided"
    r"|float8_e4m3fn|float8_e5m2|(contiguous|preserve)_format|channels_last(_3d)?)"
)
_PROPERTIES = ("T", "H", "mT", "mH", "real", "imag", "dtype", "device", "shape")
_PLAIN = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.keyword),
    *(ast.UnaryOp, ast.BinOp, ast.Compare, ast.unaryop, ast.operator, ast.cmpop, ast.expr_context),
    *(ast.Assign, ast.AugAssign, ast.Expr, ast.Return),
)
OUT, IN_PLACE, TRANSFORM, AGAIN = FORMS = ("out", "in_place", "transform", "again")
"""The parameters that say how a snippet is called. docs/reference/cases.md has their values."""
VIEW = "_view"
"""After the name of an input, it names a further such parameter."""
OUTS = ("contiguous", "sliced", "transposed", "empty", "negated", "conjugated")
VIEWS = ("negated", "conjugated")
TRANSFORMS = ("jvp", "jacfwd", "vmap")
AGAINS = ("scalars", "sizes")
_TAKEN = (
    rf"F|np|torch|function|inner|compiled|run|each|guard_\w+|_.*|(grad|tangent)_.*|{'|'.join(FORMS)}"
    rf"|(output|constant)(_\d+)?|step_\d.*|.*(_after|{VIEW})"
)
RESULTS = ("tensor", "complex", "sparse", "sparse complex", "number")
DETACHED = " detached"
"""After one of those, for a result from which no gradient flows."""


def is_free(name: str) -> bool:
    """Whether the programs that run a snippet leave this name to it."""
    plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return plain and not re.fullmatch(_TAKEN, name)


def is_constant(text: object) -> bool:
    """Whether a parameter's text stands for a dtype or the like."""
    return isinstance(text, str) and bool(_CONSTANT.fullmatch(text))


def literal(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "torch.inf").replace("nan", "torch.nan")
    return str(value) if is_constant(value) else repr(value)


def read_argument(found: Any) -> Any:
    """The value of a parameter: None, a flag, a number, text, or a list of finite numbers."""
    if isinstance(found, list | tuple):
        plain = all(type(own) in (bool, int, float) and math.isfinite(own) for own in found)
        require(plain, "", f"found {shown(found)}; expected a list of finite numbers")
        return tuple(found)
    plain = found is None or (type(found) in (bool, int, float, str) and found == found)
    require(plain, "", f"found {shown(found)}; expected a number, a flag, text or a list")
    return float(found) if found in ("inf", "-inf") else found


def _of_torch(node: ast.AST) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name) and node.id == "torch"


def _names(node: ast.AST) -> Iterator[ast.Name]:
    """In the order of the text. Raises `CaseError` at whatever a snippet may not hold."""
    parts = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name() if node.id != "torch":
            yield node
            return
        case ast.Call(func=ast.Attribute() as function) if _of_torch(function):
            allowed, parts = ast.unparse(function) in paths(), parts[1:]
        case ast.Call(func=ast.Attribute(value=owner, attr=name)):
            allowed, parts = name in methods(), [owner, *parts[1:]]
        case ast.Attribute(ctx=ast.Load()) if _of_torch(node):
            allowed, parts = is_constant(ast.unparse(node)), []
        case ast.Attribute(ctx=ast.Load()):
            allowed = node.attr in _PROPERTIES
        case _:
            allowed = isinstance(node, _PLAIN) and getattr(node, "arg", "") is not None
    if not allowed:
        text = shown(ast.unparse(getattr(node, "func", node)))
        raise CaseError("", f"found {text}; expected one of PyTorch's operators, or arithmetic")
    for part in parts:
        yield from _names(part)


def _parsed(line: object) -> ast.stmt:
    short = isinstance(line, str) and len(line) <= _LONGEST_LINE
    require(short, "", f"found {shown(line)}; expected up to {_LONGEST_LINE} characters of text")
    try:
        (statement,) = ast.parse(str(line).strip()).body
        list(_names(statement))
    except CaseError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise CaseError("", f"found {shown(line)}; expected one statement") from None
    return statement


@dataclass(frozen=True)
class Snippet:
    lines: tuple[str, ...]
    """The last, and only the last, returns the results."""
    complex: tuple[str, ...] = ()
    """The inputs that hold pairs."""
    results: Any = None
    """How what it returns is nested, with one of `RESULTS` for each tensor. Tracing says."""
    random: bool = False
    """Whether only the shapes and dtypes of its results are defined."""

    def statements(self) -> list[ast.stmt]:
        """A new tree each time. Raises `CaseError`."""
        require(len(self.lines) <= _MOST_LINES, "lines", f"expected at most {_MOST_LINES}")
        found = []
        for position, line in enumerate(self.lines):
            try:
                found.append(_parsed(line))
            except CaseError as error:
                raise error.within(f"lines[{position}]") from None
        returns = [own for own in found if isinstance(own, ast.Return)]
        ends = len(returns) == 1 and returns[0] is found[-1] and returns[0].value is not None
        require(ends, "lines", "expected the last line, and no other, to return the results")
        return found

    @cached_property
    def free_names(self) -> dict[str, bool]:
        """Those of its inputs and parameters, each with whether it only goes to keywords."""
        found: dict[str, bool] = {}
        bound: set[str] = set()
        for statement in self.statements():
            keywords = [own.value for own in ast.walk(statement) if isinstance(own, ast.keyword)]
            names, updates = list(_names(statement)), isinstance(statement, ast.AugAssign)
            for name in names:
                if (updates or isinstance(name.ctx, ast.Load)) and name.id not in bound:
                    found[name.id] = found.get(name.id, True) and name in keywords
            bound |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        for taken in (name for name in (*found, *bound) if not is_free(name)):
            problem = f"the name {shown(taken)} means something else in a program; choose another"
            raise CaseError("lines", problem)
        return found

    @property
    def name(self) -> str:
        """For one that is no call of a single function. Like a chain's, it has a "+"."""
        steps = []
        for node in (own for statement in self.statements() for own in ast.walk(statement)):
            match node:
                case ast.Call(func=ast.Attribute(attr=name)):
                    steps.append(name)
                case ast.BinOp(op=op) | ast.AugAssign(op=op):
                    steps.append(type(op).__name__.lower().replace("mult", "mul"))
                case ast.Subscript(ctx=ast.Store()):
                    steps.append("setitem")
        return "+".join(["program", *([*dict.fromkeys(steps)][:_NAMED] or ["return"])])

    def choices(self, inputs: Collection[str]) -> dict[str, Sequence[object]]:
        """The parameters that say how it is called, each with its values."""
        forms = {OUT: (*OUTS, *inputs), IN_PLACE: (True,), TRANSFORM: TRANSFORMS, AGAIN: AGAINS}
        return {**forms, **{name + VIEW: VIEWS for name in inputs}}


def leaves(results: Any) -> list[str]:
    """The kind of each output, in order."""
    if isinstance(results, tuple):
        return [leaf for part in results for leaf in leaves(part)]
    return [] if results is None else [results]


def read_results(found: object) -> Any:
    if isinstance(found, list):
        return tuple(map(read_results, found))
    known = found is None or (isinstance(found, str) and found.removesuffix(DETACHED) in RESULTS)
    require(known, "results", f"found {shown(found)}; expected {', '.join(RESULTS)} or a list")
    return found
