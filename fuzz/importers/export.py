"""The driver lines for a convolution or batch norm.

Importing one gives the same problem, with the driver's own values.
"""

from collections.abc import Mapping

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.ops.conv import conv_windows

from .memory import DTYPES
from .miopen import BNORM_DTYPES, CONV_DTYPES
from .problems import Unrepresentable, insist

_CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
_CHANNELS_LAST_WEIGHT = {
    ("conv", False): "axb",
    ("conv", True): "abxc",
    ("deconv", False): "bxa",
    ("deconv", True): "acxb",
}
"""By driver, and whether there is a groups axis. A transposed weight has its channels swapped."""


def key_of(table: Mapping[str, object], value: object) -> str:
    for key, entry in table.items():
        if entry == value:
            return key
    raise Unrepresentable(f"the driver has no {value}")


def check_layouts(case: Case, *layouts: str) -> None:
    """Refuse a case unless every input is dense, not empty, and contiguous or in `layouts`."""
    for name, tensor in case.inputs.items():
        plain = tensor.layout in ("contiguous", *layouts) and not tensor.offset
        insist(plain and not tensor.storage.sparse, f"the driver has no layout for the {name}")
        insist(tensor.size, "the driver takes no empty tensor")


def is_channels_last(case: Case, name: str = "input") -> bool:
    return case.inputs[name].layout == "channels_last"


def batched(case: Case, rank: int) -> Shape:
    """The input's shape with a batch axis, for an op of `rank` spatial axes."""
    shape = case.inputs["input"].shape
    insist(len(shape) == rank + 2 or not is_channels_last(case), "the driver needs the batch axis")
    return (1, *shape)[-rank - 2 :]


def per_axis(**sizes: Shape) -> str:
    """To benchdnn, a lone "ih" means a square and a lone "iw" one axis."""
    axes = enumerate("dhw"[3 - len(sizes["i"]) :])
    return "".join(f"{key}{axis}{values[i]}" for i, axis in axes for key, values in sizes.items())


def _check(case: Case) -> None:
    known = case.op in _CONVOLUTIONS or case.op == "batch_norm"
    insist(known, f"the drivers' {case.op} is not supported")
    check_layouts(case, "channels_last")
    insist(len(case.inputs["input"].shape) <= 5, "the driver has at most 3 spatial axes")


def _convolution(case: Case) -> tuple[Shape, Shape, Shape]:
    """The shapes of the input and the output, with a batch axis, and the padding."""
    input, weight = case.inputs["input"].shape, case.inputs["weight"].shape
    windows = conv_windows(input, weight, case.params)
    insist(all(w.before == w.after for w in windows), "a driver pads both sides alike")
    output = (1, *case.outputs["output"].shape)[-len(weight) :]
    return batched(case, len(windows)), output, tuple(window.before for window in windows)


def _miopen_axes(flags: tuple[str, str, str], sizes: Shape, filler: int) -> dict[str, object]:
    """A 1-D problem gets a height of 1, as it does on its way from PyTorch."""
    sizes = (filler,) * (2 - len(sizes)) + sizes
    return dict(zip(flags[-len(sizes) :], sizes, strict=True))


def _miopen_layout(case: Case, rank: int, name: str = "input") -> str:
    space = "DHW" if rank == 3 else "HW"
    return f"N{space}C" if is_channels_last(case, name) else f"NC{space}"


def _miopen_batch_norm(case: Case) -> tuple[str, dict[str, object]]:
    input, *parameters = case.inputs.values()
    training, backward = case.params["training"], case.grad_output is not None
    dtype, tracked = parameters[0].dtype if parameters else "float32", "running_mean" in case.inputs
    command = key_of(BNORM_DTYPES, (input.dtype, dtype))
    insist(training or not backward, "the driver has no inference gradient")
    wide = dtype == "float32" or not (tracked or backward)
    insist(wide, "the driver keeps statistics and gradients in float32")
    space = input.shape[2:]
    return command, {
        "-n": input.shape[0],
        "-c": input.shape[1],
        **_miopen_axes(("-D", "-H", "-W"), space, 1),
        "-m": 1,
        "--forw": 0 if backward else 2 - training,
        "-b": int(backward),
        "-r": int(tracked),
        "--layout": _miopen_layout(case, len(space)),
    }


