"""MIOpenDriver command lines. A short flag means different things under each subcommand."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape

from .problems import BatchNorm, Convolution, Unrepresentable, insist

_EPS = 1e-3
CONV_DTYPES = {"conv": "float32", "convfp16": "float16", "convbfp16": "bfloat16"}
BNORM_DTYPES = {
    "bnorm": ("float32", "float32"),
    "bnormfp16": ("float16", "float16"),
    "bnormfp16fp32": ("float16", "float32"),
    "bnormbfp16fp32": ("bfloat16", "float32"),
}
_LAYOUTS = {"": False, "NCHW": False, "NCDHW": False, "NHWC": True, "NDHWC": True}


class Flag(NamedTuple):
    short: str
    default: int | str | None = None
    """None if the flag does not change the problem."""


def _per_axis(name: str, shorts: str, default: int) -> dict[str, Flag]:
    return {f"{name}_{axis}": Flag(s, default) for axis, s in zip("dhw", shorts, strict=True)}


_SHARED = {
    "in_channels": Flag("c", 3),
    "time": Flag("t"),
    "verify": Flag("V"),
    "iter": Flag("i"),
    "wall": Flag("w"),
}
_CONV = {
    **_SHARED,
    "batchsize": Flag("n", 100),
    "out_channels": Flag("k", 32),
    "group_count": Flag("g", 1),
    **_per_axis("in", "!HW", 32),
    **_per_axis("fil", "@yx", 3),
    **_per_axis("pad", "$pq", 0),
    **_per_axis("conv_stride", "#uv", 1),
    **_per_axis("dilation", "^lj", 1),
    **_per_axis("trans_output_pad", "%YX", 0),
    "spatial_dim": Flag("_", 2),
    "mode": Flag("m", "conv"),
    "bias": Flag("b", 0),
    "forw": Flag("F", 0),
    "pad_val": Flag("r", 0),
    "in_layout": Flag("I", ""),
    "fil_layout": Flag("f", ""),
    "out_layout": Flag("O", ""),
    "solution": Flag("S"),
    "search": Flag("s"),
    "printconv": Flag("P"),
    "verification_cache": Flag("C"),
}
_BNORM = {
    **_SHARED,
    "batchsize": Flag("n", 32),
    "in_d": Flag("D", 0),
    "in_h": Flag("H", 32),
    "in_w": Flag("W", 32),
    "mode": Flag("m", 0),
    "forw": Flag("F", 1),
    "back": Flag("b", 0),
    "run": Flag("r", 0),
    "layout": Flag("L", ""),
    "save": Flag("s"),
}


class _Values:
    def __init__(self, flags: Mapping[str, Flag], words: Sequence[str]) -> None:
        self._values = {name: str(flag.default) for name, flag in flags.items()}
        spellings = {f"-{flag.short}": name for name, flag in flags.items()}
        spellings |= {f"--{name}": name for name in flags}
        rest = list(words)
        while rest:
            word, equals, value = rest.pop(0).partition("=")
            insist(word in spellings, f"unknown flag {word!r}")
            insist(equals or rest, f"{word} has no value")
            self._values[spellings[word]] = value if equals else rest.pop(0)

    def text(self, name: str) -> str:
        return self._values[name]

    def __getitem__(self, name: str) -> int:
        found = self._values[name]
        insist(re.fullmatch(r"\d{1,18}", found), f"--{name} is {found!r}; expected a number")
        return int(found)

    def axes(self, name: str, rank: int) -> Shape:
        return tuple(self[f"{name}_{axis}"] for axis in "dhw"[-rank:])

    def channels_last(self, name: str) -> bool:
        layout = self._values[name].upper()
        insist(layout in _LAYOUTS, f"--{name} {layout} is neither channels first nor last")
        return _LAYOUTS[layout]


def _convolution(dtype: str, values: _Values) -> Convolution:
    rank, mode = values["spatial_dim"], values.text("mode")
    insist(rank in (2, 3), f"--spatial_dim is {rank}; expected 2 or 3")
    insist(mode in ("conv", "trans"), f"--mode is {mode!r}; expected conv or trans")
    insist(values["pad_val"] == 0, "a padding value other than 0 has no equivalent")
    insist(values["forw"] <= 7, f"--forw is {values['forw']}; expected 0 to 7")
    last = values.channels_last("in_layout")
    same_layout = not values.text("out_layout") or values.channels_last("out_layout") == last
    insist(same_layout, "a case cannot give the output another layout than the input's")
    return Convolution(
        dtype=dtype,
        input=(values["batchsize"], values["in_channels"], *values.axes("in", rank)),
        channels_last=last,
        weight_channels_last=values.channels_last("fil_layout"),
        backward=values["forw"] != 1,
        filters=values["out_channels"],
        kernel=values.axes("fil", rank),
        stride=values.axes("conv_stride", rank),
        padding=values.axes("pad", rank),
        dilation=values.axes("dilation", rank),
        groups=values["group_count"],
        bias=values["bias"] != 0,
        output_padding=values.axes("trans_output_pad", rank) if mode == "trans" else None,
    )


def _batch_norm(dtypes: tuple[str, str], values: _Values) -> BatchNorm:
    insist(values["mode"] <= 1, f"--mode is {values['mode']}; expected 0 or 1")
    insist(values["forw"] <= 2, f"--forw is {values['forw']}; expected 0, 1 or 2")
    insist(values["mode"] == 1, "per-activation batch norm (-m 0, the default) has no op")
    inference = values["forw"] == 2 and not values["back"]
    space = values.axes("in", 3 if values["in_d"] else 2)
    return BatchNorm(
        dtype=dtypes[0],
        parameter_dtype=dtypes[1],
        input=(values["batchsize"], values["in_channels"], *space),
        channels_last=values.channels_last("layout"),
        backward=values["back"] != 0,
        training=not inference,
        tracked=values["run"] != 0,
        eps=_EPS,
    )


def read_command(words: Sequence[str]) -> Iterator[Case]:
    """The case for the words after "MIOpenDriver"."""
    command = words[0] if words else ""
    if command in CONV_DTYPES:
        yield _convolution(CONV_DTYPES[command], _Values(_CONV, words[1:])).case()
    elif command in BNORM_DTYPES:
        yield _batch_norm(BNORM_DTYPES[command], _Values(_BNORM, words[1:])).case()
    else:
        known = ", ".join([*CONV_DTYPES, *BNORM_DTYPES])
        raise Unrepresentable(f"the subcommand {command!r} is not one of {known}")
