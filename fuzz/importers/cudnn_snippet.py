"""The script that PyTorch prints when a cuDNN convolution fails. It is parsed, and never run."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.errors import CaseError

from . import cudnn, problems
from .problems import Reading, Unrepresentable, insist

START = re.compile(r"\bdata ?= ?torch\.randn\(\[")

_CHANNELS_LAST = r"\.to\(memory_format=torch\.channels_last(?:_3d)?\)"
_SCRIPT = re.compile(
    r"data=torch\.randn\((?P<shape>\[[\d,]*\]),dtype=torch\.(?P<dtype>\w+)[^()]*\)"
    rf"(?P<input>{_CHANNELS_LAST})?"
    r"net=torch\.nn\.Conv(?P<rank>\d)d\((?P<arguments>(?:[^()]|\([^()]*\))*+)(?P<whole>\))?"
    rf"(?:net=net(?:\.\w+\(\))*(?P<weight>{_CHANNELS_LAST})?)?"
    r"(?P<backward>out=net\(data\)out\.backward\()?"
)
"""Without its white space."""
_SETTING = re.compile(r"torch\.backends\.cudnn\.(deterministic|allow_tf32)=(True|False)")
_DTYPES = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "unsupported": "bfloat16",
    **{name: name for name in ("float32", "float16", "float64", "bfloat16")},
}
_DEFAULTS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "bias": True}
_ARGUMENTS = ("in_channels", "out_channels", "kernel_size", *_DEFAULTS)
_LONGEST_ARGUMENTS = 300
"""In characters. Python's parser runs out of stack on a long enough text."""


class Script(NamedTuple):
    text: str
    settings: tuple[tuple[str, str], ...]
    block: cudnn.Fields
    """Of the block that follows it, if one does."""


def script_of(above: str, text: str, block: cudnn.Fields) -> Script | None:
    """The script that `text` starts with, unless that is some other code."""
    found = _SCRIPT.match("".join(text.split()))
    settings = tuple(_SETTING.findall("".join(above.split())))
    return Script(found[0], settings, block) if found else None


def _literal(node: str | ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (SyntaxError, ValueError, TypeError):
        text = node if isinstance(node, str) else ast.unparse(node)
        raise Unrepresentable(f"the script has {text[:40]!r}; expected numbers") from None


def _arguments(text: str) -> dict[str, Any]:
    """Of the layer, by name."""
    call = None
    if len(text) <= _LONGEST_ARGUMENTS:
        with suppress(SyntaxError, ValueError):
            call = ast.parse(f"layer({text})", mode="eval").body
    if not isinstance(call, ast.Call):
        raise Unrepresentable(f"cannot read the layer's arguments {text[:80]!r}")
    insist(len(call.args) <= len(_ARGUMENTS), f"the layer has {len(call.args)} arguments")
    nodes = dict(zip(_ARGUMENTS, call.args, strict=False))
    nodes |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    for name in nodes:
        insist(name in _ARGUMENTS, f"the layer's {name[:40]} has no equivalent in a case")
    found = _DEFAULTS | {name: _literal(node) for name, node in nodes.items()}
    for name in _ARGUMENTS:
        insist(name in found, f"the layer has no {name}")
    return found


def _sizes(name: str, value: Any, count: int) -> Shape:
    """One number stands for all."""
    sizes = tuple(value) if isinstance(value, list | tuple) else (value,) * count
    fits = len(sizes) == count and all(type(size) is int and 0 <= size < 2**63 for size in sizes)
    insist(fits, f"{name} is {str(value)[:40]}; expected {count} whole number(s)")
    return sizes


def _read_script(script: Script) -> Reading:
    found = _SCRIPT.match(script.text)
    assert found is not None
    insist(found["whole"], "the script is cut short")
    known = found["dtype"] in _DTYPES
    insist(known, f"the data type {found['dtype'][:40]!r} is not one of {', '.join(_DTYPES)}")
    dtype, rank, layer = _DTYPES[found["dtype"]], int(found["rank"]), _arguments(found["arguments"])
    channels, filters, groups = (
        _sizes(name, layer[name], 1)[0] for name in ("in_channels", "out_channels", "groups")
    )
    params = {name: layer[name] for name in ("stride", "padding", "dilation")} | {"groups": groups}
    kernel = _sizes("kernel_size", layer["kernel_size"], rank)
    shapes = {
        "input": _sizes("the input's shape", _literal(found["shape"]), rank + 2),
        "weight": problems.weight_shape(channels, filters, kernel, params),
    }
    case = problems.convolution(
        dtype, shapes["input"], shapes["weight"], params, layer["bias"], bool(found["backward"])
    )
    settings, notes = dict(script.settings), []
    if found["dtype"] == "unsupported":
        notes.append("torch.unsupported is read as bfloat16, which PyTorch prints in that way")
    if dtype == "float32" and settings.get("allow_tf32") == "True":
        notes.append(problems.permits("TF32"))
    if not found["backward"]:
        notes.append("the script is cut or edited before out.backward, so the case is forward only")
    case = replace(case, deterministic=settings.get("deterministic") == "True")
    strides = {k: problems.dense_strides(shape, bool(found[k])) for k, shape in shapes.items()}
    return problems.lay_out(case, strides).noting(*notes)


def _problem(case: Case) -> object:
    return case.dtype, case.inputs["input"].shape, case.inputs["weight"].shape, dict(case.params)


def read(script: Script) -> Iterator[Reading]:
    """A block of the same problem replaces the script, since it has the strides and direction."""
    try:
        blocks = list(cudnn.read_error(script.block)) if script.block else []
    except (Unrepresentable, CaseError) as error:
        yield _read_script(script).noting(f"the block below the script is not read: {error}")
        return
    yield from blocks
    try:
        own = _read_script(script)
    except (Unrepresentable, CaseError):
        if blocks:  # The block is the library's own account, and needs no script.
            return
        raise
    if not blocks or _problem(own.case) != _problem(blocks[0].case):
        yield own
