"""How PyTorch spells the quantised ops."""

from collections.abc import Callable

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from ..base import unless

_DECOMPOSED = "torch.ops.quantized_decomposed"
IMPORTS = {_DECOMPOSED: "import torch.ao.quantization.fx._decomposed\n\n"}
"""What a program needs before it can use each of these names."""
REFUSALS = (
    r"^AssertionError: to_quant must not contain NaNs",
    r"int_mm_out_cpu: Expected \w+ dtype",
    r"_weight_int8pack_mm_cpu : .* be contiguous",
    r"^ValueError: (Invalid scaling configuration|expected scale_\w\.stride)",
)


def _conversion(case: Case, compiled: bool) -> str:
    """Eager PyTorch has kernels for its quantised tensors. A compiler takes the decomposed ops."""
    name, params, shape = case.op, case.params, case.inputs["input"].shape
    dtype = DTYPES[params.get("dtype", case.dtype)]
    unless(not dtype.floating, "PyTorch quantises only to integers")
    zero_point = (
        "zero_point.long()" if "zero_point" in case.inputs else "torch.zeros_like(scale).long()"
    )
    limits, axis = (
        f"{dtype.lowest}, {dtype.largest}, torch.{dtype.name}",
        params["axis"] % max(len(shape), 1),
    )
    if size := params["block_size"]:
        whole = len(shape) == 2 and axis == 1 and size > 1 and shape[1] and not shape[1] % size
        unless(whole, "PyTorch takes whole blocks, along the rows of a matrix")
        result = ", torch.float32" * (name == "dequantize")
        arguments = f"input, scale, {zero_point}, {limits}, {size}{result}"
        return f"{_DECOMPOSED}.{name}_per_channel_group({arguments})"
    by_channel = bool(case.inputs["scale"].shape)
    granularity, along = ("channel", f", {axis}") if by_channel else ("tensor", "")
    if compiled:
        return (
            f"{_DECOMPOSED}.{name}_per_{granularity}(input, scale, {zero_point}{along}, {limits})"
        )
    scales = (
        f"scale.double(), {zero_point}{along}"
        if by_channel
        else f"scale.item(), {zero_point}.item()"
    )
    if name == "quantize":
        return f"torch.quantize_per_{granularity}(input, {scales}, torch.q{dtype.name}).int_repr()"
    return f"torch._make_per_{granularity}_quantized_tensor(input, {scales}).dequantize()"


def _scaled_mm(case: Case, compiled: bool) -> str:
    bias = "bias=bias, " * ("bias" in case.inputs)
    options = f"{bias}out_dtype=torch.{case.params['out_dtype']}"
    return f"torch._scaled_mm(input, mat2, scale_a, scale_b, {options})"


CALLS: dict[str, Callable[[Case, bool], str]] = {
    "quantize": _conversion,
    "dequantize": _conversion,
    "int_mm": lambda case, compiled: "torch._int_mm(input, mat2)",
    "scaled_mm": _scaled_mm,
    "weight_int8pack_mm": lambda case, compiled: "torch._weight_int8pack_mm(input, weight, scales)",
}
