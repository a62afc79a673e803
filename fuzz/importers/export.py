"""The driver line for a case. Importing it gives the same problem, with the driver's own values."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape

from .descriptors import DTYPES
from .miopen import BNORM_DTYPES, CONV_DTYPES
from .problems import BatchNorm, Convolution, Unrepresentable, insist


def _problem(case: Case) -> Convolution | BatchNorm:
    if case.spec.family == "conv":
        return Convolution.of(case)
    insist(case.op == "batch_norm", f"the drivers' {case.op} is not supported")
    return BatchNorm.of(case)


def _key(table: dict[str, object], value: object) -> str:
    for key, entry in table.items():
        if entry == value:
            return key
    raise Unrepresentable(f"the driver has no {value}")


def _rank_2_or_3(sizes: Shape, filler: int) -> Shape:
    return (filler,) * (2 - len(sizes)) + sizes


def miopen_line(case: Case) -> str:
    """A 1-D problem gets a height of 1, as it does on its way from PyTorch."""
    problem = _problem(case)
    batch, channels, *space = problem.input
    sizes = _rank_2_or_3(tuple(space), 1)
    insist(len(sizes) <= 3, "the driver has at most 3 spatial axes")
    first, last = ("NCHW", "NHWC") if len(sizes) == 2 else ("NCDHW", "NDHWC")
    flags: dict[str, object] = {"-n": batch, "-c": channels}
    if isinstance(problem, BatchNorm):
        command = _key(dict(BNORM_DTYPES), (problem.dtype, problem.parameter_dtype))
        insist(problem.training or not problem.backward, "the driver has no inference gradient")
        flags |= dict(zip(("-D", "-H", "-W")[-len(sizes) :], sizes, strict=True))
        forward = 0 if problem.backward else 1 if problem.training else 2
        flags |= {"-m": 1, "--forw": forward, "-b": int(problem.backward)}
        flags |= {"-r": int(problem.tracked or not problem.training)}
        flags |= {"--layout": last} if problem.channels_last else {}
    else:
        command = _key(dict(CONV_DTYPES), problem.dtype)
        for names, values, filler in (
            (("--in_d", "-H", "-W"), sizes, 1),
            (("--fil_d", "-y", "-x"), problem.kernel, 1),
            (("--pad_d", "-p", "-q"), problem.padding, 0),
            (("--conv_stride_d", "-u", "-v"), problem.stride, 1),
            (("--dilation_d", "-l", "-j"), problem.dilation, 1),
        ):
            flags |= dict(zip(names[-len(sizes) :], _rank_2_or_3(values, filler), strict=True))
        flags |= {"-k": problem.filters, "-g": problem.groups, "-b": int(problem.bias)}
        flags |= {"--spatial_dim": len(sizes), "-F": int(not problem.backward), "-m": "conv"}
        if problem.output_padding is not None:
            names, extra = ("--trans_output_pad_d", "-Y", "-X"), problem.output_padding
            flags |= dict(zip(names[-len(sizes) :], _rank_2_or_3(extra, 0), strict=True))
            flags["-m"] = "trans"
        flags |= dict.fromkeys(
            ("--in_layout", "--out_layout"), last if problem.channels_last else first
        )
        flags["--fil_layout"] = last if problem.weight_channels_last else first
    return f"MIOpenDriver {command} " + " ".join(f"{flag} {value}" for flag, value in flags.items())


def _per_axis(**sizes: Shape) -> str:
    rank = len(sizes["i"])
    insist(rank <= 3, "the driver has at most 3 spatial axes")
    axes = enumerate("dhw"[3 - rank :])
    return "".join(f"{key}{axis}{values[i]}" for i, axis in axes for key, values in sizes.items())


def benchdnn_line(case: Case) -> str:
    """With gradients, one line names each direction."""
    problem = _problem(case)
    batch, channels, *space = problem.input
    insist(batch, "the driver reads a batch of 0 as its default")
    dtype, tag = _key(dict(DTYPES), problem.dtype), "axb" if problem.channels_last else "abx"
    # To benchdnn, a lone "ih" means a square and a lone "iw" one axis.
    if isinstance(problem, BatchNorm):
        flags = "G" * (not problem.training) + "".join(
            "CH"[name == "bias"] for name in problem.affine
        )
        direction = "FWD_D,BWD_DW" if problem.backward else "FWD_D" if problem.training else "FWD_I"
        descriptor = f"mb{batch}ic{channels}{_per_axis(i=tuple(space))}eps{problem.eps:g}"
        options = f"--dir={direction} --dt={dtype} --tag={tag} --flags={flags}"
        return f"benchdnn --bnorm {options} {descriptor}"
    output = case.outputs["output"].shape[-len(space) :]
    geometry = _per_axis(
        i=tuple(space),
        o=output,
        k=problem.kernel,
        s=problem.stride,
        d=tuple(d - 1 for d in problem.dilation),
        p=problem.padding,
    )
    direction = "FWD_B" if problem.bias else "FWD_D"
    direction += f",BWD_W{'B' * problem.bias},BWD_D" * problem.backward
    driver = "conv" if problem.output_padding is None else "deconv"
    tags = f"--stag={tag} --wtag={'axb' if problem.weight_channels_last else 'any'} --dtag={tag}"
    descriptor = f"g{problem.groups}mb{batch}ic{channels}oc{problem.filters}{geometry}"
    return f"benchdnn --{driver} --dir={direction} --dt={dtype} {tags} {descriptor}"
