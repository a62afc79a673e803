"""MIOpenDriver command lines. A short flag means different things under each subcommand."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape

from . import problems
from .problems import Reading, Words, insist, number, real

_EPS = 1e-3
CONV_DTYPES = {"conv": "float32", "convfp16": "float16", "convbfp16": "bfloat16"}
BNORM_DTYPES = {
    "bnorm": ("float32", "float32"),
    "bnormfp16": ("float16", "float32"),
    "bnormbfp16": ("bfloat16", "float32"),
    "bnormfp16fp32": ("float16", "float16"),
    "bnormbfp16fp32": ("bfloat16", "bfloat16"),
}
"""Of the input, and of the scale and bias. The statistics are always float32."""
_LAYOUTS = {"": False, "NCHW": False, "NCDHW": False, "NHWC": True, "NDHWC": True}
_SUBCOMMAND = re.compile(
    r"(conv|bnorm|pool|gemm|activ|softmax|lrn|rnn|reduce)(b?fp\d+|int8)*", re.IGNORECASE
)
_VALUE = re.compile(
    r"-?\d+(\.\d*)?|conv|trans|default|same|valid|NCD?HW|ND?HWC|CHWN", re.IGNORECASE
)


class _Flag(NamedTuple):
    short: str
    default: int | str | None = None
    """None if the flag does not change the problem."""
    fixed: bool = False
    """Whether a case can stand only for the default."""


def _per_axis(name: str, shorts: str, default: int) -> dict[str, _Flag]:
    return {f"{name}_{axis}": _Flag(s, default) for axis, s in zip("dhw", shorts, strict=True)}


_SHARED = {
    "in_channels": _Flag("c", 3),
    "time": _Flag("t"),
    "verify": _Flag("V"),
    "iter": _Flag("i"),
    "wall": _Flag("w"),
    "printconv": _Flag("P"),
    "tuning_policy": _Flag("&"),
    "gpubuffer_check": _Flag("~"),
    "use_hip_graph": _Flag("J"),
}
_CONV = {
    **_SHARED,
    "batchsize": _Flag("n", 100),
    "out_channels": _Flag("k", 32),
    "group_count": _Flag("g", 1),
    **_per_axis("in", "!HW", 32),
    **_per_axis("fil", "@yx", 3),
    **_per_axis("pad", "$pq", 0),
    **_per_axis("conv_stride", "#uv", 1),
    **_per_axis("dilation", "^lj", 1),
    **_per_axis("trans_output_pad", "%YX", 0),
    "spatial_dim": _Flag("_", 2),
    "mode": _Flag("m", "conv"),
    "bias": _Flag("b", 0),
    "forw": _Flag("F", 0),
    "math_type": _Flag("M", -1),
    "in_layout": _Flag("I", ""),
    "fil_layout": _Flag("f", ""),
    "out_layout": _Flag("O", ""),
    "pad_val": _Flag("r", 0, fixed=True),
    "pad_mode": _Flag("z", "default", fixed=True),
    "tensor_vect": _Flag("Z", 0, fixed=True),
    "vector_length": _Flag("L", 1, fixed=True),
    "in_cast_type": _Flag("U", -1, fixed=True),
    "wei_cast_type": _Flag("R", -1, fixed=True),
    "out_cast_type": _Flag("T", -1, fixed=True),
    "solution": _Flag("S"),
    "search": _Flag("s"),
    "verification_cache": _Flag("C"),
    "gpualloc": _Flag("G"),
    "init_output_nan": _Flag("N"),
    "dump_output": _Flag("o"),
}
_BNORM = {
    **_SHARED,
    "batchsize": _Flag("n", 32),
    "in_d": _Flag("D", 0),
    "in_h": _Flag("H", 32),
    "in_w": _Flag("W", 32),
    "mode": _Flag("m", 0),
    "forw": _Flag("F", 1),
    "back": _Flag("b", 0),
    "run": _Flag("r", 0),
    "layout": _Flag("L", ""),
    "inverse_variance": _Flag("I", 0),
    "alpha": _Flag("A", 1, fixed=True),
    "beta": _Flag("B", 0, fixed=True),
    "activ_mode": _Flag("f", 0, fixed=True),
    "activ_alpha": _Flag("x"),
    "activ_beta": _Flag("y"),
    "save": _Flag("s"),
    "ping_pong_buffers": _Flag("Q"),
}


def _spellings(flags: Mapping[str, _Flag]) -> dict[str, str]:
    return {text: name for name, flag in flags.items() for text in (f"-{flag.short}", f"--{name}")}


_ALL_SPELLINGS = {*_spellings(_CONV), *_spellings(_BNORM)}


def is_command(words: Words) -> bool:
    """Whether the words after "MIOpenDriver" are arguments, and not the rest of a sentence."""
    if not words or words[0] in ("-h", "--help", "--version"):
        return False
    if any(re.match(r"-\S", word) for word in words[:2]):
        return True
    return bool(_SUBCOMMAND.fullmatch(words[0])) and (len(words) == 1 or words[-1].isdecimal())


def fits(previous: str, word: str) -> bool:
    """Whether `word` is whole, and can follow `previous`."""
    if not previous:
        return bool(_SUBCOMMAND.fullmatch(word))
    if previous in _ALL_SPELLINGS:
        return bool(_VALUE.fullmatch(word))
    return word in _ALL_SPELLINGS


class _Values:
    def __init__(self, flags: Mapping[str, _Flag], words: Words) -> None:
        self._flags, self._given = flags, dict[str, str]()
        spellings, rest = _spellings(flags), iter(words)
        for word in rest:
            spelling, equals, value = word.partition("=")
            name = spellings.get(spelling.lower() if spelling.startswith("--") else spelling, "")
            insist(name, f"unknown flag {spelling[:40]!r}")
            self._given[name] = value if equals else next(rest, "")
            insist(self._given[name], f"{spelling} has no value")
        for name, value in self._given.items():
            if (flag := flags[name]).fixed:
                found = real(value, f"--{name}") if isinstance(flag.default, int) else value.lower()
                reason = f"--{name} {value} has no equivalent in a case; only {flag.default} has"
                insist(found == flag.default, reason)

    def text(self, name: str) -> str:
        return self._given.get(name, str(self._flags[name].default))

    def __getitem__(self, name: str) -> int:
        return number(self.text(name), f"--{name}")

    def axes(self, name: str, rank: int) -> Shape:
        return tuple(self[axis] for axis in _axis_names(name, rank))

    def defaulted(self, *sizes: str) -> Iterator[str]:
        """A note on the sizes that the line leaves out, as one that was cut short does."""
        missing = [f"--{name} {self.text(name)}" for name in sizes if name not in self._given]
        if missing:
            yield f"the line leaves sizes to the driver's defaults: {' '.join(missing)}"


def _axis_names(name: str, rank: int) -> list[str]:
    return [f"{name}_{axis}" for axis in "dhw"[-rank:]]


def with_layouts(case: Case, layouts: Mapping[str, str]) -> Reading:
    """`layouts` has names such as NHWC, for inputs and for "output"."""
    strides = {}
    for name, layout in layouts.items():
        known = layout.upper() in _LAYOUTS
        insist(known, f"the layout {layout[:40]!r} is neither channels first nor last")
        shape = case.outputs[name].shape if name == "output" else case.inputs[name].shape
        strides[name] = problems.dense_strides(shape, _LAYOUTS[layout.upper()])
    return problems.lay_out(case, strides)


def _convolution(dtype: str, values: _Values) -> Reading:
    rank, mode, math = values["spatial_dim"], values.text("mode").lower(), values.text("math_type")
    insist(rank in (2, 3), f"--spatial_dim is {rank}; expected 2 or 3")
    insist(mode in ("conv", "trans"), f"--mode is {mode!r}; expected conv or trans")
    insist(values["forw"] <= 7, f"--forw is {values['forw']}; expected 0 to 7")
    insist(math in ("-1", "0", "1"), f"--math_type is {math!r}; expected -1, 0 or 1")
    params = {
        "stride": values.axes("conv_stride", rank),
        "padding": values.axes("pad", rank),
        "dilation": values.axes("dilation", rank),
        "groups": values["group_count"] or 1,
    }
    if mode == "trans":
        params["output_padding"] = values.axes("trans_output_pad", rank)
    input = values["batchsize"], values["in_channels"], *values.axes("in", rank)
    weight = problems.weight_shape(
        input[1], values["out_channels"], values.axes("fil", rank), params
    )
    case = problems.convolution(
        dtype, input, weight, params, bias=values["bias"] != 0, backward=values["forw"] != 1
    )
    flags = {"input": "in_layout", "weight": "fil_layout", "output": "out_layout"}
    reading = with_layouts(case, {name: values.text(flag) for name, flag in flags.items()})
    sizes = "batchsize", "in_channels", *_axis_names("in", rank), "out_channels"
    notes = list(values.defaulted(*sizes, *_axis_names("fil", rank)))
    if math == "0" and dtype == "float32":
        notes.append(f"-M 0: {problems.permits('TF32')}")
    if rank == 2 and any(values[name] != _CONV[name].default for name in ("in_d", "fil_d")):
        notes.append("without --spatial_dim 3 the driver ignores the depth, and so does the case")
    return reading.noting(*notes)


def _batch_norm(dtypes: tuple[str, str], values: _Values) -> Reading:
    insist(values["mode"] <= 1, f"--mode is {values['mode']}; expected 0 or 1")
    insist(values["forw"] <= 2, f"--forw is {values['forw']}; expected 0, 1 or 2")
    insist(values["mode"] == 1, "per-activation batch norm (-m 0, the default) has no op")
    training = values["forw"] != 2 or values["back"] != 0
    case = problems.batch_norm(
        dtypes,
        (values["batchsize"], values["in_channels"], *values.axes("in", 2 + bool(values["in_d"]))),
        training=training,
        eps=_EPS,
        backward=values["back"] != 0,
        tracked=values["run"] != 0,
    )
    notes = list(values.defaulted("batchsize", "in_channels", "in_h", "in_w"))
    if values["inverse_variance"]:
        notes.append("-I 1: the line takes the inverse variance, and the case the variance")
    if not training and not values["run"]:
        notes.append("inference has no running statistics in the line (-r 0), and has in the case")
    if dtypes[1] != "float32" and "running_mean" in case.inputs:
        notes.append(f"the statistics are float32 in the line, and {dtypes[1]} in the case")
    if dtypes[1] != "float32" and values["back"]:
        notes.append(f"the gradients are float32 in the line, and {dtypes[1]} in the case")
    reading = with_layouts(case, dict.fromkeys(("input", "output"), values.text("layout")))
    return reading.noting(*notes)


def read(words: Words) -> Iterator[Reading]:
    """The case for the words after "MIOpenDriver"."""
    command = words[0].lower()
    if command in CONV_DTYPES:
        yield _convolution(CONV_DTYPES[command], _Values(_CONV, words[1:]))
        return
    known = ", ".join([*CONV_DTYPES, *BNORM_DTYPES])
    insist(command in BNORM_DTYPES, f"the subcommand {words[0][:40]!r} is not one of {known}")
    yield _batch_norm(BNORM_DTYPES[command], _Values(_BNORM, words[1:]))
