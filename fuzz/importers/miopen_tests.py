"""Command lines of MIOpen's test programs, test_conv2d and test_conv3d."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ulpfuzz.strategies.dtypes import Shape

from . import problems
from .miopen import with_layouts
from .problems import Reading, Unrepresentable, Words, insist, number

_DTYPES = {"float": "float32", "half": "float16", "bfloat16": "bfloat16", "double": "float64"}
_FIXED = {"pmode": "default", "tensor_vect": "0", "vector_length": "1", "int8_vectorize": "0"}
_LAYOUTS = {"input": "in_layout", "weight": "fil_layout", "output": "out_layout"}
_BACKWARD = ("disable-backward-data", "disable-backward-weights")
_SWITCHES = {
    *_DTYPES,
    *_BACKWARD,
    *("disable-forward", "disable-validation", "disable-verification-cache"),
    *("verbose", "time", "rethrow", "dry-run", "generate-float", "enable-fdb"),
}
_NUMBERS = {
    *("input", "weights", "batch_size", "input_channels", "output_channels"),
    *("spatial_dim_elements", "filter_dims", "pads_strides_dilations", "trans_output_pads"),
    *("group-count", "deterministic", "search", "tolerance", "repeat", "limit"),
    *("batch-factor", "config-iter-start"),
}
_TEXTS = {*_FIXED, *_LAYOUTS.values(), "cmode", "output_type", "verification-cache"}
_SPELLINGS = {
    **{f"--{name}": name for name in (*_SWITCHES, *_NUMBERS, *_TEXTS)},
    "-v": "verbose",
    "-t": "tolerance",
    "-n": "batch-factor",
    "-i": "config-iter-start",
    "-C": "verification-cache",
}
_VALUE = re.compile(r"\d[\d,]*|conv|trans(pose)?|default|NCD?HW|ND?HWC|int32", re.IGNORECASE)


def is_command(words: Words) -> bool:
    return bool(words) and (words[0].startswith("--") or words[0] in _SPELLINGS)


def fits(previous: str, word: str) -> bool:
    """Whether `word` is whole, and can follow `previous`."""
    if word.startswith("-"):
        return word in _SPELLINGS
    flag = _SPELLINGS.get(previous)
    takes_value = previous[:1].isdigit() or flag in _NUMBERS or flag in _TEXTS
    return takes_value and bool(_VALUE.fullmatch(word))


def _flags(words: Words) -> dict[str, list[str]]:
    """Each flag with the values after it, which spaces or commas separate."""
    found: dict[str, list[str]] = {}
    name = ""
    for word in words:
        if word.startswith("-"):
            name = _SPELLINGS.get(word.lower() if word.startswith("--") else word, "")
            insist(name, f"{word[:40]} has no equivalent in a case")
            found[name] = []
        else:
            insist(name, f"{word[:40]!r} follows no flag")
            insist(name not in _SWITCHES, f"--{name} takes no value; found {word[:40]!r}")
            found[name] += word.replace(",", " ").split()
    return found


def _lengths(rank: int) -> dict[str, int]:
    """How many numbers each flag takes."""
    return dict.fromkeys(_NUMBERS, 1) | {
        **dict.fromkeys(("input", "weights"), rank + 2),
        **dict.fromkeys(("spatial_dim_elements", "filter_dims", "trans_output_pads"), rank),
        "pads_strides_dilations": 3 * rank,
    }


def adds_up(words: Words) -> bool:
    """Whether each flag has as many numbers as it takes, in 2-D or in 3-D."""
    try:
        flags = _flags(words)
    except Unrepresentable:
        return False
    return any(
        all(len(flags.get(name, ())) in (0, length) for name, length in _lengths(rank).items())
        for rank in (2, 3)
    )


def _numbers(flags: dict[str, list[str]], *names: str) -> Shape:
    for name in names:
        insist(flags.get(name), f"the line has no --{name}, so the program tries many")
    return tuple(number(text, f"--{name}") for name in names for text in flags[name])


def _shapes(flags: dict[str, list[str]], params: dict[str, Any]) -> tuple[Shape, Shape]:
    """The input's and the weight's. Whole shapes override the flags for single sizes."""
    if flags.get("input") or flags.get("weights"):
        insist(flags.get("input") and flags.get("weights"), "expected both --input and --weights")
        return _numbers(flags, "input"), _numbers(flags, "weights")
    input = _numbers(flags, "batch_size", "input_channels", "spatial_dim_elements")
    filters, *kernel = _numbers(flags, "output_channels", "filter_dims")
    return input, problems.weight_shape(input[1], filters, tuple(kernel), params)


def read(words: Words) -> Iterator[Reading]:
    """The case for the words after the program's name."""
    flags = _flags(words)

    def text(name: str, default: str) -> str:
        return " ".join(flags.get(name, [default])).lower()

    for name, only in _FIXED.items():
        reason = f"--{name} {text(name, only)} has no equivalent in a case; only {only} has"
        insist(text(name, only) == only, reason)
    dtypes = [dtype for name, dtype in _DTYPES.items() if name in flags] or ["float32"]
    insist(len(dtypes) == 1, f"a case has one data type, not {' and '.join(dtypes)}")
    geometry, mode = _numbers(flags, "pads_strides_dilations"), text("cmode", "conv")
    insist(len(geometry) in (6, 9), "--pads_strides_dilations needs 6 or 9 numbers")
    modes = "conv", "convolution", "trans", "transpose"
    insist(mode in modes, f"--cmode is {mode!r}; expected conv or trans")
    rank = len(geometry) // 3
    params: dict[str, Any] = {
        "padding": geometry[:rank],
        "stride": geometry[rank:-rank],
        "dilation": geometry[-rank:],
        "groups": number(text("group-count", "1"), "--group-count"),
    }
    if mode.startswith("trans"):
        given = "trans_output_pads" in flags
        params["output_padding"] = _numbers(flags, "trans_output_pads") if given else 0
    backward = any(switch not in flags for switch in _BACKWARD)
    case = problems.convolution(dtypes[0], *_shapes(flags, params), params, False, backward)
    case = replace(case, deterministic=text("deterministic", "0") != "0")
    yield with_layouts(case, {name: text(flag, "") for name, flag in _LAYOUTS.items()})
