"""benchdnn command lines, and oneDNN's verbose log."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from ulpfuzz.strategies.case import Case

from . import descriptors
from .descriptors import dtype_of, is_channels_last
from .problems import BatchNorm, Convolution, Unrepresentable, insist

TEMPLATE = (
    "operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,"
    "problem_desc,exec_time"
)
"""The fields of a verbose line, until the log's own header says otherwise."""

_DEFAULT_EPS = 1 / 16
_PYTORCH_EPS = 1e-5
"""The log does not record epsilon."""
_DRIVERS = ("conv", "deconv", "bnorm")
_DEFAULTS = {
    "dir": "",
    "dt": "f32",
    "stag": "",
    "wtag": "",
    "dtag": "",
    "tag": "",
    "flags": "",
    "bia-dt": "",
    "mb": "0",
}
_HARMLESS = (
    "mode",
    "engine",
    "alg",
    "inplace",
    "verbose",
    "max-ms-per-prb",
    "attr-scratchpad",
    "allow-enum-tags-only",
)
_DIRECTIONS = ("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW")
_BOOKKEEPING = ("reorder", "sum")
"""Primitives that a framework runs around the real ones."""


def _one_dtype(names: Sequence[str]) -> str:
    insist(
        len(set(names)) == 1, f"a case has one data type, not {' and '.join(dict.fromkeys(names))}"
    )
    return dtype_of(names[0])


def _convolution(
    descriptor: str,
    transposed: bool,
    dtype: str,
    tags: Sequence[str],
    bias: bool,
    backward: bool,
    batch: int = 0,
) -> Case:
    found = descriptors.fields(descriptor, descriptors.CONV_KEYS)
    geometry = descriptors.geometry(found, transposed)
    return Convolution(
        dtype=dtype,
        input=(batch or int(found.get("mb", 2)), int(found["ic"]), *geometry.size),
        channels_last=is_channels_last(tags[0]),
        weight_channels_last=is_channels_last(tags[1]),
        backward=backward,
        filters=int(found["oc"]),
        kernel=geometry.kernel,
        stride=geometry.stride,
        padding=geometry.padding,
        dilation=geometry.dilation,
        groups=int(found.get("g", 1)) or 1,
        bias=bias,
        output_padding=geometry.output_padding if transposed else None,
    ).case()


def _batch_norm(
    descriptor: str, dtype: str, tag: str, flags: str, backward: bool, eps: float, batch: int = 0
) -> Case:
    found = descriptors.fields(descriptor, descriptors.BNORM_KEYS)
    insist(set(flags) <= set("GCHS"), f"the flags {flags!r} fuse another op, or are unknown")
    space = tuple(int(found[f"i{axis}"]) for axis in descriptors.spatial_axes(found))
    affine = {"weight": "C" in flags or "S" in flags, "bias": "H" in flags or "S" in flags}
    return BatchNorm(
        dtype=dtype,
        parameter_dtype="float64" if dtype == "float64" else "float32",
        input=(batch or int(found.get("mb", 2)), int(found["ic"]), *space),
        channels_last=is_channels_last(tag),
        backward=backward,
        training="G" not in flags,
        affine=tuple(name for name, present in affine.items() if present),
        eps=found.get("eps", eps),
    ).case()


def _benchdnn_case(driver: str, options: Mapping[str, str], descriptor: str) -> Case:
    direction = options["dir"] or ("FWD_D" if driver == "bnorm" else "FWD_B")
    insist(direction in _DIRECTIONS, f"--dir={direction} is not one of {', '.join(_DIRECTIONS)}")
    insist(options["mb"].isdecimal(), f"--mb={options['mb']} is not a number")
    dtype, backward, batch = (
        _one_dtype(options["dt"].split(":")),
        direction.startswith("BWD"),
        int(options["mb"]),
    )
    if driver == "bnorm":
        return _batch_norm(
            descriptor, dtype, options["tag"], options["flags"], backward, _DEFAULT_EPS, batch
        )
    bias = direction.endswith("B") or options["bia-dt"] not in ("", "undef")
    tags = options["stag"], options["wtag"]
    return _convolution(descriptor, driver == "deconv", dtype, tags, bias, backward, batch)


def read_benchdnn(words: Sequence[str]) -> Iterator[Case]:
    """An option holds for the descriptors after it, and a list of values means each in turn."""
    driver, options, problems = "", dict(_DEFAULTS), 0
    for word in words:
        name, equals, value = word.removeprefix("--").partition("=")
        name = {"cfg": "dt"}.get(name, name)
        if not word.startswith("-"):
            insist(driver, f"only {', '.join(f'--{d}' for d in _DRIVERS)} have ops here")
            for values in itertools.product(*(text.split(",") for text in options.values())):
                yield _benchdnn_case(driver, dict(zip(options, values, strict=True)), word)
            problems += 1
        elif name in _DRIVERS or name == "reset":
            driver, options = name if name in _DRIVERS else driver, dict(_DEFAULTS)
        elif name in options and equals:
            options[name] = value
        elif name not in _HARMLESS and not word.startswith("-v"):
            raise Unrepresentable(f"{word} has no equivalent in a case")
    insist(problems, "the line has no problem descriptor")


def read_verbose(fields: Mapping[str, str]) -> Iterator[Case]:
    """The case of one line, whose fields are named as in `TEMPLATE`."""
    primitive = fields["primitive"]
    if primitive in _BOOKKEEPING:
        return
    known = primitive in ("convolution", "deconvolution", "batch_normalization")
    insist(known, f"the primitive {primitive!r} cannot be imported")
    for attribute in fields["attributes"].split():
        insist(attribute.startswith("attr-scratchpad"), f"{attribute} has no equivalent in a case")
    # Such as src:f32:a:blocked:abcd::f0. Older versions join the first two, as src_f32.
    tensors = {}
    for text in fields["memory_descriptors"].split():
        parts = text.split(":")
        parts[:1] = (
            parts[0].rsplit("_", 1)
            if parts[0].endswith(("32", "16", "64", "8", "undef"))
            else parts[:1]
        )
        insist(len(parts) >= 5, f"cannot read the tensor {text!r}")
        if parts[1] != "undef":
            tensors[parts[0].removeprefix("diff_")] = parts[1], parts[4]
    source = tensors.get("src") or tensors.get("data")
    if source is None:
        raise Unrepresentable("the line describes no source tensor")
    backward, descriptor = fields["prop_kind"].startswith("backward"), fields["problem_desc"]
    if primitive == "batch_normalization":
        flags = fields["auxiliary"].removeprefix("flags:").strip()
        yield _batch_norm(descriptor, dtype_of(source[0]), source[1], flags, backward, _PYTORCH_EPS)
        return
    insist("wei" in tensors, "the line describes no weights")
    dtype = _one_dtype([dtype for name, (dtype, _) in tensors.items() if name != "bia"])
    # The weights are in whatever format oneDNN chose, which says nothing of the user's.
    yield _convolution(
        descriptor, primitive == "deconvolution", dtype, (source[1], ""), "bia" in tensors, backward
    )
