"""cuDNN's API log, and the block that PyTorch prints when a cuDNN convolution fails.

Both are sections of named fields. A block is reduced to its fields first, without addresses and
times, so that a call which is repeated is read once. Its lines come glued together, so the patterns
rely on no white space.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ulpfuzz.strategies.dtypes import Shape

from . import problems
from .problems import Reading, insist, number, real

Fields = tuple[tuple[str, str], ...]
"""Names such as "xDesc.dimA", with their values."""

API_START = re.compile(r"CuDNN ?\(v[\d ]+\) ?function ?(\w+)\(\) ?called", re.IGNORECASE)
ERROR_START = re.compile(r"ConvolutionParams(?=\s*$|\s+\w+ = )")

_API_FIELD = re.compile(r"\b(\w+): ?type=(\w+)(?::|; ?val=(\[[^][]*\]|[^\s;(]+))")
_ERROR_FIELD = re.compile(
    r"(input|output|weight): ?(?:Tensor|Filter)Descriptor"
    r"|(type|padding|strideA?|dilation|groups|deterministic|allow_tf32|nbDims|dimA|tensor_format)"
    r" ?= ?(\[[^][]*\]|\d[\d, ]*|true|false|CUDNN_[A-Z_\d]+)"
    r"|(Forward|Backward) ?[a-z ]{0,7}algorithm: ?\d"
)
_BOOKKEEPING = re.compile(
    r"cudnn(Backend)?(Create|Destroy|Set|Get|Find|Init|Finalize|Derive|Query|Transform|\w*Version)"
    r"|cudnnGraphLibraryConfigInit"
)
_CONVOLUTIONS = {
    "cudnnConvolutionForward": ("xDesc", "wDesc", "yDesc"),
    "cudnnConvolutionBackwardData": ("dxDesc", "wDesc", "dyDesc"),
    "cudnnConvolutionBackwardFilter": ("xDesc", "dwDesc", "dyDesc"),
}
_DTYPES = {
    "CUDNN_DATA_FLOAT": "float32",
    "CUDNN_DATA_HALF": "float16",
    "CUDNN_DATA_BFLOAT16": "bfloat16",
    "CUDNN_DATA_DOUBLE": "float64",
}
_FILTER_IS_CHANNELS_LAST = {"CUDNN_TENSOR_NCHW": False, "CUDNN_TENSOR_NHWC": True}


def api_fields(function: str, text: str) -> Fields:
    fields, section = [("function", function)], ""
    for name, kind, value in _API_FIELD.findall(text):
        if kind.endswith("Descriptor_t"):
            section = name
        else:
            fields.append((name if name in ("alpha", "beta") else f"{section}.{name}", value))
    return tuple(fields)


def error_fields(text: str) -> Fields:
    fields, section = [], "ConvolutionParams"
    for descriptor, name, value, direction in _ERROR_FIELD.findall(text):
        if descriptor:
            section = descriptor
        else:
            fields.append(("direction", direction) if direction else (f"{section}.{name}", value))
    return tuple(fields)


class _Block:
    def __init__(self, fields: Fields) -> None:
        # Reversed, so that the first of a name wins over the output that follows the block.
        self.values = dict(reversed(fields))

    def __getitem__(self, name: str) -> str:
        insist(name in self.values, f"the block is cut short: it has no {name}")
        return self.values[name]

    def sizes(self, name: str) -> Shape:
        return tuple(number(text, name) for text in re.findall(r"[^\s,\[\]]+", self[name]))

    def per_axis(self, section: str, name: str) -> Shape:
        """A number that starts the line below a tensor's last field is no part of it."""
        sizes, rank = self.sizes(f"{section}.{name}"), self.values.get(f"{section}.nbDims")
        return sizes[: number(rank.strip(), "nbDims")] if rank else sizes

    def dtype(self, names: Iterable[str]) -> str:
        found = list(dict.fromkeys(self[name] for name in names))
        insist(len(found) == 1, f"a case has one data type, not {' and '.join(found)}")
        insist(found[0] in _DTYPES, f"the data type {found[0]} is not one of {', '.join(_DTYPES)}")
        return _DTYPES[found[0]]


