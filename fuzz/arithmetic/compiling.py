"""A recorded formula as one loop of machine code, by LLVM. It rounds just as NumPy does."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np

from ulpfuzz.strategies.dtypes import Array, Shape

from .recording import Formula, Node

LANES = 16
"""Elements that the loop takes at a time. A row has at least so many."""
_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "half",
    "bfloat16": "i16",
    "uint64": "i64",
    "bool": "i1",
}
_D, _F, _B, _I = (f"<{LANES} x {own}>" for own in ("double", "float", "i1", "i32"))
_INFINITY = "splat (double 0x7FF0000000000000)"
_OF_FLOATS = {
    "add": "fadd {t} {a}, {b}",
    "subtract": "fsub {t} {a}, {b}",
    "multiply": "fmul {t} {a}, {b}",
    "divide": "fdiv {t} {a}, {b}",
    "square": "fmul {t} {a}, {a}",
    "negative": "fneg {t} {a}",
    "less": "fcmp olt {t} {a}, {b}",
    "less_equal": "fcmp ole {t} {a}, {b}",
    "greater": "fcmp ogt {t} {a}, {b}",
    "greater_equal": "fcmp oge {t} {a}, {b}",
    "equal": "fcmp oeq {t} {a}, {b}",
    "not_equal": "fcmp une {t} {a}, {b}",
    "isnan": "fcmp uno {t} {a}, {a}",
    "isfinite": "call {t} @llvm.fabs({t} {a}); fcmp olt {t} {last}, " + _INFINITY,
    "isinf": "call {t} @llvm.fabs({t} {a}); fcmp oeq {t} {last}, " + _INFINITY,
    "absolute": "call {t} @llvm.fabs({t} {a})",
    "sqrt": "call {t} @llvm.sqrt({t} {a})",
    "maximum": "call {t} @llvm.maximum({t} {a}, {t} {b})",
    "minimum": "call {t} @llvm.minimum({t} {a}, {t} {b})",
    "fmax": "call {t} @llvm.maxnum({t} {a}, {t} {b})",
    "fmin": "call {t} @llvm.minnum({t} {a}, {t} {b})",
}
_OF_BITS = {
    "bitwise_and": "and {t} {a}, {b}",
    "bitwise_or": "or {t} {a}, {b}",
}
_CODE = {
    **{(op, "float64"): code for op, code in _OF_FLOATS.items()},
    **{(op, own): code for op, code in _OF_BITS.items() for own in ("bool", "uint64")},
    ("invert", "bool"): "xor {t} {a}, splat (i1 1)",
    ("where", "bool"): "select {t} {a}, {to} {b}, {to} {c}",
    ("view", "float64"): "bitcast {t} {a} to {to}",
    ("view", "uint64"): "bitcast {t} {a} to {to}",
}
"""By op and the dtype of its first operand. A semicolon parts two instructions."""
_CASTS = {
    ("bool", "float64"): "uitofp {t} {a} to {to}",
    ("float64", "bool"): "fcmp une {t} {a}, zeroinitializer",
    ("float32", "float64"): "fpext {t} {a} to {to}",
    ("float16", "float64"): "fpext {t} {a} to {to}",
    ("bfloat16", "float32"): (
        f"zext {{t}} {{a}} to {_I}; shl {_I} {{last}}, splat (i32 16);"
        f" bitcast {_I} {{last}} to {_F}"
    ),
}
_FUNCTION = """
define i1 @run(ptr noalias %places, i64 %rows, i64 %width) {{
entry:
  %end = sub i64 %width, {lanes}
  br label %row
row:
  %r = phi i64 [0, %entry], [%next_row, %row_done]
  %so_far = phi {mask} [splat (i1 1), %entry], [{holds}, %row_done]
  {in_row}
  br label %column
column:
  %c = phi i64 [0, %row], [%next_column, %column]
  %holds = phi {mask} [%so_far, %row], [{holds}, %column]
  %at = call i64 @llvm.smin(i64 %c, i64 %end)
  %again = call {mask} @llvm.get.active.lane.mask(i64 %at, i64 %c)
  {in_column}
  %next_column = add i64 %c, {lanes}
  %more_columns = icmp slt i64 %next_column, %width
  br i1 %more_columns, label %column, label %row_done
row_done:
  %next_row = add i64 %r, 1
  %more_rows = icmp slt i64 %next_row, %rows
  br i1 %more_rows, label %row, label %done
done:
  %all = call i1 @llvm.vector.reduce.and({mask} {holds})
  ret i1 %all
}}
"""
"""The last turn of a row overlaps the one before it, so that no lane lies outside the row."""

_Summed = Literal["", "rows", "columns"]
"""Which sums of each result the loop takes, in place of writing that out."""


@cache
def available() -> bool:
    """An x86 processor without F16C has no instruction that reads float16."""
    if not find_spec("llvmlite"):
        return False
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return bool(binding.get_host_cpu_features().get("f16c", True))


def _code_of(node: Node, dtypes: Sequence[str]) -> str | None:
    return (
        _CASTS.get((dtypes[0], node.dtype))
        if node.op == "cast"
        else _CODE.get((node.op, dtypes[0]))
    )


def knows(node: Node, dtypes: Sequence[str]) -> bool:
    if node.op in ("input", "constant"):
        return node.dtype in _TYPES and (node.op, node.dtype) != ("input", "bool")
    return node.dtype in _TYPES and _code_of(node, dtypes) is not None


def _vector(dtype: str) -> str:
    return f"<{LANES} x {_TYPES[dtype]}>"


def _start_of_row(place: int) -> Iterator[str]:
    """`%places` has the address of each array, and then the bytes from one row to the next."""
    for part, name in enumerate(("address", "stride")):
        yield f"%{name}_at{place} = getelementptr i64, ptr %places, i64 {2 * place + part}"
        yield f"%{name}{place} = load {('ptr', 'i64')[part]}, ptr %{name}_at{place}"
    yield f"%offset{place} = mul i64 %stride{place}, %r"
    yield f"%row{place} = getelementptr i8, ptr %address{place}, i64 %offset{place}"


def _read(name: str, node: Node, along_rows: bool) -> Iterator[str]:
    own, vector, row = _TYPES[node.dtype], _vector(node.dtype), f"ptr %row{node.number}"
    if along_rows:
        yield f"{name}_at = getelementptr {own}, {row}, i64 %at"
        yield f"{name} = load {vector}, ptr {name}_at, align 1"
    else:
        one = f"<1 x {own}>"
        yield f"{name}_one = load {one}, {row}, align 1"
        yield f"{name} = shufflevector {one} {name}_one, {one} poison, {_I} zeroinitializer"


def _computed(name: str, node: Node, nodes: Sequence[Node]) -> Iterator[str]:
    if node.op == "constant":
        bits = f"i{1 if node.dtype == 'bool' else 8 * np.dtype(node.dtype).itemsize}"
        spread = f"<{LANES} x {bits}> splat ({bits} {node.number})"
        yield f"{name} = bitcast {spread} to {_vector(node.dtype)}"
        return
    dtypes = [nodes[own].dtype for own in node.operands]
    names = {key: f"%v{own}" for key, own in zip("abc", node.operands, strict=False)}
    steps = str(_code_of(node, dtypes)).split("; ")
    for number, step in enumerate(steps, 1):
        code = step.format(
            t=_vector(dtypes[0]), to=_vector(node.dtype), last=f"{name}_{number - 1}", **names
        )
        yield f"{name if number == len(steps) else f'{name}_{number}'} = {code}"


def _written(place: int, position: int, summed: _Summed) -> Iterator[str]:
    """The sums of a row stay in its lanes. A lane that comes `%again` adds nothing."""
    name, to = f"%v{position}", f"%to{place}"
    yield f"{to} = getelementptr double, ptr %row{place}, i64 {0 if summed == 'rows' else '%at'}"
    if summed:
        yield f"{to}_term = select {_B} %again, {_D} zeroinitializer, {_D} {name}"
        yield f"{to}_before = load {_D}, ptr {to}, align 1"
        yield f"{(name := f'{to}_sum')} = fadd {_D} {to}_before, {to}_term"
    yield f"store {_D} {name}, ptr {to}, align 1"


def _text(formula: Formula, along_rows: Sequence[bool], summed: _Summed) -> str:
    places, lines, holds = len(along_rows), list[str](), "%holds"
    for position, node in enumerate(formula.nodes):
        name = f"%v{position}"
        if node.op == "input":
            lines += _read(name, node, along_rows[node.number])
        else:
            lines += _computed(name, node, formula.nodes)
        if position in formula.conditions:
            lines.append(f"%holds{position} = and {_B} {holds}, {name}")
            holds = f"%holds{position}"
    for place, position in enumerate(formula.results, places):
        lines += _written(place, position, summed)
    starts = (
        line for place in range(places + len(formula.results)) for line in _start_of_row(place)
    )
    return _FUNCTION.format(
        lanes=LANES, mask=_B, holds=holds, in_row="\n".join(starts), in_column="\n".join(lines)
    )


@lru_cache(256)
def _compiled(
    formula: Formula, along_rows: tuple[bool, ...], summed: _Summed
) -> Callable[..., bool]:
    from llvmlite import binding

    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = binding.create_mcjit_compiler(
        binding.parse_assembly(_text(formula, along_rows, summed)), machine
    )
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    function: Any = signature(engine.get_function_address("run"))
    function.engine = engine  # It owns the code.
    return lambda *arguments: bool(function(*arguments) & 1)


def _as_rows(array: Array, shape: Shape, width: int) -> Array:
    rows = (array if array.shape == shape else np.broadcast_to(array, shape)).reshape(-1, width)
    return rows if rows.strides[1] in (0, rows.itemsize) else rows.copy()


def _summed(shape: Shape, axes: Shape) -> _Summed:
    if not axes or shape[-1] < LANES:
        return ""
    if len(shape) - 1 in axes:
        return "rows"
    return "columns" if all(n == 1 or axis in axes for axis, n in enumerate(shape[:-1])) else ""


def run(formula: Formula, arrays: Sequence[Array], axes: Shape = ()) -> list[Array] | None:
    """The formula's results, summed over `axes`, or None where one of its conditions is false."""
    shape = np.broadcast(*arrays).shape
    if (size := math.prod(shape)) < LANES:
        return None
    width, summed = shape[-1] if shape[-1] >= LANES else size, _summed(shape, axes)
    rows = [_as_rows(own, shape, width) for own in arrays]
    kept, stride = {
        "": (shape, width),
        "rows": ((*shape[:-1], LANES), LANES),
        "columns": ((*(1,) * (len(shape) - 1), width), 0),
    }[summed]
    results = [(np.zeros if summed else np.empty)(kept) for _ in formula.results]
    places = [(own.ctypes.data, own.strides[0]) for own in rows]
    places += [(own.ctypes.data, stride * own.itemsize) for own in results]
    function = _compiled(formula, tuple(own.strides[1] != 0 for own in rows), summed)
    if not function(np.array(places, np.int64).tobytes(), size // width, width):
        return None
    return [np.add.reduce(own, axes, keepdims=True) for own in results] if axes else results
