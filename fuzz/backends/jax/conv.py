"""Convolutions in JAX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.conv import conv_windows

from ..base import keywords
from .formula import Formula, Writers


def _convolution(case: Case) -> Formula:
    shape, weight, params = case.inputs["input"].shape, case.inputs["weight"].shape, case.params
    windows, groups, lines = conv_windows(shape, weight, params), params["groups"], []
    strides, padding = list(params["stride"]), [(w.before, w.after) for w in windows]
    options = {"rhs_dilation": params["dilation"], "feature_group_count": groups}
    if "output_padding" in params:
        # The transpose is a convolution over the input spread out, with the kernel reversed.
        flipped = ", ::-1" * len(windows)
        split = (groups, weight[0] // groups, *weight[1:])
        merged = (groups * weight[1], weight[0] // groups, *weight[2:])
        lines.append(f"weight = weight.reshape{split}.swapaxes(1, 2).reshape{merged}[...{flipped}]")
        padding = [
            (w.extent - 1 - w.before, w.extent - 1 - w.before + extra)
            for w, extra in zip(windows, params["output_padding"], strict=True)
        ]
        options["lhs_dilation"], strides = params["stride"], [1] * len(windows)
    changed = {key: v for key, v in options.items() if v not in (1, (1,) * len(windows))}
    batched, biased = len(shape) == len(weight), "bias" in case.inputs
    passed = ", ".join(
        [
            "input" if batched else "input[None]",
            "weight",
            str(strides),
            str(padding),
            *keywords(changed),
        ]
    )
    result = f"jax.lax.conv_general_dilated({passed})" + ("" if batched else "[0]")
    if biased:
        result += f" + bias.reshape{(-1, *(1 for _ in windows))}"
    return Formula([*lines, f"output = {result}"], composed=biased)


OPS: Writers = {
    f"conv{kind}{rank}d": _convolution for kind in ("", "_transpose") for rank in (1, 2, 3)
}