def _miopen_convolution(case: Case) -> tuple[str, dict[str, object]]:
    (input, output, padding), params = _convolution(case), case.params
    rank, extra = len(padding), params.get("output_padding")
    return key_of(CONV_DTYPES, case.dtype), {
        "-n": input[0],
        "-c": input[1],
        **_miopen_axes(("--in_d", "-H", "-W"), input[2:], 1),
        **_miopen_axes(("--fil_d", "-y", "-x"), case.inputs["weight"].shape[2:], 1),
        **_miopen_axes(("--pad_d", "-p", "-q"), padding, 0),
        **_miopen_axes(("--conv_stride_d", "-u", "-v"), params["stride"], 1),
        **_miopen_axes(("--dilation_d", "-l", "-j"), params["dilation"], 1),
        "-k": output[1],
        "-g": params["groups"],
        "-b": int("bias" in case.inputs),
        "--spatial_dim": max(rank, 2),
        "-F": int(case.grad_output is None),
        "-m": "trans" if extra else "conv",
        **(_miopen_axes(("--trans_output_pad_d", "-Y", "-X"), extra, 0) if extra else {}),
        "--in_layout": _miopen_layout(case, rank),
        "--out_layout": _miopen_layout(case, rank),
        "--fil_layout": _miopen_layout(case, rank, "weight"),
    }


def miopen_line(case: Case) -> str:
    """Raises `Unrepresentable`."""
    _check(case)
    command, flags = (_miopen_convolution if case.op in _CONVOLUTIONS else _miopen_batch_norm)(case)
    return f"MIOpenDriver {command} " + " ".join(f"{flag} {value}" for flag, value in flags.items())


def weighted_options(case: Case) -> str:
    """FWD_B would make the bias float32, whatever the other tensors are."""
    dtype = key_of(DTYPES, case.dtype)
    direction = "FWD_D" if case.grad_output is None else "FWD_D,BWD_W,BWD_D"
    return f"--dir={direction} --dt={dtype}" + f" --bia-dt={dtype}" * ("bias" in case.inputs)


def _benchdnn_batch_norm(case: Case, tag: str) -> str:
    (batch, channels, *space), training = case.inputs["input"].shape, case.params["training"]
    flags = "G" * (not training) + "C" * ("weight" in case.inputs) + "H" * ("bias" in case.inputs)
    forward = "FWD_D" if training else "FWD_I"
    direction = forward if case.grad_output is None else "FWD_D,BWD_DW"
    options = f"--dir={direction} --dt={key_of(DTYPES, case.dtype)} --tag={tag} --flags={flags}"
    descriptor = f"mb{batch}ic{channels}{per_axis(i=tuple(space))}eps{case.params['eps']!r}"
    return f"--bnorm {options} {descriptor}"


def _benchdnn_convolution(case: Case, tag: str) -> str:
    (input, output, padding), params = _convolution(case), case.params
    geometry = per_axis(
        i=input[2:],
        o=output[2:],
        k=case.inputs["weight"].shape[2:],
        s=params["stride"],
        d=tuple(d - 1 for d in params["dilation"]),
        p=padding,
    )
    # Even g1 would give the weights a groups axis.
    driver, grouped = "deconv" if "output_padding" in params else "conv", params["groups"] > 1
    weight_tag = (
        _CHANNELS_LAST_WEIGHT[driver, grouped] if is_channels_last(case, "weight") else "any"
    )
    descriptor = f"g{params['groups']}" * grouped + f"mb{input[0]}ic{input[1]}oc{output[1]}"
    tags = f"--stag={tag} --wtag={weight_tag} --dtag={tag}"
    return f"--{driver} {weighted_options(case)} {tags} {descriptor}{geometry}"


def benchdnn_line(case: Case) -> str:
    """With gradients, one line names each direction. Raises `Unrepresentable`."""
    _check(case)
    write = _benchdnn_convolution if case.op in _CONVOLUTIONS else _benchdnn_batch_norm
    return f"benchdnn {write(case, 'axb' if is_channels_last(case) else 'abx')}"