def _convolution(
    block: _Block,
    sections: tuple[str, str, str],
    dtype: str,
    filter_format: str,
    params: Mapping[str, object],
    backward: bool,
) -> Reading:
    """`sections` names the descriptors of the input, the weight and the output."""
    input, weight, output = (block.per_axis(section, "dimA") for section in sections)
    known = filter_format in _FILTER_IS_CHANNELS_LAST
    insist(known, f"the format {filter_format} is neither channels first nor last")
    case = problems.convolution(dtype, input, weight, params, False, backward)
    fitted = case.outputs["output"].shape
    insist(output == fitted, f"the output is {list(output)}, but the rest gives {list(fitted)}")
    strides = {
        "input": block.per_axis(sections[0], "strideA"),
        "weight": problems.dense_strides(weight, _FILTER_IS_CHANNELS_LAST[filter_format]),
        "output": block.per_axis(sections[2], "strideA"),
    }
    return problems.lay_out(case, strides)


def read_api(fields: Fields) -> Iterator[Reading]:
    """The case for one call. A call that computes nothing has none."""
    block = _Block(fields)
    function = block["function"]
    if _BOOKKEEPING.match(function):
        return
    advice = "run PyTorch with TORCH_CUDNN_V8_API_DISABLED=1 to log calls that do"
    insist(function != "cudnnBackendExecute", f"{function} does not show its problem; {advice}")
    insist(function in _CONVOLUTIONS, f"{function} is not one of {', '.join(_CONVOLUTIONS)}")
    for name, only in (("alpha", "1"), ("beta", "0")):
        found = block.values.get(name, only)
        reason = f"{name} {found} has no equivalent in a case; only {only} has"
        insist(real(found, name) == float(only), reason)
    sections = _CONVOLUTIONS[function]
    dtype = block.dtype(f"{section}.dataType" for section in sections)
    params = {
        "stride": block.sizes("convDesc.strideA"),
        "padding": block.sizes("convDesc.padA"),
        "dilation": block.sizes("convDesc.dilationA"),
        "groups": number(block["convDesc.groupCount"], "groupCount"),
    }
    notes = []
    if block["convDesc.mode"] != "CUDNN_CROSS_CORRELATION":
        notes.append("the kernel is flipped in the call, and not in the case")
    if dtype == "float32" and "TENSOR_OP" in block.values.get("convDesc.mathType", ""):
        notes.append(problems.permits("Tensor Core"))
    if block["convDesc.dataType"] == "CUDNN_DATA_HALF":
        notes.append(problems.permits("float16"))
    filter_format, backward = block[f"{sections[1]}.format"], "Backward" in function
    yield _convolution(block, sections, dtype, filter_format, params, backward).noting(*notes)


def read_error(fields: Fields) -> Iterator[Reading]:
    """The case for PyTorch's block."""
    block, sections = _Block(fields), ("input", "weight", "output")
    dtype = block.dtype(f"{section}.type" for section in sections)
    rank = len(block.per_axis("input", "dimA")) - 2
    # PyTorch prints three entries, whatever the rank.
    params: dict[str, object] = {
        name: block.sizes(f"ConvolutionParams.{name}")[:rank]
        for name in ("stride", "padding", "dilation")
    }
    params["groups"] = number(block["ConvolutionParams.groups"].strip(), "groups")
    direction = block.values.get("direction")
    reading = _convolution(
        block, sections, dtype, block["weight.tensor_format"], params, direction == "Backward"
    )
    if direction is None:
        reading = reading.noting("the block names no direction, and the case is forward only")
    if dtype == "float32" and block.values.get("ConvolutionParams.allow_tf32") == "true":
        reading = reading.noting(problems.permits("TF32"))
    deterministic = block.values.get("ConvolutionParams.deterministic") == "true"
    yield replace(reading, case=replace(reading.case, deterministic=deterministic))
